package ready

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/kube"
)

// Explain looks for the cause behind an object's state: what its pods are
// stuck on, the latest warning, and if asked the last lines that a pod logged.
// It does its best, and is silent about what it cannot read.
func Explain(ctx context.Context, cluster *kube.Cluster, live *unstructured.Unstructured, withLogs bool) string {
	if live == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if refused := conditionOf(live, "ReplicaFailure"); refused.is("True") {
		return refused.cause()
	}
	pods, _ := Pods(ctx, cluster, live)
	pod, trouble := worst(pods)
	if pod == nil {
		return warning(ctx, cluster, live.GetNamespace(), live.GetUID())
	}
	cause := "pod " + pod.Name + ": " + trouble.text
	if event := warning(ctx, cluster, pod.Namespace, pod.UID); event != "" {
		cause += "; " + event
	}
	if withLogs && trouble.container != "" {
		cause += logs(ctx, cluster, pod, trouble)
	}
	return cause
}

// Pods returns the pods of a workload, or the pod itself.
func Pods(ctx context.Context, cluster *kube.Cluster, live *unstructured.Unstructured) ([]corev1.Pod, error) {
	kind := live.GroupVersionKind().GroupKind()
	if kind == kube.PodKind {
		pods := make([]corev1.Pod, 1)
		return pods, runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &pods[0])
	}
	raw, found, _ := unstructured.NestedMap(live.Object, "spec", "selector")
	if kind == (schema.GroupKind{Kind: "ReplicationController"}) {
		raw = map[string]any{"matchLabels": raw}
	} else if !found || kind.Group != "apps" && kind != kube.JobKind {
		return nil, nil
	}
	var selector metav1.LabelSelector
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw, &selector); err != nil {
		return nil, err
	}
	list, err := cluster.Typed.CoreV1().Pods(live.GetNamespace()).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&selector)})
	if err != nil {
		return nil, fmt.Errorf("list the pods of %s/%s: %w", live.GetKind(), live.GetName(), err)
	}
	return list.Items, nil
}

// trouble is what is wrong with a pod. A higher rank explains more.
type trouble struct {
	rank int
	text string
	// container has logs worth reading, those of its previous run if it crashed.
	container string
	crashed   bool
}

func worst(pods []corev1.Pod) (worstPod *corev1.Pod, worstTrouble trouble) {
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for i := range pods {
		if t := troubleOf(&pods[i]); t.rank > worstTrouble.rank && pods[i].DeletionTimestamp == nil {
			worstPod, worstTrouble = &pods[i], t
		}
	}
	return worstPod, worstTrouble
}

func troubleOf(pod *corev1.Pod) (found trouble) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return trouble{rank: 3, text: c.Reason + ": " + c.Message}
		}
	}
	if pod.Status.Phase == corev1.PodPending {
		found = trouble{rank: 1, text: "Pending"}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if t := containerTrouble(c); t.rank > found.rank {
			found = t
			found.text = "container " + c.Name + ": " + strings.TrimSuffix(t.text, ": ")
		}
	}
	return found
}

func containerTrouble(c corev1.ContainerStatus) trouble {
	waiting, ended := c.State.Waiting, c.State.Terminated
	switch {
	case waiting != nil && (waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing"):
		return trouble{rank: 1, text: waiting.Reason}
	case waiting != nil && c.RestartCount > 0:
		return trouble{4, waiting.Reason + ": " + waiting.Message, c.Name, true}
	case waiting != nil:
		return trouble{rank: 4, text: waiting.Reason + ": " + waiting.Message}
	case ended != nil && ended.ExitCode != 0:
		return trouble{rank: 4, text: fmt.Sprintf("exited with code %d (%s)", ended.ExitCode, ended.Reason), container: c.Name}
	case ended == nil && !c.Ready:
		return trouble{rank: 2, text: "running, not ready", container: c.Name}
	}
	return trouble{}
}

func warning(ctx context.Context, cluster *kube.Cluster, namespace string, uid types.UID) string {
	if namespace == "" {
		return ""
	}
	events, err := cluster.Typed.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(uid)})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	// The longest message tends to hold the cause; the others only say "back-off".
	event := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return len(a.Message) - len(b.Message) })
	return fmt.Sprintf("warning %s: %s", event.Reason, event.Message)
}
