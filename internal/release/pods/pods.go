// Package pods finds a workload's pods, reads what they have printed, and says what is wrong with them.
package pods

import (
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// Of returns the pods of a workload, or the pod itself.
func Of(ctx context.Context, cluster *kube.Cluster, live *unstructured.Unstructured) ([]corev1.Pod, error) {
	if live.GroupVersionKind().GroupKind() == kube.PodKind {
		pods := make([]corev1.Pod, 1)
		return pods, runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &pods[0])
	}
	options, has := selection(live)
	if !has {
		return nil, nil
	}
	list, err := cluster.Typed.CoreV1().Pods(live.GetNamespace()).List(ctx, options)
	if err != nil {
		return nil, redact.Errorf("list the pods of %s/%s: %w", live.GetKind(), live.GetName(), err)
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !owns(live, &pod) }), nil
}

// Runs reports whether an object is of a kind that has pods.
func Runs(live *unstructured.Unstructured) bool {
	_, has := selection(live)
	return has
}

func selection(live *unstructured.Unstructured) (_ metav1.ListOptions, has bool) {
	raw, found, _ := unstructured.NestedMap(live.Object, "spec", "selector")
	switch kind := live.GroupVersionKind().GroupKind(); {
	case kind == kube.PodKind:
		return metav1.ListOptions{FieldSelector: "metadata.name=" + live.GetName()}, true
	case kind == schema.GroupKind{Kind: "ReplicationController"}:
		raw = map[string]any{"matchLabels": raw}
	case !found || kind.Group != appsv1.GroupName && kind != kube.JobKind:
		return metav1.ListOptions{}, false
	}
	var selector metav1.LabelSelector
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw, &selector)
	return metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&selector)}, err == nil
}

// owns goes by owner references, as anybody's pod may have a workload's labels. A Deployment names each of its
// ReplicaSets after itself and the template's hash, and shortens its own name to fit.
func owns(live *unstructured.Unstructured, pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || live.GetKind() != "Deployment" {
		return pod.UID == live.GetUID() || owner != nil && owner.UID == live.GetUID()
	}
	stem, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	shortened := len(owner.Name) == validation.DNS1123SubdomainMaxLength && strings.HasPrefix(live.GetName(), stem)
	return owner.Kind == "ReplicaSet" && hashed && (stem == live.GetName() || shortened)
}

// Containers returns the status of each, with the init containers first.
func Containers(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// IsSidecar reports whether a container is an init container that runs beside the others, until they have ended.
func IsSidecar(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == name && c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
	})
}

// Condition returns one of a pod's, which has no status if the pod lacks it.
func Condition(pod *corev1.Pod, name corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == name {
			return c
		}
	}
	return corev1.PodCondition{}
}

// Is reports whether a condition is true.
func Is(pod *corev1.Pod, name corev1.PodConditionType) bool {
	return Condition(pod, name).Status == corev1.ConditionTrue
}

// Template is equal for those pods of a workload that were made from the same template.
func Template(pod *corev1.Pod) string {
	return pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] + pod.Labels[appsv1.ControllerRevisionHashLabelKey]
}
