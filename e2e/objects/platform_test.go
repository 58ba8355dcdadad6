package objects_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/helmflow/helmflow/e2e/harness"
)

// inBothWays runs a test with client-side and with server-side revisions.
func inBothWays(t *testing.T, test func(l *lab)) {
	t.Helper()
	t.Parallel()
	for _, way := range []string{"helmVersion: 3", "helmVersion: 4"} {
		t.Run(way, func(t *testing.T) {
			l := newLab(t, way, "takeOwnership: true", "wait: false")
			l.mode = harness.Mode{}
			test(l)
		})
	}
}

func TestWhatFluxHasAppliedFollowsTheManifest(t *testing.T) {
	inBothWays(t, func(l *lab) {
		before := []string{configMap("c", "data: {a: one, b: two}"), deployment("minReadySeconds: 5", "env: [{name: A, value: a}]", "")}
		l.Write("flux.yaml", l.manifest(before...))
		l.as("kustomize-controller", "apply", "--server-side", "-f", "flux.yaml")
		l.as("helm-controller", "apply", "--server-side", "-f", "flux.yaml")
		l.deploy(before...)
		l.deploy(configMap("c", "data: {a: changed}"), deployment("", "", ""))
		l.want("cm/c", ".data", `{"a":"changed"}`)
		l.want("deployment/w", ".spec.minReadySeconds}{..env", "")
	})
}

// AKS adds these to every webhook, under the manager admissionsenforcer.
const enforced = `{"key":"control-plane","operator":"NotIn","values":["true"]},{"key":"kubernetes.azure.com/managedby","operator":"NotIn","values":["aks"]}`

func TestWhatAKSAddsToAWebhookIsNeitherAConflictNorDrift(t *testing.T) {
	inBothWays(t, func(l *lab) {
		const name, expressions = "validatingwebhookconfiguration/NS", ".webhooks[0].namespaceSelector.matchExpressions"
		own := func(key string) string { return `{"key":"` + key + `","operator":"Exists"}` }
		webhook := func(selector string) string {
			return object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "NS", `webhooks: [{name: a.example.com, sideEffects: None, `+
				`admissionReviewVersions: [v1], clientConfig: {service: {name: s, namespace: NS}}, `+selector+`}]`)
		}
		selects := func(key string) string { return "namespaceSelector: {matchExpressions: [" + own(key) + "]}" }
		enforce := func(before string) {
			l.as("admissionsenforcer", "patch", strings.ReplaceAll(name, "NS", l.Namespace), "--type=json", "-p",
				`[{"op":"add","path":"/webhooks/0/namespaceSelector/matchExpressions","value":[`+before+enforced+`]}]`)
		}
		l.deploy(webhook(selects("one")))
		enforce(own("one") + ",")
		l.Must("drift", "--exit-code")
		l.deploy(webhook(selects("one") + ", timeoutSeconds: 3"))
		l.deploy(webhook(selects("two")))
		l.want(name, expressions, "["+own("two")+","+enforced+"]")
		l.Must("drift", "--exit-code")
		enforce(own("three") + ",")
		l.Must("drift").Says("namespaceSelector")
		enforce(own("two") + ",")
		l.deploy(webhook(""))
		l.want(name, expressions, "["+enforced+"]")
	})
}

// Autopilot raises small requests, and says in an annotation what it has done to this very write.
func TestWhatAdmissionStampsOnEachWriteIsNoDrift(t *testing.T) {
	inBothWays(t, func(l *lab) {
		var writes atomic.Int64
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var review admissionv1.AdmissionReview
			_ = json.NewDecoder(r.Body).Decode(&review)
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch)}
			review.Response.Patch = fmt.Appendf(nil, `[{"op":"add","path":"/metadata/annotations/autopilot.gke.io~1resource-adjustment","value":"%d"},`+
				`{"op":"add","path":"/spec/template/spec/containers/0/resources","value":{"requests":{"cpu":"250m"}}}]`, writes.Add(1))
			_ = json.NewEncoder(w).Encode(review)
		}))
		l.T.Cleanup(server.Close)
		authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
		l.create(object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "NS", `webhooks: [{name: warden.example.com, sideEffects: None, `+
			`admissionReviewVersions: [v1], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}, `+
			`rules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE, UPDATE]}], clientConfig: {url: "`+server.URL+`"}}]`))
		l.Kubectl("patch", "mutatingwebhookconfiguration", l.Namespace, "--type=json", "-p",
			`[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"`+base64.StdEncoding.EncodeToString(authority)+`"}]`)
		l.Eventually("the webhook is asked", func() bool {
			l.Tool("kubectl", "create", "deployment", "trial", "--image=x", "--dry-run=server", "--namespace="+l.Namespace)
			return writes.Load() > 0
		})
		l.deploy(deployment("", "resources: {requests: {cpu: 10m}}", ""))
		l.Must("drift", "--exit-code")
		l.Kubectl("set", "image", "deployment/w", "main=other")
		l.Must("drift").Says("image").NeverSays("autopilot")
	})
}

func TestWhatOpenShiftPutsIntoANamespaceDoesNotKeepIt(t *testing.T) {
	l := newLab(t)
	l.deploy(namespace("NS-openshift"), namespace("NS-plain"))
	for name, account := range map[string]string{"deployers": "deployer", "image-builders": "builder", "image-pullers": ""} {
		l.Kubectl("create", "rolebinding", "system:"+name, "--clusterrole=view", "--namespace="+l.Namespace+"-openshift")
		for _, where := range []string{"-openshift", "-plain"} {
			if account != "" {
				l.Kubectl("create", "serviceaccount", account, "--namespace="+l.Namespace+where)
			}
		}
	}
	plain := l.survives("ns/NS-plain")
	l.deploy().Says("it holds ServiceAccount")
	l.gone("ns/NS-openshift")
	plain()
}
