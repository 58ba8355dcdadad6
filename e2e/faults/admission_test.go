package faults_test

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

// webhook admits everything once it is up. Until then it holds its port and breaks off each handshake.
type webhook struct {
	*httptest.Server
	up       atomic.Bool
	admitted atomic.Int64
}

func newWebhook(e *harness.Env) *webhook {
	certificate, err := e.Cluster.ServingCertificate()
	e.Check(err)
	w := &webhook{}
	w.Server = httptest.NewUnstartedServer(w)
	w.Config.ErrorLog = log.New(io.Discard, "", 0)
	w.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if !w.up.Load() {
			return nil, errors.New("not up yet")
		}
		return nil, nil
	}}
	w.StartTLS()
	e.T.Cleanup(w.Close)
	return w
}

func (w *webhook) ServeHTTP(out http.ResponseWriter, in *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(in.Body).Decode(&review); err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	w.admitted.Add(1)
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	out.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(out).Encode(review) // The apiserver reports a broken answer.
}

const webhookTemplate = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ .Release.Namespace }}}
webhooks:
  - name: late.example.com
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: {url: %q, caBundle: %s}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace }}}}
    rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: [%q], scope: Namespaced}]
`

func TestAChartWhoseOwnWebhookStartsLateEndsDeployed(t *testing.T) {
	t.Parallel()
	for name, resources := range map[string]string{"over Secrets": "secrets", "over everything": "*"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t).With(shortLease)
			server := newWebhook(e)
			e.Write("app/templates/webhook.yaml", fmt.Sprintf(webhookTemplate, server.URL, base64.StdEncoding.EncodeToString(e.Cluster.CABundle()), resources))
			e.Stack("releases: [{name: policy, chart: ./app, onInstallFailure: uninstall, values: [{migration: {enabled: true, events: post-install, deletePolicy: hook-succeeded}}]}]")
			inForce := make(chan struct{})
			e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
				if awaitsRollout(r) {
					select {
					case <-inForce:
					case <-t.Context().Done():
					}
				}
				return faultproxy.Pass()
			})
			deploy := e.Start("deploy")
			e.Eventually("the webhook is in force", func() bool {
				probe := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}
				_, err := e.Kube.CoreV1().Secrets(e.Namespace).Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				return err != nil || deploy.Ended()
			})
			close(inForce)
			// Over everything, the webhook may also keep the Deployment's pod from being created.
			deploy.Await("failed calling webhook|waiting for Deployment")
			e.Eventually("it has refused several writes", func() bool {
				return deploy.Ended() || countRequests(e, func(r faultproxy.Request) bool { return r.Code == http.StatusInternalServerError }) > 5
			})
			e.WantHistory("policy", "1:pending-install")

			server.up.Store(true)
			deploy.Wait().Exits(0)
			e.WantHistory("policy", "1:deployed")
			e.WantDid("create", "jobs", 1)
			if left := len(e.Locks()); left > 0 || server.admitted.Load() == 0 {
				t.Errorf("%d Leases are left, and the webhook admitted %d writes", left, server.admitted.Load())
			}
		})
	}
}

const denyingPolicy = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{operations: [UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments]}]
  validations:
    - expression: "!object.spec.template.spec.containers[0].image.endsWith(':latest')"
      message: pin the image; request timed out is no excuse
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

func TestADeniedUpgradeFailsAtOnceAndTheOldVersionKeepsRunning(t *testing.T) {
	t.Parallel()
	const unpinned = "registry.example.com/app:latest"
	e := harness.New(t)
	e.Write("policy.yaml", fmt.Sprintf(denyingPolicy, e.Namespace))
	e.Kubectl("create", "-f", "policy.yaml")
	e.Stack("releases: [{name: web, chart: ./app}]")
	e.Must("deploy")
	deployments := e.Kube.AppsV1().Deployments(e.Namespace)
	e.Eventually("the policy is in force", func() bool {
		web, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
		e.Check(err)
		web.ResourceVersion, web.Spec.Template.Spec.Containers[0].Image = "", unpinned
		_, err = deployments.Update(t.Context(), web, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	})

	e.Run("deploy", "--set", "web:image="+unpinned).Exits(1).Says("pin the image")
	e.WantHistory("web", "1:deployed 2:failed")
	if tries := countRequests(e, func(r faultproxy.Request) bool { return r.Verb == "patch" && r.Resource == "deployments" }); tries != 1 {
		t.Errorf("the denied write was tried %d times", tries)
	}
	web, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
	e.Check(err)
	if web.Generation != 1 || web.Status.ReadyReplicas != 1 {
		t.Errorf("the Deployment is at generation %d with %d pods ready", web.Generation, web.Status.ReadyReplicas)
	}
}

func TestManyServicesAreCreatedAtOnceUnderAQuota(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("services", `{apiVersion: v1, kind: ResourceQuota, metadata: {name: quota}, spec: {hard: {services: 40}}}
{{ range until 40 }}
---
{apiVersion: v1, kind: Service, metadata: {name: s{{ . }} }, spec: {ports: [{port: 80}]}}
{{ end }}`)
	e.Stack("releases: [{name: many, chart: ./services}]")
	e.Must("deploy")
	e.WantHistory("many", "1:deployed")
	e.WantDid("create", "services", 40)
}
