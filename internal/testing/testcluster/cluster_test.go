package testcluster_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

func TestAJobOutlivesTheAPIServerAndEtcdsLeaderAndIsThenCollected(t *testing.T) {
	client, namespace := newNamespace(t)
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: "migrate"},
		Spec:       batchv1.JobSpec{Template: podTemplate(never, "app", "outcome=hold"), TTLSecondsAfterFinished: new(int32(0))},
	}
	_, err := client.BatchV1().Jobs(namespace).Create(t.Context(), job, metav1.CreateOptions{})
	check(t, err)
	proxy := newProxy(t, nil)

	cluster.KillAPIServer()
	if err := createConfigMap(t, connect(t, proxy.Kubeconfig), namespace, "x"); !isBrokenConnection(err) {
		t.Errorf("through the proxy during the outage: %v, want a broken connection", err)
	}
	check(t, cluster.StartAPIServer(t.Context()))
	check(t, createConfigMap(t, connect(t, proxy.Kubeconfig), namespace, "x"))
	check(t, cluster.KillEtcdLeader(t.Context()))

	check(t, cluster.Finish(t.Context(), namespace, "job-name=migrate", true))
	eventually(t, "the Job and its pod are gone", func() bool {
		_, jobErr := client.BatchV1().Jobs(namespace).Get(t.Context(), job.Name, metav1.GetOptions{})
		pods, err := client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
		return apierrors.IsNotFound(jobErr) && err == nil && len(pods.Items) == 0
	})
}

func TestAFailedStartNamesTheMissingProgramAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HELMFLOW_TOOLS", t.TempDir())
	_, err := testcluster.Start(t.Context(), testcluster.Options{Dir: dir})
	if err == nil || !strings.Contains(err.Error(), "tools/install etcd") {
		t.Errorf("error = %v", err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestTheAuditLogTellsAUsersWritesFromDryRunsAndFailures(t *testing.T) {
	t.Parallel()
	_, namespace := newNamespace(t)
	user, err := cluster.NewUser(t.Name())
	check(t, err)
	client := connect(t, user.Kubeconfig)
	check(t, createConfigMap(t, client, namespace, "a", metav1.DryRunAll))
	check(t, createConfigMap(t, client, namespace, "a"))
	if got := cluster.Audit(testcluster.AuditFilter{User: user.Name}); len(got) != 2 {
		t.Errorf("after two requests: %v", got)
	}
	if err := createConfigMap(t, client, namespace, "a"); !apierrors.IsAlreadyExists(err) {
		t.Fatal(err)
	}
	check(t, client.CoreV1().ConfigMaps(namespace).Delete(t.Context(), "a", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))

	var got []string
	for _, e := range cluster.Audit(testcluster.AuditFilter{User: user.Name, Namespace: namespace}) {
		got = append(got, fmt.Sprintf("%s %s/%s %d %t", e.Verb, e.Resource, e.Name, e.Code, e.Wrote()))
	}
	want := []string{"create configmaps/a 201 false", "create configmaps/a 201 true", "create configmaps/a 409 false", "delete configmaps/a 200 false"}
	if !slices.Equal(got, want) {
		t.Errorf("audit log = %q, want %q", got, want)
	}
}

func TestAQuotaIsEnforcedAndANamespaceCanBeDeleted(t *testing.T) {
	t.Parallel()
	client, namespace := newNamespace(t)
	_, err := client.CoreV1().ResourceQuotas(namespace).Create(t.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "none"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourceConfigMaps: resource.MustParse("0")}},
	}, metav1.CreateOptions{})
	check(t, err)
	eventually(t, "the quota refuses", func() bool {
		err := createConfigMap(t, client, namespace, "a", metav1.DryRunAll)
		return err != nil && strings.Contains(err.Error(), "exceeded quota")
	})
	check(t, client.CoreV1().Namespaces().Delete(t.Context(), namespace, metav1.DeleteOptions{}))
	eventually(t, "the namespace is gone", func() bool {
		_, err := client.CoreV1().Namespaces().Get(t.Context(), namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func TestAWebhookOnLoopbackIsCalled(t *testing.T) {
	t.Parallel()
	client, namespace := newNamespace(t)
	certificate, err := cluster.ServingCertificate()
	check(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(denyAdmission))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	defer server.Close()

	_, err = client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name:                    "deny.example.com",
			ClientConfig:            registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: cluster.CABundle()},
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
		}},
	}, metav1.CreateOptions{})
	check(t, err)
	eventually(t, "the webhook denies", func() bool {
		err := createConfigMap(t, client, namespace, "a", metav1.DryRunAll)
		return err != nil && strings.Contains(err.Error(), "not today")
	})
}

func denyAdmission(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Message: "not today"}}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}
