package importer

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/values"
)

type tree = map[string]string

// ks is a Flux Kustomization for the directory of its name. Its own spec starts on line 7.
func ks(name string, spec ...string) string {
	return "---\napiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: " + name + ", namespace: flux-system}\nspec:\n" +
		"  <<: {path: ./" + name + ", prune: true, sourceRef: {kind: GitRepository, name: flux-system}}\n  " + strings.Join(spec, "\n  ") + "\n"
}

// hr is a HelmRelease without a namespace. Its own spec starts on line 7.
func hr(name string, spec ...string) string {
	return "---\napiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: " + name + "}\nspec:\n" +
		"  <<: {chart: {spec: {chart: app, sourceRef: {kind: HelmRepository, name: corp, namespace: default}}}}\n  " + strings.Join(spec, "\n  ") + "\n"
}

func plainObject(kind, metadata, rest string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: {%s}\n%s\n", kind, metadata, rest)
}

const inShop = "targetNamespace: shop"

// repositoryCase imports the directory cluster, which also has the charts' repository, and loads the result.
type repositoryCase struct {
	files   tree
	options Options
	// withoutDir leaves out the manifests' directory, and deployVars are given to the load.
	withoutDir bool
	deployVars []string

	// releases lists each as "NAMESPACE/NAME[!][<NEED,...]", where ! is the state ignored.
	releases string
	// values and objects are YAML, by release.
	values, objects map[string]string
	losses          []string
	// says and omits are texts in the stack file, the written files and the messages.
	says, omits []string
	refusal     string
}

func runRepositoryCases(t *testing.T, cases map[string]repositoryCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { c.run(t) })
	}
}

func (c repositoryCase) run(t *testing.T) map[string]api.Release {
	files := tree{".git/HEAD": "ref: refs/heads/main\n", "cluster/charts.yaml": fluxRepository}
	maps.Copy(files, c.files)
	enter(t, files)
	if c.options.Tool = Flux; c.options.Paths == nil {
		c.options.Paths = []string{"cluster"}
	}
	if !c.withoutDir {
		c.options.ManifestsDir = "out"
	}
	result, err := Import(t.Context(), c.options)
	if c.refusal != "" {
		require.ErrorContains(t, err, c.refusal)
		return nil
	}
	require.NoError(t, err)
	expectLosses(t, result, c.losses...)
	require.NoDirExists(t, "out")
	require.NoError(t, result.WriteFiles())
	all := fmt.Sprintf("%s\n%s\n%s", result.YAML, strings.Join(result.Warnings, "\n"), result.Losses)
	for _, file := range result.Files {
		all += string(file.Content)
	}
	for _, text := range c.says {
		require.Contains(t, all, text)
	}
	for _, text := range append(c.omits, "helmflowunknown", "helmflowvariable", "helmflow-import-") {
		require.NotContains(t, all, text)
	}

	resolved, err := stackfile.Load(t.Context(), stackfile.Options{Path: "-", Stdin: bytes.NewReader(result.YAML), Vars: c.deployVars, Offline: true})
	require.NoError(t, err, all)
	byName := map[string]api.Release{}
	var summary []string
	for _, r := range resolved.Clusters[0].Stack.Releases {
		line := r.ID() + map[api.State]string{api.StateIgnored: "!"}[r.State]
		if byName[r.Name] = r; len(r.Needs) > 0 {
			line += "<" + strings.Join(r.Needs, ",")
		}
		summary = append(summary, line)
	}
	if c.releases != "" {
		require.Equal(t, c.releases, strings.Join(summary, " "))
	}
	for name, want := range c.values {
		require.JSONEq(t, string(must(helmyaml.YAMLToJSON([]byte(want)))(t)), string(must(json.Marshal(inlineValues(t, byName[name])))(t)), all)
	}
	for name, want := range c.objects {
		require.JSONEq(t, string(must(helmyaml.YAMLToJSON([]byte(want)))(t)), string(must(json.Marshal(objectsOf(t, byName[name])))(t)), all)
	}
	return byName
}

// inlineValues gives a value that lies in the cluster the name of its place there.
func inlineValues(t *testing.T, r api.Release) map[string]any {
	layers := r.Values
	for i, layer := range layers {
		if layer.From != nil && layer.TargetPath != "" {
			layers[i].Data, layers[i].From = []byte(layer.From.Secret+" "+layer.From.Key), nil
		}
	}
	return must(values.Merge(api.Helm3, layers))(t)
}

// objectsOf unpacks the chart of a release's manifests.
func objectsOf(t *testing.T, r api.Release) (objects []map[string]any) {
	archive := tar.NewReader(must(gzip.NewReader(bytes.NewReader(r.Chart.Archive)))(t))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		if strings.Contains(header.Name, "/objects/") || strings.Contains(header.Name, "/crds/") {
			var o map[string]any
			require.NoError(t, helmyaml.Unmarshal(must(io.ReadAll(archive))(t), &o))
			objects = append(objects, o)
		}
	}
	return objects
}
