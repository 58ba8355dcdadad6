package stackfile

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func sourcesStack(t *testing.T) {
	files{"values/api.yaml": "a: 1", "key.txt": "hunter2", "helmflow.yaml": header + `
releases:
  - name: api
    chart: ./app
    values: [values/api.yaml, {b: 2}]
    valuesFrom:
      - {env: PASSWORD, targetPath: password}
      - {env: TAG, targetPath: tag, sensitive: false, optional: true}
      - {file: key.txt, targetPath: key, sensitive: true}
  - {name: plain, chart: ./app, values: [values/api.yaml]}
environments: {staging: {clusters: [{name: eu}]}}`}.enter(t)
}

func stagedReleases(t *testing.T, options Options, env map[string]string) []api.Release {
	options.Environment = "staging"
	options.LookupEnv = func(name string) (string, bool) {
		value, set := env[name]
		return value, set
	}
	return mustLoad(t, options).Clusters[0].Stack.Releases
}

func TestRecordedSourcesKeepTheirForm(t *testing.T) {
	sourcesStack(t)
	releases := stagedReleases(t, Options{}, map[string]string{"PASSWORD": "hunter2", "TAG": "1"})
	require.Equal(t, map[string]string{
		"$TAG":            "e815fb882db8c1f9f91e93efd56c3050",
		"values/api.yaml": "b713f6d2a989e907c58516a7c8bb4877",
		"values, set or valuesFrom in the stack file": "1b053ec96bb5f7ece7e4daab5e3a81ae",
	}, releases[0].Provenance.Sources)
	require.Nil(t, releases[1].Provenance.Sources, "the input's digest proves it, and its mark needs no write")
}

func TestSourcesDependOnNoSecretLayoutOrDirectory(t *testing.T) {
	sourcesStack(t)
	deployed := stagedReleases(t, Options{}, map[string]string{"PASSWORD": "hunter2", "TAG": "1"})[0].Provenance.Sources
	require.NoError(t, os.WriteFile("values/api.yaml", []byte("# A comment.\n{a: 1}"), 0o600))
	require.NoError(t, os.Remove("key.txt"))
	options := Options{Path: absolute("helmflow.yaml"), WithoutSecrets: true, PlainEnv: []string{"TAG"}}
	t.Chdir(filepath.Dir(absolute(".")))

	here := stagedReleases(t, options, map[string]string{"PASSWORD": "another", "TAG": "1"})[0]
	require.Equal(t, deployed, here.Provenance.Sources)
	require.Equal(t, api.Values{TargetPath: "password", Format: protocol.FormatRecorded}, here.Values[2])
	require.Equal(t, api.Values{TargetPath: "key", Format: protocol.FormatRecorded}, here.Values[4])

	for _, env := range []map[string]string{{"TAG": "2"}, {"TAG": ""}, nil} {
		sources := stagedReleases(t, options, env)[0].Provenance.Sources
		maps.DeleteFunc(sources, func(name, digest string) bool { return digest == deployed[name] })
		require.Equal(t, []string{"$TAG"}, slices.Collect(maps.Keys(sources)))
	}
	options.PlainEnv = nil
	require.Equal(t, Unread, stagedReleases(t, options, map[string]string{"TAG": "2"})[0].Provenance.Sources["$TAG"])
}
