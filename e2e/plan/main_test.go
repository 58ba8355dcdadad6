// Package plan_test proves plan, drift, lock files and graph against a real cluster.
package plan_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestMain(m *testing.M) { harness.Main(m) }

// findings are the releases in what plan or drift printed with -o json.
type findings []protocol.Finding

func parse(e *harness.Env, result harness.Result) findings {
	e.T.Helper()
	var printed struct{ Releases findings }
	if err := json.Unmarshal([]byte(result.Stdout), &printed); err != nil {
		e.T.Fatalf("%v, as %s", err, result)
	}
	return printed.Releases
}

// ask runs plan or drift, which must succeed.
func ask(e *harness.Env, args ...string) findings {
	e.T.Helper()
	return parse(e, e.Must(append(args, "-o", "json")...))
}

// actions reads "db:install api:nothing".
func (f findings) actions() string {
	var parts []string
	for _, finding := range f {
		parts = append(parts, finding.Name+":"+string(finding.Answer))
	}
	return strings.Join(parts, " ")
}

// objects has a sorted line for each object, such as "changed Deployment/api /spec/replicas by kubectl".
func (f findings) objects() []string {
	var lines []string
	for _, finding := range f {
		for _, o := range finding.Objects {
			line := fmt.Sprintf("%s %s/%s", o.Change, o.Kind, o.Name)
			for _, field := range o.Fields {
				line += strings.TrimSuffix(" "+field.Path+" by "+field.By, " by ")
			}
			lines = append(lines, line)
		}
	}
	slices.Sort(lines)
	return lines
}

func (f findings) want(e *harness.Env, actions string, objects ...string) {
	e.T.Helper()
	if slices.Sort(objects); f.actions() != actions || !slices.Equal(f.objects(), objects) {
		all, _ := json.MarshalIndent(f, "", " ")
		e.T.Fatalf("got %s %q\nwant %s %q\n%s", f.actions(), f.objects(), actions, objects, all)
	}
}

// crd defines the kind Widget in a group of the test's own. properties are those of its spec.
func crd(e *harness.Env, properties string) string {
	return fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {%[2]s}}
`, group(e), properties)
}

func group(e *harness.Env) string { return e.Namespace + ".example.com" }

func apply(e *harness.Env, manifest string) {
	e.T.Helper()
	e.Write("applied.yaml", manifest)
	e.Kubectl("apply", "-f", "applied.yaml")
}
