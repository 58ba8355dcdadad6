package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

// quirks holds what the apiserver stores differently from how it is written.
const quirks = `apiVersion: v1
kind: ConfigMap
metadata: {name: web, annotations: null, labels: {}}
data: {level: {{ .Values.level | default "info" }}, empty: ""}
---
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: in-the-chart}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: "", ports: [{port: 80, nodePort: null}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, creationTimestamp: null}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      tolerations: []
      containers:
        - name: app
          image: registry.example.com/app:1
          env: [{name: EMPTY, value: ""}]
          resources: {limits: {cpu: 0.5, memory: 1024Mi}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: web}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {containers: [{name: agent, image: registry.example.com/agent:1}]}
`

// webhook matches no request.
const webhook = `---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ .Release.Namespace }}}
webhooks:
  - {name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://127.0.0.1/", caBundle: ""}}
  - {name: b.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://127.0.0.1/", caBundle: Cg==}}
`

func TestDriftIsExactlyWhatAPersonChanged(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("web", quirks+webhook+"---\napiVersion: "+group(e)+"/v1\nkind: Widget\nmetadata: {name: web}\nspec: {colour: red}\n")
	e.Write("web/crds/widgets.yaml", crd(e, "size: {type: integer, default: 3}"))
	e.Stack(`releases: [{name: web, chart: ./web, wait: false}, {name: later, chart: ./app}]`)
	e.Must("deploy", "-l", "name=web")
	ask(e, "drift", "--exit-code").want(e, "web:in-sync later:skipped")

	e.Kubectl("patch", "deployment", "web", "--subresource=scale", "--type=merge", "--field-manager=autoscaler", "-p", `{"spec":{"replicas":2}}`)
	e.Kubectl("patch", "deployment", "web", "--field-manager=injector", "-p",
		`{"metadata":{"labels":{"mesh":"on"}},"spec":{"template":{"spec":{"containers":[{"name":"proxy","image":"proxy:1"}]}}}}`)
	e.Kubectl("patch", "validatingwebhookconfiguration", e.Namespace, "--field-manager=injector", "-p",
		`{"webhooks":[{"name":"a.example.com","clientConfig":{"caBundle":"Y2E="}},{"name":"b.example.com","clientConfig":{"caBundle":"Y2E="}}]}`)
	ask(e, "drift", "--exit-code").want(e, "web:in-sync later:skipped")

	e.Kubectl("set", "image", "deployment/web", "app=edited:1")
	e.Kubectl("set", "image", "daemonset/web", "agent=edited:1")
	e.Kubectl("patch", "widgets."+group(e), "web", "--type=merge", "--field-manager=alice", "-p", `{"spec":{"colour":"blue"}}`)
	e.Kubectl("patch", "configmap", "web", "-p", `{"data":{"level":null}}`)
	e.Kubectl("delete", "service", "web")
	writes := len(e.Writes())
	edits := []string{
		"changed Deployment/web /spec/template/spec/containers/1/image by kubectl-set", "changed DaemonSet/web /spec/template/spec/containers/0/image by kubectl-set",
		"changed ConfigMap/web /data/level", "missing Service/web",
	}
	ask(e, "drift").want(e, "web:drifted later:skipped", append(edits, "changed Widget/web /spec/colour by alice")...)
	t.Log(e.Run("drift", "--exit-code").Exits(5).Says("image: edited:1", "image: registry.example.com/app:1").Stdout)

	e.Kubectl("delete", "crd", "widgets."+group(e))
	ask(e, "drift").want(e, "web:drifted later:skipped", append(edits, "missing Widget/web")...)
	if got := e.Writes()[writes:]; len(got) > 0 {
		t.Errorf("drift wrote %v", got)
	}
}

func TestDeployWarnsOfDriftOrCorrectsItWithNoRevisionAndNoHook(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Write("app/templates/secret.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: web}\nstringData: {password: in-the-chart}\n")
	mode := func(mode string) {
		e.Stack(fmt.Sprintf(`releases:
  - name: web
    chart: ./app
    values: [{extra: true, migration: {enabled: true}}]
    drift: {mode: %q, ignore: [{target: {kind: Deployment}, paths: [/spec/template/metadata/annotations]}, {target: {name: web-extra}}]}`, mode))
	}
	mode("off")
	e.Must("deploy")
	e.Kubectl("delete", "configmap", "web", "web-extra")
	e.Kubectl("patch", "secret", "web", "-p", `{"stringData":{"password":"set-by-hand"}}`)
	e.Kubectl("patch", "deployment", "web", "-p", `{"spec":{"template":{"metadata":{"annotations":{"checksum":"mine"}},"spec":{"containers":[{"name":"app","image":"edited:1"}]}}}}`)
	writes := len(e.Writes())
	e.Must("deploy").NeverSays("drift")
	mode("warn")
	e.Must("deploy").Says("drift", "ConfigMap/web is missing", "/data/password").NeverSays("web-extra", "set-by-hand", "in-the-chart")
	if got := e.Writes()[writes:]; len(got) > 0 {
		t.Fatalf("a deploy that may not correct wrote %v", got)
	}

	mode("correct")
	t.Log(e.Must("deploy").Says("corrected drift").Stdout)
	var wrote []string
	for _, w := range e.Writes()[writes:] {
		if w.Resource != "leases" || w.Verb == "update" {
			wrote = append(wrote, w.Verb+" "+w.Resource)
		}
	}
	if got, want := strings.Join(wrote, ", "), "update leases, update secrets, create configmaps, update deployments, update leases"; got != want {
		t.Errorf("the correction wrote %q, want %q", got, want)
	}
	e.WantHistory("web", "1:deployed")
	got := e.Kubectl("get", "secret/web", "deployment/web", "-o", "jsonpath={..password} {..checksum} {..image}")
	if want := "aW4tdGhlLWNoYXJ0 mine registry.example.com/app:1"; got != want {
		t.Errorf("the cluster has %q, want %q", got, want)
	}
	ask(e, "drift").want(e, "web:in-sync")
	e.Run("drift", "--every", "10m").Exits(2).Says("shared mode")
}
