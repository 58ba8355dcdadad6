package parity_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func TestAClusterOfHelmsReleasesIsImportedAndPlannedAsUnchanged(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	login := testrepo.Options{Username: "ci", Password: "hunter2"}
	lookalike, corp, registry := testrepo.HTTP(t, testrepo.Options{}), testrepo.HTTP(t, login), testrepo.OCI(t, testrepo.Options{})
	chart := func(name, data string) map[string]string {
		files := testrepo.Files(name, "1.0.0")
		files["templates/configmap.yaml"] += "  " + data + "\n"
		return files
	}
	lookalike.Publish(chart("db", "more: other"))
	db := chart("db", `id: "{{ .Values.id }}"`)
	db["templates/secret.yaml"] = `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {a: "{{ .Values.license }}", b: {{ randAlphaNum 9 | quote }}, c: "db://{{ .Values.user }}@db" }}`
	corp.Publish(db)
	corp.Publish(chart("typed", `three: "{{ eq (index .Values "a.b" 0) 3 }} {{ .Values.size }} {{ .Values.build }}"`))
	registry.Publish(chart("web", ""))
	e.Helm("repo", "add", "lookalike", lookalike.URL)
	e.Helm("repo", "add", "corp", corp.URL, "--username", "ci", "--password", "hunter2")
	e.Write("db.yaml", `{id: 1234567, license: abc-licensed, user: abc-login, auth: {password: s3cret-one}, "yes": "on", gone: null, text: "a\n $(vars.x)"}`)
	e.Helm("install", "db", "corp/db", "-f", "db.yaml")
	e.Write("typed.yaml", `{size: 1048576, replicas: 2, odd: "\x85\x7f", env: [{name: DB_PASSWORD, value: 4177}], header: Bearer abcd1234}`)
	e.Tool("helm4", "install", "typed", "corp/typed", "-f", "typed.yaml", "--set", `a\.b={3},passwords.ann=80417733,build=20240115`).Exits(0)
	e.Tool("helm4", "install", "web", registry.URL+"/web", "--plain-http").Exits(0)
	e.Helm("install", "local", "./app")
	e.Helm("install", "gone", "./app")
	e.Helm("uninstall", "gone", "--keep-history")

	e.Run("import", "helm").Exits(2).Says("no source is known for web 1.0.0", "no source is known for app")
	require.NoDirExists(t, filepath.Join(e.Dir, "values"))
	imported := e.Must("import", "helm", "--repo", registry.URL, "--plain-http", "--allow-lossy")
	imported.Says("look secret (auth.password, license, user)", "(env[0].value, header, passwords.ann)", "build=20240115")
	imported.NeverSays("80417733", "=4177", "s3cret", "abc-licensed", "hunter2", "lookalike", "gone", "replicas")
	typed, err := os.ReadFile(filepath.Join(e.Dir, "values", e.Namespace+".typed.yaml"))
	require.NoError(t, err)
	require.NotContains(t, string(typed), "build", "set would hide an edit of it")
	file, err := os.Stat(filepath.Join(e.Dir, "values", e.Namespace+".db.yaml"))
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), file.Mode())
	e.Write("helmflow.yaml", imported.Stdout)
	e.Must("plan", "--exit-code")
	e.Must("deploy", "-o", "json").Phases("db:unchanged local:skipped typed:unchanged web:unchanged")
	require.Empty(t, e.Writes())
	e.Must("deploy", "--redeploy", "-l", "name=web")
	e.Run("import", "helm", "-n", "default", "--name", e.Namespace).Exits(2).Says("has a stack named " + e.Namespace)
}

func TestAReleaseThatWasRolledBackIsImportedThoughItsChartShowsTheRevision(t *testing.T) {
	t.Parallel()
	e, repo := harness.New(t), testrepo.HTTP(t, testrepo.Options{})
	files := testrepo.Files("db", "1.0.0")
	files["templates/configmap.yaml"] += `  revision: "{{ .Release.Revision }} {{ .Release.IsInstall }}"`
	repo.Publish(files)
	e.Helm("install", "db", "db", "--repo", repo.URL)
	e.Helm("upgrade", "db", "db", "--repo", repo.URL)
	e.Helm("rollback", "db", "1")
	e.Write("helmflow.yaml", e.Must("import", "helm", "--repo", repo.URL).Stdout)
	e.Must("plan", "--exit-code")
}
