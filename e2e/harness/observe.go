package harness

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// Records reads a release's records with Helm's own driver, oldest first.
func (e *Env) Records(name string) []*release.Release {
	e.T.Helper()
	records, err := driver.NewSecrets(e.Kube.CoreV1().Secrets(e.Namespace)).List(func(r *release.Release) bool { return r.Name == name })
	e.Check(err)
	slices.SortFunc(records, func(a, b *release.Release) int { return cmp.Compare(a.Version, b.Version) })
	return records
}

// History returns a release's revisions as "1:superseded 2:deployed". Where the
// label's status is not the payload's, both are given.
func (e *Env) History(name string) string {
	e.T.Helper()
	var revisions []string
	for _, r := range e.Records(name) {
		revision := fmt.Sprintf("%d:%s", r.Version, r.Info.Status)
		if label := r.Labels["status"]; label != r.Info.Status.String() {
			revision += "(label " + label + ")"
		}
		revisions = append(revisions, revision)
	}
	return strings.Join(revisions, " ")
}

// WantHistory ends the test unless History returns want.
func (e *Env) WantHistory(name, want string) {
	e.T.Helper()
	if got := e.History(name); got != want {
		e.T.Fatalf("the history of %s is %q, want %q", name, got, want)
	}
}

// Writes returns helmflow's writes that the apiserver carried out.
func (e *Env) Writes() []testcluster.AuditEvent {
	return e.Cluster.Audit(testcluster.AuditFilter{User: e.User.Name, Wrote: true})
}

// Did counts how often anybody but the cluster itself did a verb to a resource in the namespace.
func (e *Env) Did(verb, resource string) int {
	return len(e.Cluster.Audit(testcluster.AuditFilter{Verb: verb, Resource: resource, Namespace: e.Namespace, Wrote: true}))
}

// WantDid fails the test unless Did returns want.
func (e *Env) WantDid(verb, resource string, want int) {
	e.T.Helper()
	if got := e.Did(verb, resource); got != want {
		e.T.Errorf("the audit log has %s %s %d times, want %d", verb, resource, got, want)
	}
}

// AwaitRunning waits until a pod that matches a selector has a running container.
func (e *Env) AwaitRunning(selector string) {
	e.T.Helper()
	e.Eventually("a pod "+selector+" runs", func() bool {
		pods, err := e.Kube.CoreV1().Pods(e.Namespace).List(e.T.Context(), metav1.ListOptions{LabelSelector: selector})
		return err == nil && slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp == nil && len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].State.Running != nil
		})
	})
}

// Finish gives the held pods that match a selector their outcome.
func (e *Env) Finish(selector string, success bool) {
	e.T.Helper()
	e.Check(e.Cluster.Finish(e.T.Context(), e.Namespace, selector, success))
}

// Message returns what the live ConfigMap of a release of ./app holds.
func (e *Env) Message(name string) string {
	e.T.Helper()
	configMap, err := e.Kube.CoreV1().ConfigMaps(e.Namespace).Get(e.T.Context(), name, metav1.GetOptions{})
	e.Check(err)
	return configMap.Data["message"]
}

// Locks returns the names of the namespace's Leases that somebody holds. Any other only carries a ledger or a note.
func (e *Env) Locks() (held []string) {
	e.T.Helper()
	list, err := e.Kube.CoordinationV1().Leases(e.Namespace).List(e.T.Context(), metav1.ListOptions{})
	e.Check(err)
	for _, lease := range list.Items {
		if holder := lease.Spec.HolderIdentity; holder != nil && *holder != "" {
			held = append(held, lease.Name)
		}
	}
	return held
}

// Ledger returns what a release's Lease holds of its ledger.
func (e *Env) Ledger(name string) *ledger.Ledger {
	e.T.Helper()
	stored, err := e.Kube.CoordinationV1().Leases(e.Namespace).Get(e.T.Context(), "helmflow."+name, metav1.GetOptions{})
	e.Check(err)
	var note struct{ Content ledger.Ledger }
	e.Check(json.Unmarshal([]byte(stored.Annotations["helmflow.io/ledger"]), &note))
	return &note.Content
}

// Context is the name of the kubeconfig's current one.
func (e *Env) Context() string {
	e.T.Helper()
	config, err := clientcmd.LoadFromFile(e.Proxy.Kubeconfig)
	e.Check(err)
	return config.CurrentContext
}
