package render

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

var shared = NewPool(2)

func TestMain(m *testing.M) {
	defer shared.Close()
	m.Run()
}

func requestFor(archive []byte) Request {
	return Request{
		Archive: archive, Name: "shop", Namespace: "prod", Revision: 1, Install: true,
		Capabilities: Capabilities{Version: "v1.34.3", Major: "1", Minor: "34", APIVersions: []string{"v1", "example.com/v1"}},
	}
}

// notes returns a request for a chart whose notes are the template. The extra
// arguments are file names and contents in turn.
func notes(t testing.TB, template string, extra ...string) Request {
	t.Helper()
	files := testrepo.Files("app", "1.0.0")
	files["templates/NOTES.txt"] = template
	for i := 0; i < len(extra); i += 2 {
		files[extra[i]] = extra[i+1]
	}
	return requestFor(testrepo.Pack(t, files).Archive)
}

func set(text string) []api.Values { return []api.Values{{Format: api.FormatSet, Data: []byte(text)}} }

func rendered(t *testing.T, pool *Pool, request Request) *release.Release {
	t.Helper()
	result, err := pool.Render(t.Context(), request)
	require.NoError(t, err)
	var got release.Release
	require.NoError(t, json.Unmarshal(result.Release, &got))
	return &got
}

func refused(t *testing.T, pool *Pool, request Request, class fault.Class, text string) error {
	t.Helper()
	_, err := pool.Render(t.Context(), request)
	require.ErrorContains(t, err, text)
	require.Equal(t, class, fault.Classify(err).Class, "%v", err)
	return err
}

func TestTheManifestIsTheHelmCLIs(t *testing.T) {
	for _, version := range []api.HelmVersion{api.Helm3, api.Helm4} {
		t.Run(fmt.Sprint("Helm ", version), func(t *testing.T) { manifestIsTheCLIs(t, version) })
	}
}

func manifestIsTheCLIs(t *testing.T, version api.HelmVersion) {
	testrepo.Home(t)
	own := testrepo.Write(t, t.TempDir(), map[string]string{
		"Chart.yaml": `{apiVersion: v2, name: app, version: 1.0.0, dependencies: [
 {name: db, version: 1.x, alias: main, import-values: [shared]}, {name: db, version: 1.x, alias: spare, condition: spare.enabled}]}`,
		"values.yaml": "\uFEFFfloat: 1000000\r\ngone: here\r\nspare: {enabled: false}\r\nglobal: {zone: größe}\r\n",
		"files/a.txt": "text",
		"templates/all.yaml": `kind: Service
apiVersion: v1
metadata: {name: b}
---
kind: ConfigMap
apiVersion: v1
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
data:
  numbers: "{{ .Values.float }} {{ .Values.big }} {{ kindOf .Values.big }}"
  cluster: "{{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "example.com/v1" }} {{ .Release.IsInstall }}"
  rest: {{ list .Values (.Files.Get "files/a.txt") (lookup "v1" "Secret" "a" "b") (tpl "{{ .Chart.Name }}" .) | toJson | quote }}
`,
		"templates/hook.yaml":        "kind: Job\napiVersion: batch/v1\nmetadata: {name: h, annotations: {helm.sh/hook: pre-install}}\n",
		"charts/db/Chart.yaml":       "{apiVersion: v2, name: db, version: 1.0.0}",
		"charts/db/values.yaml":      "exports: {shared: {port: 5432}}",
		"charts/db/templates/a.yaml": "kind: Secret\napiVersion: v1\nmetadata: {name: {{ .Chart.Name }}-{{ .Values.global.zone }}}\n",
	})
	helm := testtool.Path(t, fmt.Sprint("helm", version))
	scaffold := filepath.Join(t.TempDir(), "scaffold")
	require.NoError(t, exec.Command(helm, "create", scaffold).Run())

	for _, dir := range []string{own, scaffold} {
		want, err := exec.Command(helm, "template", "shop", dir, "--namespace=prod", "--kube-version=1.34.3",
			"--api-versions=example.com/v1", "--set=big=1000000,gone=null").Output()
		require.NoError(t, err)
		archive, err := pack.PackDirectory(dir)
		require.NoError(t, err)
		request := requestFor(archive)
		request.Values, request.HelmVersion = set("big=1000000,gone=null"), version
		request.AsHelm = true
		got := rendered(t, shared, request)
		text := got.Manifest
		for _, hook := range got.Hooks {
			text += fmt.Sprintf("---\n# Source: %s\n%s\n", hook.Path, hook.Manifest)
		}
		if version == api.Helm4 { // Its patch releases differ in the blank lines between documents.
			want, text = []byte(strings.ReplaceAll(string(want), "\n\n---", "\n---")), strings.ReplaceAll(text, "\n\n---", "\n---")
		}
		require.Equal(t, string(want), text)
	}
}

func TestAnUpgradeReusesValuesByHelmsRules(t *testing.T) {
	const template = "{{ .Release.Revision }} {{ .Release.IsUpgrade }} {{ .Release.Namespace }} {{ toJson .Values }}"
	old := notes(t, template, "values.yaml", "default: old")
	old.Values = set("kept=1")
	base, err := shared.Render(t.Context(), old)
	require.NoError(t, err)

	for _, test := range []struct {
		reuse  api.ValuesReuse
		values []api.Values
		want   string
	}{
		{api.ReuseNone, nil, `{"default":"new"}`},
		{api.ReuseIfEmpty, nil, `{"default":"new","kept":1}`},
		{api.ReuseIfEmpty, set("given=2"), `{"default":"new","given":2}`},
		{api.ReuseAll, set("given=2"), `{"default":"old","given":2,"kept":1}`},
		{api.ReuseOverrides, set("given=2"), `{"default":"new","given":2,"kept":1}`},
	} {
		// The schema admits only the values that the templates are to see.
		request := notes(t, template, "values.yaml", "default: new", "values.schema.json", `{"const":`+test.want+`}`)
		request.Install, request.Revision, request.Base = false, 7, base.Release
		request.Helm.Reuse, request.Values = test.reuse, test.values
		require.Equal(t, "7 true prod "+test.want, rendered(t, shared, request).Info.Notes)
	}
}

func TestATemplatesErrorIsPermanentWhateverItSays(t *testing.T) {
	_ = refused(t, shared, notes(t, `{{ fail "connection refused" }}`), fault.ClassPermanent, "app/templates/NOTES.txt:1")
}

func TestPatchesAndImagesFollowThePostRenderer(t *testing.T) {
	request := notes(t, "", "templates/pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: before}, spec: {containers: [{name: a, image: 'web:1'}]}}")
	request.Helm.PostRenderer = []string{"sed", "s/before/after/"}
	request.Images = []api.Image{{Name: "web", NewTag: "1.10"}}
	request.Patches = []api.Patch{
		{Patch: "{apiVersion: v1, kind: Pod, metadata: {name: after}, spec: {hostname: merged}}"},
		{Patch: "- {op: add, path: /data/added, value: six902}", Target: &api.Target{Kind: "ConfigMap"}},
	}
	manifest := rendered(t, shared, request).Manifest
	for _, want := range []string{"web:1.10", "hostname: merged", "added: six902"} {
		require.Contains(t, manifest, want)
	}

	request.Patches = []api.Patch{{Patch: "{apiVersion: v1, kind: Pod, metadata: {name: absent}}"}}
	_ = refused(t, shared, request, fault.ClassPermanent, "absent")
	for want, command := range map[string][]string{
		"wrote nothing": {"true"}, "exit status 3: why": {"sh", "-c", "echo why >&2; exit 3"}, "limit of 32 MiB": {"yes"}, "not found": {"no-such-program"},
	} {
		request.Helm.PostRenderer = command
		_ = refused(t, shared, request, fault.ClassPermanent, want)
	}
	request.Helm.PostRenderer = []string{"sh", "-c", "kill $$"}
	_ = refused(t, shared, request, fault.ClassDoubtful, "signal")
}

func TestASchemaErrorNamesPathAndRuleButNoValue(t *testing.T) {
	request := notes(t, `{{ fail "the schema comes first" }}`,
		"charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}",
		"charts/db/values.schema.json", `{"$schema":"http://json-schema.org/draft-07/schema#","required":["size"],"properties":{
 "a":{"pattern":"^x$"},"b":{"format":"ipv4"},"c":{"maximum":10},"d":{"anyOf":[{"enum":["x"]},{"type":"integer"}]},"e":{"$ref":"urn:a:b"}}}`)
	request.Values = set("db.a=hunter2,db.b=hunter2,db.c=424,db.d=hunter2,db.e=1")
	err := refused(t, shared, request, fault.ClassPermanent, "values.schema.json")
	for _, want := range []string{"'/db': missing property 'size'", "'/db/a': must match pattern '^x$'", "'/db/b': must have format ipv4", "'/db/c': maximum is 10", "want integer"} {
		require.ErrorContains(t, err, want)
	}
	require.NotRegexp(t, "hunter|424", err.Error())
	request.SkipSchemaValidation = true
	_ = refused(t, shared, request, fault.ClassPermanent, "the schema comes first")
}

func TestASchemaRefersToURLsButNotToFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(file, []byte("{}"), 0o600))
	referring := func(ref string) Request { return notes(t, "", "values.schema.json", fmt.Sprintf(`{"$ref":%q}`, ref)) }
	for _, ref := range []string{file, "file://" + file, strings.TrimPrefix(file, "/")} {
		_ = refused(t, shared, referring(ref), fault.ClassPermanent, "not to files")
	}

	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(status.Load()))
		_, _ = w.Write([]byte(`{"required":["remote"]}`))
	}))
	defer server.Close()
	status.Store(200)
	_ = refused(t, shared, referring(server.URL), fault.ClassPermanent, "missing property 'remote'")
	status.Store(503)
	_ = refused(t, shared, referring(server.URL), fault.ClassTransient, "503")
	status.Store(404)
	_ = refused(t, shared, referring(server.URL), fault.ClassPermanent, "404")
}

func BenchmarkRenderASmallChart(b *testing.B) {
	request := notes(b, "{{ .Values.a }}", "values.schema.json", `{"required":["a"]}`)
	request.Values = set("a=1")
	_, err := shared.Render(b.Context(), request)
	for err == nil && b.Loop() {
		_, err = shared.Render(b.Context(), request)
	}
	require.NoError(b, err)
}
