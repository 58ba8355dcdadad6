package ready

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/pods"
)

// Excuse is a reason for which an object that is not done may pass all the same,
// once nothing else is waited for and it has had a moment to get done.
type Excuse int

// The excuses.
const (
	NoExcuse Excuse = iota
	// Bearable always holds, with a warning.
	Bearable
	// NoController always holds, without one: the object's kind may have no controller that reports.
	NoController
	// NoRoom holds, with a warning, if the cluster is why the workload's other pods do not run.
	NoRoom
	// NoConsumer holds if the claim's class binds only for a pod.
	NoConsumer
)

const (
	// excuseAfter is the moment that an object has to get done.
	excuseAfter = 3 * time.Second
	// overQuota is in the apiserver's refusal of a pod, which controllers pass on as text.
	overQuota = "exceeded quota"
)

// Holds looks up whether the excuse holds. What may not be read excuses nothing.
func (e Excuse) Holds(ctx context.Context, cluster *kube.Cluster, live *unstructured.Unstructured) (holds bool, err error) {
	switch e {
	case NoRoom:
		holds, err = lacksRoom(ctx, cluster, live)
	case NoConsumer:
		holds, err = waitsForConsumer(ctx, cluster, live)
	default:
		holds = e != NoExcuse
	}
	if err != nil && !fault.Classify(err).OfTheRoad() {
		return false, nil
	}
	return holds, err
}

func lacksRoom(ctx context.Context, cluster *kube.Cluster, live *unstructured.Unstructured) (bool, error) {
	all, err := pods.Of(ctx, cluster, live)
	switch {
	case err != nil, slices.ContainsFunc(all, func(pod corev1.Pod) bool { return !pods.Blameless(&pod, time.Now()) }):
		return false, err
	case slices.ContainsFunc(all, func(pod corev1.Pod) bool { return !pods.Is(&pod, corev1.PodReady) }):
		return true, nil
	case live.GetKind() != "DaemonSet":
		failure := conditionOf(live, "ReplicaFailure")
		return failure.is("True") && strings.Contains(failure.cause().String(), overQuota), nil
	}
	// A DaemonSet has no condition for it.
	events, err := cluster.Typed.CoreV1().Events(live.GetNamespace()).List(ctx, metav1.ListOptions{
		FieldSelector: fmt.Sprintf("reason=FailedCreate,involvedObject.uid=%s", live.GetUID()),
	})
	return err == nil && slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return strings.Contains(event.Message, overQuota) }), err
}

// waitsForConsumer reads the claim's class. A user of one namespace may not, but can read the event that says the same.
func waitsForConsumer(ctx context.Context, cluster *kube.Cluster, claim *unstructured.Unstructured) (bool, error) {
	name := text(claim, "spec", "storageClassName")
	if name == "" {
		return false, nil
	}
	class, err := cluster.Typed.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer, nil
	}
	if fault.Absent(err) || fault.Classify(err).OfTheRoad() {
		return false, err
	}
	events, err := cluster.Typed.CoreV1().Events(claim.GetNamespace()).List(ctx, metav1.ListOptions{
		FieldSelector: fmt.Sprintf("reason=WaitForFirstConsumer,involvedObject.uid=%s", claim.GetUID()),
	})
	return err == nil && len(events.Items) > 0, err
}
