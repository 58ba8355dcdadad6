package ready

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Watch judges objects that are to stay healthy.
type Watch struct {
	Cluster *kube.Cluster
	Rules   []api.Health
	// Patience is how long a new pod may take to get ready, as when an autoscaler has added it.
	Patience time.Duration
	// Restarts has those that the last look has found, by pod. It is nil for the first.
	Restarts map[string]int32
}

// Worse returns the sample that says more against its subject.
func Worse(a, b protocol.Sample) protocol.Sample {
	order := []protocol.Verdict{protocol.VerdictPass, protocol.VerdictStarting, protocol.VerdictUnknown, protocol.VerdictFail}
	if slices.Index(order, b.Verdict) > slices.Index(order, a.Verdict) {
		return b
	}
	return a
}

// Look returns the worst that it finds, and the restarts for the next look.
func (w Watch) Look(ctx context.Context, objects []kube.Object) (protocol.Sample, map[string]int32, error) {
	const waitForJobs = false // One may have come and gone.
	awaited, judge, err := Readiness(objects, w.Rules, waitForJobs)
	if err != nil {
		return protocol.Sample{}, nil, err
	}
	live, err := w.Cluster.GetAll(ctx, awaited)
	if err != nil {
		return protocol.Sample{}, nil, err
	}
	worst, restarts := protocol.Sample{Verdict: protocol.VerdictPass}, map[string]int32{}
	for i, object := range awaited {
		var pods []corev1.Pod
		state := judge(i, live[i])
		if live[i] != nil {
			if pods, err = Pods(ctx, w.Cluster, live[i]); err != nil {
				return worst, nil, err
			}
		}
		if !state.Done && !state.Failed && state.Excuse != NoExcuse {
			if state.Done, err = state.Excuse.holds(ctx, w.Cluster, live[i]); err != nil {
				return worst, nil, err
			}
		}
		sample, counted := w.judge(state, live[i], pods, time.Now())
		if maps.Copy(restarts, counted); sample.Text != "" {
			sample.Text = object.String() + " " + sample.Text
		}
		worst = Worse(worst, sample)
	}
	return worst, restarts, nil
}

func (w Watch) judge(state State, live *unstructured.Unstructured, pods []corev1.Pod, now time.Time) (protocol.Sample, map[string]int32) {
	sample, restarts, unready := protocol.Sample{Verdict: protocol.VerdictPass}, map[string]int32{}, 0
	note := func(verdict protocol.Verdict, format string, args ...any) {
		sample = Worse(sample, protocol.Sample{Verdict: verdict, Text: fmt.Sprintf(format, args...)})
	}
	for _, pod := range pods {
		key, count := fmt.Sprintf("%.8s", pod.UID), int32(0)
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			count += c.RestartCount
		}
		if count > 0 {
			restarts[key] = count
		}
		switch gone := pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; {
		case w.Restarts != nil && count > w.Restarts[key]:
			note(protocol.VerdictFail, "has a container that has restarted, in pod %s", pod.Name)
		case state.Done, gone, podHas(pod, corev1.PodReady, corev1.ConditionTrue):
		case neverReady(pod) && count == 0 && now.Sub(pod.CreationTimestamp.Time) < w.Patience:
			unready++
			note(protocol.VerdictStarting, "waits for the new pod %s", pod.Name)
		default:
			unready++
			note(protocol.VerdictFail, "is no longer ready: pod %s: %s", pod.Name, cmp.Or(troubleOf(&pod).text, "not ready"))
		}
	}
	switch hasPods := live != nil && (len(pods) > 0 || kube.Child(live.Object, "spec", "template") != nil && live.GroupVersionKind().Group == "apps"); {
	case state.Done, unready > 0 && !state.Failed:
	case hasPods && !state.Failed:
		note(protocol.VerdictUnknown, "is not ready, though none of its pods is at fault: %s", state.Detail)
	default:
		note(protocol.VerdictFail, "is no longer ready: %s", state.Detail)
	}
	return sample, restarts
}

// startUp is how long after its start a pod may first be reported as not ready.
const startUp = 2 * time.Second

// neverReady tells a pod that is still starting from one that has lost its readiness: only that changes the time of its condition.
func neverReady(pod corev1.Pod) bool {
	since := pod.CreationTimestamp.Time
	if pod.Status.StartTime != nil {
		since = pod.Status.StartTime.Time
	}
	return !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.LastTransitionTime.Sub(since) > startUp
	})
}
