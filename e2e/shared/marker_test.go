package shared

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const marker = harness.Marker

// leakyChart puts every value wherever its mode says.
const leakyChart = `{{- $all := printf "%s %s %s %s %s" .Values.file .Values.flag .Values.secret .Values.encrypted .Values.env }}
{{- if eq .Values.mode "a" }}{{ fail (print "cannot use " $all) }}{{ end }}
{{- if eq .Values.mode "b" }}
{{ $all }}: [{{ .Values.secret }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
data: {all: {{ b64enc $all }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  {{- if eq .Values.mode "c" }}
  labels: {all: {{ quote $all }}, encoded: "{{ b64enc .Values.encrypted }}!"}
  {{- end }}
data: {all: {{ quote $all }}}
{{- if eq .Values.mode "d" }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}
spec:
  containers: [{name: app, image: registry.example.com/does-not-exist/{{ .Values.env }}}]
{{- end }}
`

func TestNoSecretReachesTemporalALogOrAMetric(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := newTeamOn(t, ownServer(t, testtemporal.Options{Dir: dir, SearchAttributes: true}))
	w := e.worker("--log-level=debug")
	job := e.job.With("TOKEN=env"+marker, "REGISTRY_USER=ci", "REGISTRY_PASSWORD=registry"+marker, e.writeSOPS(),
		"PATH="+filepath.Dir(testtool.Path(t, "sops")), "GITHUB_ACTIONS=true", "GITHUB_STEP_SUMMARY="+filepath.Join(dir, "summary.md"))
	args := e.writeLeakyStack()

	deploy := job.Start(append([]string{"deploy", "-o", "json", "--junit", filepath.Join(dir, "junit.xml")}, args...)...)
	deploy.Await(`stuck.*registry.example.com/`)
	var seen bytes.Buffer
	e.Eventually("a heartbeat says why the pod is stuck", func() bool {
		seen.Write(e.DumpTemporal(e.server.Client()))
		return bytes.Contains(seen.Bytes(), []byte(`"noted":`))
	})
	job.Must("cancel", e.Namespace+"/stuck")
	result := deploy.Wait().Exits(1).Phases("good:deployed template:failed yaml:failed apply:failed stuck:cancelled refused:failed refused-too:failed")
	result.Says("cannot use [redacted]", "metadata.labels")
	if got := e.Kubectl("get", "configmap", "good", "-o", "jsonpath={.data.all}"); strings.Count(got, marker) != 5 {
		t.Errorf("the cluster got %q", got)
	}
	job.Must(append([]string{"plan", "-l", "name=good"}, args...)...)

	e.Eventually("the metrics have the run", func() bool { return strings.Contains(w.Metrics(), `phase="cancelled"`) })
	seen.Write(e.DumpTemporal(e.server.Client()))
	if !bytes.Contains(seen.Bytes(), []byte("cannot use [redacted]")) {
		t.Error("the search for the marker does not see failures")
	}
	places := map[string][]byte{"Temporal": seen.Bytes(), "the job's output": []byte(deploy.Output()), "the worker's log": []byte(w.Output()), "the metrics": []byte(w.Metrics())}
	for _, name := range []string{"temporal.db", "temporal.db-wal", "server.log", "summary.md", "junit.xml"} {
		var err error
		places[name], err = os.ReadFile(filepath.Join(dir, name))
		e.Check(err)
	}
	for place, data := range places {
		if found := harness.FindMarker(data); found != nil {
			t.Errorf("%s holds the marker: %q", place, found)
		}
	}
}

// writeLeakyStack returns the flags that go with the stack.
func (e *team) writeLeakyStack() (flags []string) {
	registry := testrepo.OCI(e.T, testrepo.Options{Username: "ci", Password: "registry" + marker})
	files := testrepo.Files("leaky", "1.0.0")
	for name := range files {
		if strings.HasPrefix(name, "templates/") {
			files[name] = leakyChart
		}
	}
	registry.Publish(files)
	talkative := testrepo.OCI(e.T, testrepo.Options{})
	talkative.Intercept(func(w http.ResponseWriter, r *http.Request) {
		_, password, given := r.BasicAuth()
		if w.Header().Set("WWW-Authenticate", `Basic realm="charts"`); !given {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprintf(w, `{"errors": [{"code": "DENIED", "message": "%s (%s) has expired"}]}`, password, r.Header.Get("Authorization"))
	})
	e.Kubectl("create", "secret", "generic", "source", "--from-literal=password=secret"+marker)
	e.Kubectl("create", "secret", "generic", "registry", "--from-literal=username=ci", "--from-literal=password=stored"+marker)
	e.Write("values.yaml", "file: file"+marker)
	e.Stack(fmt.Sprintf(`repositories:
  - {name: corp, url: "%s", auth: {usernameEnv: REGISTRY_USER, passwordEnv: REGISTRY_PASSWORD, plainHttp: true}}
  - {name: given, url: "%[2]s/a", auth: {usernameEnv: REGISTRY_USER, passwordEnv: REGISTRY_PASSWORD, plainHttp: true}}
  - {name: stored, url: "%[2]s/b", auth: {secret: registry, plainHttp: true}}
defaults:
  chart: corp/leaky
  values: [values.yaml, secrets.yaml]
  valuesFrom: [{secret: source, key: password, targetPath: secret}, {env: TOKEN, targetPath: env}]
releases:
  - {name: good, values: [{mode: ok}]}
  - {name: template, values: [{mode: a}]}
  - {name: yaml, values: [{mode: b}]}
  - {name: apply, values: [{mode: c}]}
  - {name: stuck, values: [{mode: d}]}
  - {name: refused, chart: given/leaky}
  - {name: refused-too, chart: stored/leaky}`, registry.URL, talkative.URL))
	for _, name := range []string{"good", "template", "yaml", "apply", "stuck"} {
		flags = append(flags, "--set="+name+":flag=flag"+marker)
	}
	return flags
}

// writeSOPS writes secrets.yaml, and returns the variable that holds its key.
func (e *team) writeSOPS() string {
	identity, err := age.GenerateX25519Identity()
	e.Check(err)
	e.Write("secrets.yaml", "encrypted: sops"+marker)
	e.Tool("sops", "encrypt", "--in-place", "--age", identity.Recipient().String(), "secrets.yaml").Exits(0)
	return "SOPS_AGE_KEY=" + identity.String()
}

func TestTheSearchForTheMarkerSeesThroughBase64(t *testing.T) {
	for _, prefix := range []string{"", "a", "ab", "abc"} {
		once := prefix + base64.StdEncoding.EncodeToString([]byte(prefix+marker+"."))
		if harness.FindMarker([]byte(prefix+base64.StdEncoding.EncodeToString([]byte(once)))) == nil {
			t.Errorf("missed after %q", prefix)
		}
	}
}
