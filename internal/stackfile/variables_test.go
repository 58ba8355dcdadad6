package stackfile

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
)

func valuesOf(t require.TestingT, r api.Release) string {
	merged, err := values.Merge(r.HelmVersion, r.Values)
	require.NoError(t, err)
	text, err := json.Marshal(merged)
	require.NoError(t, err)
	return string(text)
}

const shopWithVars = header + `vars: {registry: r.example.com, tag: null, replicas: 1, host: $(helmflow.release).$(vars.domain)}
repositories: [{name: corp, url: "oci://$(vars.registry)/charts"}]
defaults:
  namespace: $(helmflow.release)-ns
  valuesFrom: [{file: values/$(helmflow.environment)/$(helmflow.release).yaml, optional: true, afterValues: true}]
releases:
  - {name: db, chart: corp/db, retries: $(vars.replicas)}
  - name: api
    chart: ./app
    values: [common.yaml, {tag: $(vars.tag), n: $(vars.replicas), text: "$(vars.replicas)"}]
    patches: [{patch: "{kind: Ingress, metadata: {name: a}, spec: {host: $(vars.host)}}"}]
environments:
  staging: {vars: {domain: staging.example.com}, clusters: [{name: staging}]}
  production:
    vars: {domain: example.com, replicas: 3}
    releases: {api-ns/api: {timeout: $(vars.replicas)m}}
    clusters: [{name: eu}, {name: us, vars: {domain: us.example.com, registry: us.r.example.com}}]
`

var shopFiles = files{
	"helmflow.yaml": shopWithVars, "values/production/api.yaml": "where: $(helmflow.cluster)/$(helmflow.namespace)\n",
	"common.yaml": "base: &b {host: $(vars.host)}\ncopy: *b\nliteral: $$(vars.tag) $(POD) ${X}\n$(vars.domain): key\n",
}

func TestEachClusterAndReleaseGetsItsOwnVariables(t *testing.T) {
	shopFiles.enter(t)
	resolved := mustLoad(t, Options{Environment: "production", Vars: []string{"tag=1.10"}, CarriedVars: map[string]string{"tag": "old", "gone": "x"}})
	us := resolved.Clusters[1].Stack
	require.JSONEq(t, `{"base": {"host": "api.us.example.com"}, "copy": {"host": "api.us.example.com"}, "literal": "$(vars.tag) $(POD) ${X}",
		"us.example.com": "key", "tag": "1.10", "false": 3, "text": "3", "where": "us/api-ns"}`, valuesOf(t, us.Releases[1]))
	require.Contains(t, valuesOf(t, resolved.Clusters[0].Stack.Releases[1]), `"api.example.com"`)
	require.Equal(t, `{kind: Ingress, metadata: {name: a}, spec: {host: "api.us.example.com"}}`+"\n", us.Releases[1].Patches[0].Patch)
	require.Equal(t, []any{"db-ns", 3, "3m0s", "oci://us.r.example.com/charts"}, []any{us.Releases[0].Namespace, us.Releases[0].Retries, us.Releases[1].Timeout.String(), us.Repositories[0].URL})
	require.Equal(t, api.Provenance{Vars: map[string]string{"registry": "us.r.example.com", "replicas": "3"}}, us.Releases[0].Provenance)
	require.Equal(t, []string{"tag"}, us.Releases[1].Provenance.Given)
	require.Equal(t, map[string]string{"tag": "1.10"}, resolved.Given)
	require.Equal(t, map[string]string{"tag": "1.10", "replicas": "3"}, resolved.Vars)
}

func TestAVariableIsNeededOnlyWhereItIsUsed(t *testing.T) {
	shopFiles.enter(t)
	for _, options := range []Options{{StructureOnly: true}, {ChartsOnly: true}, {Selectors: []string{"name=db"}}} {
		options.Environment = "staging"
		mustLoad(t, options)
	}
	_, err := Load(t.Context(), Options{Environment: "staging"})
	require.EqualError(t, err, "helmflow.yaml:12: $(vars.tag) has no value: pass --var tag=VALUE, or --keep-vars for the one that runs, or set it under vars; to promote, deploy with --from ENV or --lock FILE")
}

func TestAStackWithoutVarsKeepsEveryReference(t *testing.T) {
	files{"helmflow.yaml": header + "releases: [{name: a, chart: ./app, values: [v.yaml, {b: $$(vars.b)}]}]", "v.yaml": "a: $(helmflow.release)"}.enter(t)
	release := mustLoad(t, Options{}).Clusters[0].Stack.Releases[0]
	require.JSONEq(t, `{"a": "$(helmflow.release)", "b": "$$(vars.b)"}`, valuesOf(t, release))
	require.Zero(t, release.Provenance)
}

func TestNoValueChangesTheShapeOfWhatItIsPutInto(t *testing.T) {
	files{
		"helmflow.yaml": header + `vars: {v: null}
releases: [{name: a, chart: ./app, values: [v.yaml, {inline: $(vars.v)}], setString: ["set=$(vars.v)"]}]`,
		"v.yaml": "file: |\n  <$(vars.v)>\nlist: [$(vars.v)]\n",
	}.enter(t)
	pieces := rapid.SampledFrom([]string{"a", " ", ",", "=", "{", "}", "[0]", ".", `\`, `"`, "'", ": ", "\n", "#", "- ", "null", "1.10", "true", "*x", "$(vars.v)", "é", "\u2028", "---"})
	rapid.Check(t, func(r *rapid.T) {
		value := strings.Join(rapid.SliceOfN(pieces, 0, 5).Draw(r, "value"), "")
		want, _ := json.Marshal(map[string]any{"inline": value, "set": value, "file": "<" + value + ">\n", "list": []string{value}})
		require.JSONEq(r, string(want), valuesOf(r, mustLoad(t, Options{Vars: []string{"v=" + value}}).Clusters[0].Stack.Releases[0]))
	})
}

func TestVariablesReadTheSameHoweverTheFilesWereSaved(t *testing.T) {
	options := Options{Environment: "production", Vars: []string{"tag=2"}}
	shopFiles.enter(t)
	want := valuesOf(t, mustLoad(t, options).Clusters[1].Stack.Releases[1])
	saved := files{}
	for name, text := range shopFiles {
		utf16 := []byte{0xff, 0xfe}
		for _, c := range []byte(strings.ReplaceAll(text, "\n", "\r\n")) {
			utf16 = append(utf16, c, 0)
		}
		saved[name] = string(utf16)
	}
	saved.enter(t)
	require.Equal(t, want, valuesOf(t, mustLoad(t, options).Clusters[1].Stack.Releases[1]))
}

func TestManifestsGetVariablesAndKeepTheDigestOfTheirFiles(t *testing.T) {
	files{
		"helmflow.yaml": header + "vars: {v: null}\nreleases: [{name: a, manifests: [k8s]}]",
		"k8s/a.yaml":    "{apiVersion: v1, kind: ConfigMap, metadata: {name: $(helmflow.release)}, data: {k: $(vars.v)}}",
	}.enter(t)
	one, two := mustLoad(t, Options{Vars: []string{"v=1"}}).Clusters[0].Stack.Releases[0], mustLoad(t, Options{Vars: []string{"v=2"}}).Clusters[0].Stack.Releases[0]
	require.NotEqual(t, one.Chart.Archive, two.Chart.Archive)
	require.NotEmpty(t, one.Provenance.Files)
	require.Equal(t, one.Provenance.Files, two.Provenance.Files)
}

func TestAFaultOfAVariableNamesItsFileAndLine(t *testing.T) {
	for _, c := range []struct{ vars, release, flag, want string }{
		{"{tag: a}", "values: [bad.yaml]", "", `bad.yaml:4: $(vars.tga) is not declared: did you mean "tag"?`},
		{"{tag: a}", "version: $(helmflow.relase)", "", `helmflow.yaml:4: $(helmflow.relase) is unknown: did you mean "helmflow.release"?`},
		{"{tag: a}", "", "tga=1", `--var: the stack has no variable "tga": did you mean "tag"?`},
		{"{tag: a}", "", "tag", "--var #1: is not NAME=VALUE"},
		{"{tag: a}", "retries: $(vars.tag)", "", `helmflow.yaml:4: retries: expected a whole number`},
		{"{tag: a}", "namespace: $(helmflow.namespace)-x", "", "helmflow.yaml:4: $(helmflow.namespace) is not known in this field"},
		{"{tag: a}", "values: [{a: 1, $(vars.tag): 2}]", "", `helmflow.yaml:4: with its variables replaced, the key "a" stands twice`},
		{"{tag: a}", "values: [{a: $(vars.tag)}]", "tag=1\r", "control character"},
		{"{tag: a}", "values: [{a: $(helmflow.environment)}]", "", "has no value without an environment"},
		{"{tag: 1}", "values: [{a: $(vars.tag)}]", "tag=1.2.3", "is a number at helmflow.yaml:3"},
		{"{tag: [a]}", "", "", "helmflow.yaml:3: tag: expected a single value"},
		{"{a: $(vars.b), b: x$(vars.a)}", "values: [{a: $(vars.a)}]", "", "refers to itself"},
		{"{a: " + strings.Repeat("$(vars.b)", 100) + ", b: " + strings.Repeat("x", 100) + "}", "values: [{a: $(vars.a)}]", "", "longer than the limit"},
	} {
		files{"helmflow.yaml": header + fmt.Sprintf("vars: %s\nreleases: [{name: a, chart: ./app, %s}]", c.vars, c.release), "bad.yaml": "a: 1\nb: |\n  one\n  $(vars.tga)\n"}.enter(t)
		_, err := Load(t.Context(), Options{Vars: strings.FieldsFunc(c.flag, func(r rune) bool { return r == ' ' })})
		require.ErrorContains(t, err, c.want)
	}
}

func TestAFlagForAReleaseThatIsLeftOutIsNamed(t *testing.T) {
	files{"helmflow.yaml": header + "releases: [{name: a, chart: ./app}, {name: b, chart: ./app}]"}.enter(t)
	resolved := mustLoad(t, Options{Selectors: []string{"name=a"}, Overrides: Overrides{Set: []string{"a:x=1", "b:x=1", "b:y=1"}}})
	require.Equal(t, []string{"--set for b has no effect: that release is not selected, or its state is not present"}, resolved.Warnings)
}
