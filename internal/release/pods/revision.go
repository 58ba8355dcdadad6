package pods

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// ByTemplate parts a workload's pods into those of its present template and those of an earlier one. Until its
// controller has seen a change, all count as old. It needs a request only in the midst of a rollout.
func ByTemplate(
	ctx context.Context, cluster *kube.Cluster, live *unstructured.Unstructured, all []corev1.Pod,
) (current, old []corev1.Pod, err error) {
	if len(all) == 0 || !slices.Contains([]string{"Deployment", "StatefulSet", "DaemonSet"}, live.GetKind()) {
		return all, nil, nil
	}
	status := func(field string) int64 {
		number, _ := kube.Child(live.Object, "status", field).(int64)
		return number
	}
	updated := status("updatedReplicas") + status("updatedNumberScheduled")
	mixed := slices.ContainsFunc(all, func(pod corev1.Pod) bool { return Template(&pod) != Template(&all[0]) })
	switch {
	case status("observedGeneration") < live.GetGeneration(), updated == 0 && kube.Child(live.Object, "spec", "paused") == true:
		return nil, all, nil
	case updated > 0 && !mixed:
		return all, nil, nil
	}
	template, err := presentTemplate(ctx, cluster, live)
	if err != nil && !apierrors.IsForbidden(err) {
		return all, nil, redact.Errorf("list the revisions of %s/%s: %w", live.GetKind(), live.GetName(), err)
	}
	// Where the cluster does not say, the newest pod most likely has it.
	newest := slices.MaxFunc(all, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, pod := range all {
		if Template(&pod) == cmp.Or(template, Template(&newest)) {
			current = append(current, pod)
		} else {
			old = append(old, pod)
		}
	}
	return current, old, nil
}

// presentTemplate returns what Template gives for a pod that the workload would make now.
func presentTemplate(ctx context.Context, cluster *kube.Cluster, live *unstructured.Unstructured) (template string, _ error) {
	var newest int64
	consider := func(revision metav1.Object, number int64, label string) {
		if metav1.IsControlledBy(revision, live) && number > newest {
			newest, template = number, revision.GetLabels()[label]
		}
	}
	options, _ := selection(live)
	switch live.GetKind() {
	case "Deployment":
		list, err := cluster.Typed.AppsV1().ReplicaSets(live.GetNamespace()).List(ctx, options)
		if err != nil {
			return "", err
		}
		for _, set := range list.Items {
			number, _ := strconv.ParseInt(set.Annotations["deployment.kubernetes.io/revision"], 10, 64) // One without it is not the newest.
			consider(&set, number, appsv1.DefaultDeploymentUniqueLabelKey)
		}
	case "DaemonSet":
		list, err := cluster.Typed.AppsV1().ControllerRevisions(live.GetNamespace()).List(ctx, options)
		if err != nil {
			return "", err
		}
		for _, revision := range list.Items {
			consider(&revision, revision.Revision, appsv1.ControllerRevisionHashLabelKey)
		}
	default:
		template, _ = kube.Child(live.Object, "status", "updateRevision").(string)
	}
	return template, nil
}

// Suspects returns the pods that may explain a workload's failure: those of its present template, or if none of them
// has trouble the old ones, which can hold a rollout up.
func (r *Reader) Suspects(ctx context.Context, live *unstructured.Unstructured) (_ []corev1.Pod, areOld bool) {
	all, _ := r.Of(ctx, live) // What cannot be read is left out.
	current, old, _ := ByTemplate(ctx, r.Cluster, live, all)
	if len(old) == 0 || slices.ContainsFunc(current, func(pod corev1.Pod) bool { return TroubleOf(&pod).rank > fine }) {
		return current, false
	}
	return old, true
}
