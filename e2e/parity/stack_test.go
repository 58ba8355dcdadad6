package parity_test

import (
	"crypto/rand"
	"encoding/base64"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/helmflow/helmflow/internal/testing/testtool"
)

func TestValuesOfEveryFormMergeInTheDocumentedOrder(t *testing.T) {
	e := alone(t)
	key, err := age.GenerateX25519Identity()
	e.Check(err)
	e.Chart("c", mirror)
	e.Write("plain.yaml", "sops_: opened-by-sops\n")
	e.Write("secrets.yaml", e.Tool("sops", "--encrypt", "--age", key.Recipient().String(), "plain.yaml").Exits(0).Stdout)
	e.Write("text", "a,b=c\n")
	e.Write("flag.yaml", "f: flag-file\n")
	e.Kubectl("create", "configmap", "shared", "--from-literal=values.yaml={a: map, b: map}", "--from-literal=late={c: late, d: late}")
	e.Kubectl("create", "secret", "generic", "db", "--from-literal=password=007", "--from-literal=values.yaml={whole: secret}")
	e.Stack(`releases:
  - name: r
    chart: ./c
    requiredValues: [image.tag]
    values: [secrets.yaml, {b: inline, c: inline}]
    set: ["d=set,e=set"]
    valuesFrom:
      - {secret: ` + e.Namespace + `/db, key: password, targetPath: db\.password}
      - {configMap: shared, key: late, afterValues: true}
      - {configMap: shared}
      - {secret: db}
      - {secret: none, optional: true}
      - {configMap: shared, key: none, optional: true}
      - {env: UNSET, optional: true}
      - {env: TOKEN, targetPath: e}
      - {env: TOKEN, targetPath: f}
      - {file: text, targetPath: file}`)
	e = e.With("TOKEN=from-the-environment", "SOPS_AGE_KEY="+key.String(), "PATH="+filepath.Dir(testtool.Path(t, "sops")))
	e.Run("deploy").Exits(1).Says("requiredValues", "image.tag")
	e.Must("deploy", "--set-string", "r:image.tag=12", "--set", "r:n=1000000", "--set-file", "r:g=text", "--values", "r:flag.yaml").
		NeverSays("opened-by-sops", "from-the-environment")
	equal(t, "values", data(e, "r-c")["values"], `{"a":"map","b":"inline","c":"late","d":"set","db.password":"007","e":"from-the-environment",`+
		`"f":"flag-file","file":"a,b=c\n","g":"a,b=c\n","image":{"tag":"12"},"n":1000000,"sops_":"opened-by-sops","whole":"secret"}`)
}

func TestPatchesAndImagesReachTheRecordAndTheCluster(t *testing.T) {
	e := alone(t)
	e.Stack(`releases:
  - name: r
    chart: ./app
    images: [{name: registry.example.com/app, newTag: 1.10}]
    patches:
      - patch: "{apiVersion: v1, kind: ConfigMap, metadata: {name: r}, data: {message: merged}}"
      - {target: {kind: Deployment}, patch: "[{op: add, path: /spec/replicas, value: 2}]"}`)
	e.Must("deploy")
	equal(t, "message", e.Message("r"), "merged")
	equal(t, "deployment", e.Kubectl("get", "deployment", "r", "-o", "jsonpath={.spec.replicas} {..image}"), "2 registry.example.com/app:1.10")
	e.Tool("helm3", "get", "manifest", "r").Says("app:1.10", "merged")
	e.Must("deploy", "-o", "json").Phases("r:unchanged")
}

func TestCRDPoliciesAndHealthRules(t *testing.T) {
	e := alone(t)
	versions := func() string {
		return e.Kubectl("get", "crd", widgets(e.Namespace), "--ignore-not-found", "-o", "jsonpath={.spec.versions[*].name}")
	}
	e.Chart("c", mirror)
	e.Write("c/crds/widget.yaml", crd(e.Namespace, "v1"))
	e.Must("upgrade", "--install", "r", "./c", "--skip-crds")
	equal(t, "skipped", versions(), "")
	e.Must("upgrade", "r", "./c", "--set", "a=1")
	equal(t, "created on an upgrade", versions(), "v1")
	e.Write("c/crds/widget.yaml", crd(e.Namespace, "v1", "v2"))
	e.Must("upgrade", "r", "./c")
	equal(t, "left alone", versions(), "v1")

	e.Write("c/templates/widget.yaml", widget(e.Namespace, "v2", "w", ""))
	e.Write("c/templates/deployment.yaml", strings.Replace(deployment("", ""), "d:1", "does-not-exist", 1))
	e.Stack(`releases:
  - name: r
    chart: ./c
    crds: update
    health:
      - {target: {kind: Deployment}, ignore: true}
      - {target: {kind: Widget}, ready: status.phase == "Up", failed: status.phase == "Down"}`)
	for _, step := range []struct {
		phase string
		code  int
	}{{"Down", 1}, {"Up", 0}} {
		deploy := e.Start("deploy")
		deploy.Await(`status.phase == "Up" is not true`)
		e.Kubectl("patch", widgets(e.Namespace), "w", "--type=merge", "-p", `{"status":{"phase":"`+step.phase+`"}}`)
		deploy.Wait().Exits(step.code)
		e.Kubectl("patch", widgets(e.Namespace), "w", "--type=merge", "-p", `{"status":null}`)
	}
	equal(t, "updated", versions(), "v1 v2")
}

func TestRollingARunBackGoesInReverseAndSparesTheRest(t *testing.T) {
	e := alone(t)
	e.Chart("c", "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {message: {{ .Values.message }} } }")
	e.Stack(`defaults: {chart: ./c, values: [{message: old}]}
releases: [{name: moved}, {name: db, needs: [moved]}, {name: api, needs: [db]}, {name: web, needs: [api]}]`)
	e.Must("deploy")
	deploy := e.Start("deploy", "--set", "db:message=new", "--set", "web:message=new", "--set", "moved:message=new")
	deploy.Wait().Exits(0)
	e.Helm("upgrade", "moved", "./c", "--set", "message=newer")
	before := len(writes(e))
	e.Run("rollback", "--run", deploy.RunID()).Exits(3).Says("moved")
	equal(t, "writes", writes(e)[before:], []string{"patch web", "patch db"})
	equal(t, "messages", []string{e.Message("db"), e.Message("web"), e.Message("moved")}, []string{"old", "old", "newer"})
	e.WantHistory("api", "1:deployed")
}

func TestDestroyWaitsForADependentsFinalizers(t *testing.T) {
	e := alone(t)
	e.Chart("db", configMap("db", "")+"\n---\n"+kept("backup"))
	e.Chart("api", configMap("api, finalizers: [example.com/drain]", ""))
	e.Stack("releases: [{name: db, chart: ./db}, {name: api, chart: ./api, needs: [db]}]")
	e.Must("deploy")
	e.Run("destroy").Exits(2).Says("--yes")
	destroy := e.Start("destroy", "--yes")
	destroy.Await(`finalizer example.com/drain`)
	e.WantHistory("db", "1:deployed")
	e.Kubectl("patch", "configmap", "api", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	destroy.Wait().Exits(0)
	equal(t, "objects and history", names(e)+e.History("db")+e.History("api"), "ConfigMap/backup")
	e.Must("destroy", "--yes")
}

func TestARunawayOrOversizedReleaseFailsAloneAndAppliesNothing(t *testing.T) {
	e := alone(t)
	e.Chart("includes", `{{ define "x" }}{{ include "x" . }}{{ end }}{{ include "x" . }}`)
	e.Chart("tpls", `{{ tpl .Values.x . }}`)
	e.Write("tpls/values.yaml", "x: '{{ tpl .Values.x . }}'\n")
	e.Chart("large", configMap("large", "")+"\n---\n"+configMap("large-hook, annotations: {helm.sh/hook: pre-install}", ""))
	noise := make([]byte, 1<<20)
	_, _ = rand.Read(noise) // It never fails.
	e.Write("large/noise", base64.StdEncoding.EncodeToString(noise))
	e.Stack("releases: [{name: includes, chart: ./includes}, {name: tpls, chart: ./tpls}, {name: large, chart: ./large}, {name: r, chart: ./app}]")
	result := e.Run("deploy", "-o", "json").Exits(1).Phases("includes:failed tpls:failed large:failed r:deployed").Says("too large for its record")
	equal(t, "objects", names(e), "ConfigMap/r Deployment/r")
	if slices.ContainsFunc([]string{"includes", "tpls"}, func(name string) bool { return len(result.Release(name).Message) > 2000 }) {
		t.Errorf("a recursion's message is a flood: %s", result)
	}
}
