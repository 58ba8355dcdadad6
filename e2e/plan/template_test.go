package plan_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/offline"
)

// clusterless returns an environment that has no kubeconfig, and whose state directory cannot be made.
func clusterless(t *testing.T) *harness.Env {
	return harness.New(t).With("KUBECONFIG="+os.DevNull, "HELMFLOW_STATE_DIR="+os.DevNull+"/state")
}

func contents(t *testing.T, text string) (all []map[string]any) {
	t.Helper()
	objects, err := kube.Parse(text)
	require.NoError(t, err)
	for _, object := range objects {
		all = append(all, object.Object)
	}
	return all
}

func TestTemplateGivesTheObjectsOfHelmTemplate(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3", "4"} {
		e := clusterless(t)
		e.Write("app/crds/a.yaml", "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: as.example.com}}")
		e.Write("app/templates/seen.yaml", `apiVersion: v1
kind: Secret
metadata: {name: seen}
stringData:
  seen: "{{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has "a/v1" }} {{ .Release.IsInstall }} {{ .Release.Namespace }}"`)
		e.Write("values.yaml", "{message: yes, migration: {enabled: true}, test: {enabled: true}}")
		e.Stack("releases: [{name: api, chart: ./app, test: true, values: [values.yaml], helmVersion: " + version + "}]")
		ours := e.Must("template", "--show-secrets", "--kube-version", "1.31.2", "--api-versions", "a/v1")
		theirs := e.Tool("helm"+version, "template", "api", "./app", "-f", "values.yaml", "--include-crds", "--kube-version", "1.31.2", "--api-versions", "a/v1").Exits(0)
		require.ElementsMatch(t, contents(t, theirs.Stdout), contents(t, ours.Stdout))
	}
}

func tree(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		files[path[len(dir)+1:]] = string(text)
		return err
	}))
	return files
}

func TestATreeIsStableHoldsNoSecretAndNamesWhatOnlyAClusterKnows(t *testing.T) {
	t.Parallel()
	e := clusterless(t).With("TOKEN=hunter2-token")
	e.Write("app/templates/more.yaml", `apiVersion: v1
kind: Secret
metadata: {name: "login-{{ randAlpha 9 | lower }}", annotations: {salt: "{{ randAlphaNum 9 }}", at: "{{ now | unixEpoch }}", found: "{{ lookup "v1" "Secret" "a" "b" | len }}"}}
stringData: {password: in-the-chart}`)
	e.Stack(`releases:
  - name: api
    chart: ./app
    valuesFrom: [{env: TOKEN, targetPath: message}, {secret: shared}]`)
	out := filepath.Join(e.Dir, "out")
	e.Must("template", "--output-dir", "out", "--set", "api:extra=true").Says("lookups", "shared")
	require.Contains(t, tree(t, out), e.Namespace+"/api/configmap-api-extra.yaml")
	e.Must("template", "--output-dir", "out")
	first := tree(t, out)
	require.NotContains(t, first, e.Namespace+"/api/configmap-api-extra.yaml")
	e.Must("template", "--output-dir", "out")
	require.Equal(t, first, tree(t, out))
	require.Contains(t, first[e.Namespace+"/api/secret-login-random.yaml"], "at: '[random]'")
	e.Run("template", "--output-dir", "out", "--set", "api:migration=1").Exits(1)
	require.Equal(t, first, tree(t, out))
	for _, text := range first {
		require.NotRegexp(t, "hunter2|in-the-chart", text)
	}

	var result struct{ Releases []offline.Rendered }
	require.NoError(t, json.Unmarshal([]byte(e.Must("template", "-o", "json").NeverSays("hunter2", "in-the-chart").Stdout), &result))
	require.Len(t, result.Releases[0].Objects, 3)
	require.Len(t, result.Releases[0].Unknown, 2)
	e.Must("template", "--show-secrets").Says("hunter2-token", "in-the-chart")
	e.Run("template", "--output-dir", "app").Exits(2).Says("has not written")
	require.FileExists(t, filepath.Join(e.Dir, "app", "values.yaml"))
}

func TestATemplateThatDoesNotParseFailsOffline(t *testing.T) {
	t.Parallel()
	e := clusterless(t)
	e.Stack("releases: [{name: api, chart: ./app}]")
	e.Must("validate")
	e.Write("app/templates/broken.yaml", "a: 1\nb: {{ .Values.message\n")
	e.Run("validate").Exits(2).Says("templates/broken.yaml:")
	e.Run("template").Exits(1).Says("templates/broken.yaml:")
}

func TestOneEnvironmentDoesNotEraseAnothersTree(t *testing.T) {
	t.Parallel()
	e := clusterless(t)
	e.Stack(`releases: [{name: api, chart: ./app}]
environments: {staging: {clusters: [{name: a}]}, preview: {clusters: [{name: a}]}, production: {clusters: [{name: b}]}}`)
	for _, environment := range []string{"staging", "production", "staging"} {
		e.Must("template", "-e", environment, "--output-dir", "out")
	}
	e.Run("template", "-e", "preview", "--output-dir", "out").Exits(2).Says(`holds the environment "staging"`)
	require.Len(t, tree(t, filepath.Join(e.Dir, "out")), 5)
}
