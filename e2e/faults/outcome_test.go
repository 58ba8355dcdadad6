package faults_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// in returns the environment with its eyes on another namespace.
func in(e *harness.Env, namespace string) *harness.Env {
	other := *e
	other.Namespace = namespace
	return &other
}

// outcome describes all that a command must leave the same, with faults or without.
func outcome(e *harness.Env) string {
	var lines []string
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for _, r := range e.Records("app") {
		say("revision %d: %s, label %s, %q, values %v", r.Version, r.Info.Status, r.Labels["status"], r.Info.Description, r.Config)
		for _, h := range r.Hooks {
			say("revision %d: hook %s %s", r.Version, h.Name, h.LastRun.Phase)
		}
	}
	ctx, all := e.T.Context(), metav1.ListOptions{}
	configMaps, err := e.Kube.CoreV1().ConfigMaps(e.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/managed-by"})
	e.Check(err)
	for _, o := range configMaps.Items {
		say("ConfigMap %s", o.Name)
	}
	deployments, err := e.Kube.AppsV1().Deployments(e.Namespace).List(ctx, all)
	e.Check(err)
	for _, o := range deployments.Items {
		say("Deployment %s: version %d, generation %d", o.Name, *o.Spec.RevisionHistoryLimit, o.Generation)
		for _, entry := range o.ManagedFields {
			if entry.Manager == "helm" {
				say("Deployment %s: written by %s", o.Name, entry.Operation)
			}
		}
	}
	jobs, err := e.Kube.BatchV1().Jobs(e.Namespace).List(ctx, all)
	e.Check(err)
	for _, o := range jobs.Items {
		// A kill just after a soak's verdict leaves the check's Job to expire.
		if o.Spec.TTLSecondsAfterFinished == nil || o.Status.Succeeded+o.Status.Failed == 0 || !strings.HasPrefix(o.Name, "journey-") {
			say("Job %s: %d succeeded", o.Name, o.Status.Succeeded)
		}
	}
	pods, err := e.Kube.CoreV1().Pods(e.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "hook"})
	e.Check(err)
	for _, o := range pods.Items {
		say("Pod %s: %s", o.Name, o.Status.Phase)
	}
	claims, err := e.Kube.CoreV1().PersistentVolumeClaims(e.Namespace).List(ctx, all)
	e.Check(err)
	for _, o := range claims.Items {
		if o.DeletionTimestamp == nil {
			say("claim %s", o.Name)
		}
	}
	say("%d Leases", len(e.Locks()))
	books := e.Ledger("app")
	for _, entry := range books.Entries {
		say("entry %d: %s, %s, %q, proof %v", entry.Revision, entry.Verb, entry.Outcome, entry.State, entry.Proof.Own || entry.Proof.Wave)
	}
	say("%d rejections, %d objects left", len(books.Rejections), len(books.Left))
	created, cutOff := map[string]int{}, map[string]bool{}
	existed := map[string]bool{}
	for _, event := range e.Cluster.Audit(testcluster.AuditFilter{Namespace: e.Namespace}) {
		switch ours := event.User == e.User.Name; {
		case event.Resource == "leases":
		case event.Verb == "create" && event.Wrote() && ours:
			created[withoutSuffix(event.Name)]++
		case event.Verb == "create" && event.Wrote(), event.Verb == "delete":
			existed[event.Name] = event.Verb == "create"
		case ours && event.Code == http.StatusGatewayTimeout && (event.Verb == "create" || event.Verb == "patch" && !existed[event.Name]):
			cutOff[withoutSuffix(event.Name)] = true
		}
	}
	// A create whose connection drops is logged as a timeout, whether or not it
	// commits. If no other create of the object succeeded, that one did.
	for name := range cutOff {
		created[name] = max(created[name], 1)
	}
	for name, times := range created {
		say("created %s %d times", name, times)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// hastenLeases gives a dead holder's Leases one second to live. Leases that were
// that short from the start would keep the apiserver busy with their renewals.
func hastenLeases(e *harness.Env) {
	client := e.Kube.CoordinationV1().Leases(e.Namespace)
	list, err := client.List(e.T.Context(), metav1.ListOptions{})
	e.Check(err)
	for _, lease := range list.Items {
		_, err := client.Patch(e.T.Context(), lease.Name, types.MergePatchType, []byte(`{"spec":{"leaseDurationSeconds":1}}`), metav1.PatchOptions{})
		if !apierrors.IsNotFound(err) { // Its deletion may have been under way.
			e.Check(err)
		}
	}
}
