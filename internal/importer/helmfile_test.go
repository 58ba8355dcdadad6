package importer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testtool"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// echoChart renders its values, and the type that --set and a values file give a number differently.
func echoChart(files map[string]string) map[string]string {
	files["charts/echo/Chart.yaml"] = "apiVersion: v2\nname: echo\nversion: 1.0.0\n"
	files["charts/echo/templates/echo.yaml"] = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n" +
		"data:\n  echo: {{ printf \"%s %T\" (toJson .Values) .Values.big | quote }}\n"
	return files
}

func helmfile(t *testing.T, args ...string) string {
	t.Helper()
	home, program := t.TempDir(), testtool.Path(t, "helmfile")
	cmd := exec.CommandContext(t.Context(), program, append([]string{"--helm-binary", testtool.Path(t, "helm3")}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr, cmd.Env = &stderr, []string{"HOME=" + home, "KUBECONFIG=" + home + "/none", "PATH=" + filepath.Dir(program)}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("helmfile: %v: %s", err, &stderr)
	}
	return string(out)
}

func TestImportedValuesAreThoseThatHelmfileGivesHelm(t *testing.T) {
	enter(t, echoChart(map[string]string{
		"deploy/plain.yaml":         "enabled: true\nversion: 1.10\nbig: 1000000\nlist: [{a: 1, b: 1}]\nmode: 0644\ntext: |\n  two\n  lines\n",
		"deploy/extra.yaml.gotmpl":  "region: {{ .Values.region }}\n",
		"deploy/motd.txt":           "hello, {world}\n",
		"deploy/base/helmfile.yaml": "releases:\n- {name: first, namespace: base, chart: ../../charts/echo, values: [../plain.yaml]}\n",
		"deploy/helmfile.yaml": `
environments: {default: {values: [{region: eu, extra: {enabled: false}}]}}
---
helmfiles: [base/helmfile.yaml]
helmDefaults: {atomic: true, timeout: 600}
releases:
  - name: api
    namespace: shop
    chart: ../charts/echo
    valuesTemplate: [{from: "{{ .Release.Name }}"}]
    values: [plain.yaml, extra.yaml.gotmpl, {inline: {on: yes}}]
    set: [{name: big, value: 1000000}, {name: "list[0].b", value: "x,{y}"}, {name: ports, values: [80, http]}, {name: motd, file: motd.txt}, {name: skipped, value: ""}]
  - {name: web, namespace: shop, chart: ../charts/echo, needs: [api], atomic: false, createNamespace: false, labels: {tier: front}}
  - {name: extra, namespace: shop, chart: ../charts/echo, condition: extra.enabled}
  - {name: old, namespace: shop, chart: ../charts/echo, installed: false}
`}))
	result := must(fromText(t, Helmfile, helmfile(t, "-f", "deploy/helmfile.yaml", "build", "--embed-values")))(t)
	if expectLosses(t, result); !strings.Contains(strings.Join(result.Warnings, ""), "secrets as plain text") {
		t.Errorf("warnings %q", result.Warnings)
	}
	want, got := map[string]string{}, map[string]string{}
	for _, root := range must(yamlfile.Documents([]byte(helmfile(t, "-f", "deploy/helmfile.yaml", "template", "--skip-deps"))))(t) {
		want[yamlfile.Text(root, "metadata", "name")] = yamlfile.Text(root, "data", "echo")
	}
	var summary []string
	releases := must(load(t, result, ""))(t).Releases
	for _, r := range releases {
		summary = append(summary, fmt.Sprintf("%s %v %v %q", r.ID(), r.Needs, r.Labels, r.State))
		if merged := must(values.Merge(api.Helm3, r.Values))(t); r.State == "" {
			got[r.Name] = fmt.Sprintf("%s %T", must(json.Marshal(merged))(t), merged["big"])
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got values\n%v\nbut helmfile renders\n%v", got, want)
	}
	if !reflect.DeepEqual(summary, []string{`base/first [] map[] ""`, `shop/api [base/first] map[] ""`, `shop/web [shop/api] map[tier:front] ""`,
		`shop/extra [base/first] map[] "ignored"`, `shop/old [base/first] map[] "absent"`}) {
		t.Errorf("got releases %v", summary)
	}
	tenMinutes := api.Duration(10 * time.Minute)
	for i, want := range []api.Policy{
		{Wait: new(false), CreateNamespace: true},
		{Timeout: tenMinutes, CreateNamespace: true, OnUpgradeFailure: api.FailureRollback, OnInstallFailure: api.FailureUninstall},
		{Timeout: tenMinutes, Wait: new(false)},
	} {
		if !reflect.DeepEqual(releases[i].Policy, want) {
			t.Errorf("%s has the policy %+v", releases[i].Name, releases[i].Policy)
		}
	}
}

// The helmfile that Go builds has no setString, so this starts from what build prints.
func TestHelmfilesSetStringStaysText(t *testing.T) {
	enter(t, echoChart(map[string]string{}))
	result := must(fromText(t, Helmfile, `
filepath: helmfile.yaml
renderedvalues: {}
releases:
  - name: api
    chart: ./charts/echo
    set: [{name: count, value: "123"}]
    setString: [{name: tag, value: "123"}]
`))(t)
	merged := must(values.Merge(api.Helm3, must(load(t, result, ""))(t).Releases[0].Values))(t)
	if got := string(must(json.Marshal(merged))(t)); got != `{"count":123,"tag":"123"}` {
		t.Errorf("the values are %s", got)
	}
}

func TestABooleanThatHelmfileTurnsIntoTextIsPointedOut(t *testing.T) {
	enter(t, echoChart(map[string]string{"v.yaml": "debug: {enabled: no}", "helmfile.yaml": "releases: [{name: a, chart: ./charts/echo, values: [v.yaml]}]"}))
	result := must(fromText(t, Helmfile, helmfile(t, "build", "--embed-values")))(t)
	if !strings.Contains(result.Warnings[0], "releases[0].values[0].debug.enabled: is text here") {
		t.Errorf("warnings %q", result.Warnings)
	}
}

func TestWhatHelmfileDoesAndHelmflowCannotIsALoss(t *testing.T) {
	// helmfile build pulls the OCI charts that releases use, so none uses the registry.
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	host := server.Listener.Addr().String()
	enter(t, echoChart(map[string]string{
		"k8s/a.yaml":  "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
		"secret.yaml": "password: ENC[AES256_GCM,data:x]\nsops: {mac: 'ENC[AES256_GCM,data:y]', version: 3.9.0}\n",
		"helmfile.yaml": `
helmDefaults: {kubeContext: "arn:aws:eks:eu:1:cluster/prod"}
repositories:
  - {name: my-corp, url: "http://` + host + `", username: me, password: hunter2}
  - {name: bucket, url: "plugin://` + host + `"}
  - {name: registry, url: "` + host + `/c", oci: true}
releases:
  - {name: a, chart: my-corp/a, version: "1.10", hooks: [{events: [presync], command: "true"}]}
  - {name: b, chart: ./k8s, needs: [a], jsonPatches: [{target: {kind: ConfigMap}, patch: [{op: add, path: /data, value: {}}]}]}
  - {name: c, chart: bucket/c}
  - {name: d, chart: ./charts/echo, values: [{password: "ref+echo://x"}]}
  - {name: e, chart: ./charts/echo, secrets: [secret.yaml]}
  - {name: f, chart: ./charts/echo, kubeContext: other}
`}))
	result := must(fromText(t, Helmfile, helmfile(t, "build", "--embed-values")))(t)
	var fields []string
	for _, loss := range result.Losses {
		fields = append(fields, loss.Field)
	}
	if want := "repositories[1] releases[0].hooks releases[2] releases[3].values[0] releases[4].secrets[0] releases[5].kubeContext"; strings.Join(fields, " ") != want {
		t.Errorf("got losses %q", result.Losses)
	}
	t.Setenv("MY_CORP_USERNAME", "me")
	t.Setenv("MY_CORP_PASSWORD", "from the environment")
	stack := must(load(t, result, environmentName))(t)
	a, b := stack.Releases[0], stack.Releases[1]
	if stack.Cluster != "prod" || stack.Repositories[1].URL != "oci://"+host+"/c" || bytes.Contains(result.YAML, []byte("hunter2")) ||
		a.Chart.Version != "1.10" || b.Chart.Archive == nil || len(b.Patches) != 1 || len(b.Needs) != 1 || bytes.Count(result.YAML, []byte("state: ignored")) != 3 {
		t.Errorf("got\n%s", result.YAML)
	}
}
