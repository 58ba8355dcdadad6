package steps_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestAnUpgradeThatIsSureToFailWritesNoCRD(t *testing.T) {
	t.Parallel()
	crd := func(kind, scope, fields string) string {
		plural := strings.ToLower(kind) + "s"
		return `---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ` + plural + `.GROUP},
  spec: {group: GROUP, scope: ` + scope + `, names: {kind: ` + kind + `, plural: ` + plural + `}, versions: [{name: v1, served: true,
    storage: true, schema: {openAPIV3Schema: {type: object, properties: {` + fields + `}}}}]}}
`
	}
	const (
		secret  = "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, type: example.com/old}\n"
		retyped = "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, type: example.com/new}\n"
		hook    = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}}\n"
		lookup  = `{{ if not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "gizmos.GROUP") }}{{ fail "none" }}{{ end }}`
	)
	widget, gadget := crd("Widget", "Namespaced", ""), crd("Gadget", "Namespaced", "")
	changed, added := crd("Widget", "Namespaced", "size: {type: integer}"), widget+gadget+crd("Gizmo", "Namespaced", "")
	for name, c := range map[string]struct {
		policy                  api.CRDPolicy
		crds, template, refusal string
	}{
		"an immutable field, and a changed CRD": {api.CRDsUpdate, changed + gadget, retyped, "cannot be changed in place"},
		"an immutable field, and a new CRD":     {"", added, retyped, "cannot be changed in place"},
		"another's object":                      {"", added, "{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}}", "belongs to"},
		"a template's error":                    {"", added, `{{ fail "no way" }}`, "no way"},
		"another CRD that is refused":           {api.CRDsUpdate, changed + crd("Gadget", "Cluster", ""), secret, "spec.scope"},
		"an object of the new kind":             {"", added, "{apiVersion: GROUP/v1, kind: Gizmo, metadata: {name: one}}", ""},
		"a hook that may clear the way":         {"", added, retyped + hook, ""},
		"a template that looks the CRD up":      {"", added, lookup, ""},
		"no CRD changes":                        {api.CRDsUpdate, widget + gadget, retyped, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := testrelease.New(t)
			setChart := func(crds, template string) {
				fill := func(text string) []byte {
					return []byte(strings.ReplaceAll(text, "GROUP", r.Spec.Namespace+".example.com"))
				}
				r.SetChart(&pack.File{Name: "crds/all.yaml", Data: fill(crds)}, &pack.File{Name: "templates/all.yaml", Data: fill(template)})
			}
			theirs := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "theirs"}}
			_, err := r.Admin.Typed.CoreV1().ConfigMaps(r.Spec.Namespace).Create(t.Context(), theirs, metav1.CreateOptions{})
			require.NoError(t, err)
			r.Spec.CRDs = c.policy
			setChart(widget+gadget, secret)
			r.Deploy()

			setChart(c.crds, c.template)
			run := r.NewRun()
			run.StopBefore(testrelease.InstallCRDs)
			before := len(run.Proxy.Requests())
			err = run.Try(testrelease.InstallCRDs)
			if c.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.refusal)
			}
			wrote, patches := false, 0
			for _, request := range run.Proxy.Requests()[before:] {
				wrote = wrote || request.Resource == "customresourcedefinitions" && request.IsWrite()
				if request.DryRun || request.Verb == "patch" {
					patches++
				}
				require.False(t, c.crds == widget+gadget && request.Name == "login", "an ordinary upgrade asks for %v", request)
			}
			if c.crds == widget+gadget {
				require.False(t, wrote)
				require.LessOrEqual(t, patches, 2, "each CRD gets a dry run in place of its patch, and nothing else gets one")
			} else {
				require.Equal(t, c.refusal == "", wrote)
			}
		})
	}
}
