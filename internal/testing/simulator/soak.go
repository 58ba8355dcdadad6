package simulator

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/health"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// A scene is what a soak's check and pods do. It is asked for each round, from 0, and changes what the round finds.
type scene func(round int, check *protocol.Verdict, o *health.Object)

// scenes has, for each verdict, what is to come to it.
var scenes = map[protocol.Verdict][]scene{
	protocol.VerdictPass: {
		func(int, *protocol.Verdict, *health.Object) {},
		// A node is lost, and later back from a reboot.
		func(round int, _ *protocol.Verdict, o *health.Object) {
			if pod := &o.Pods[0]; round == 1 {
				o.State.Done, pod.Status.Conditions[0].Status = false, corev1.ConditionFalse
			} else if round > 1 {
				restart(pod, "Unknown")
			}
		},
		// An autoscaler's pod starts.
		func(round int, _ *protocol.Verdict, o *health.Object) {
			if round == 1 {
				o.State.Done, o.Pods = false, append(o.Pods, podOf("new", corev1.ConditionFalse))
			}
		},
		// A dependent has been crashing since before the change.
		func(round int, _ *protocol.Verdict, o *health.Object) {
			o.Dependent, o.Pods[0].Status.ContainerStatuses[0].RestartCount = true, int32(round)
			if round == 0 {
				o.Ailing = []types.UID{o.Pods[0].UID}
			}
		},
	},
	protocol.VerdictFail: {
		func(_ int, check *protocol.Verdict, _ *health.Object) { *check = protocol.VerdictFail },
		// A pod is unready between two looks.
		func(round int, _ *protocol.Verdict, o *health.Object) {
			o.Pods[0].Status.Conditions[1].LastTransitionTime = metav1.NewTime(at(20 * min(round, 1)))
		},
		// A dependent starts to crash.
		func(round int, _ *protocol.Verdict, o *health.Object) {
			if o.Dependent = true; round > 0 {
				restart(&o.Pods[0], "Error")
			}
		},
	},
	protocol.VerdictUnknown: {
		func(_ int, check *protocol.Verdict, _ *health.Object) { *check = protocol.VerdictUnknown },
		func(round int, check *protocol.Verdict, _ *health.Object) {
			*check = []protocol.Verdict{protocol.VerdictPass, protocol.VerdictUnknown}[round%2]
		},
		// All nodes are lost.
		func(_ int, _ *protocol.Verdict, o *health.Object) {
			o.State.Done = false
			for i := range o.Pods {
				o.Pods[i].Status.Conditions[0].Status = corev1.ConditionFalse
			}
		},
	},
}

func podOf(uid types.UID, ready corev1.ConditionStatus) corev1.Pod {
	since := metav1.NewTime(at(0))
	return corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid, CreationTimestamp: since}, Status: corev1.PodStatus{
		ContainerStatuses: make([]corev1.ContainerStatus, 1),
		Conditions: []corev1.PodCondition{
			{Type: corev1.PodReady, Status: ready, LastTransitionTime: since},
			{Type: corev1.ContainersReady, Status: ready, LastTransitionTime: since},
		},
	}}
}

func restart(pod *corev1.Pod, reason string) {
	container := &pod.Status.ContainerStatuses[0]
	container.RestartCount, container.LastTerminationState.Terminated = 1, &corev1.ContainerStateTerminated{Reason: reason}
	pod.Status.Conditions[1].LastTransitionTime = metav1.NewTime(at(100))
}

// sample plays one of a verdict's scenes through the soak's own rules, which must come to that verdict.
func (w *world) sample(in protocol.SoakInput, want protocol.Verdict) protocol.SoakState {
	const every, mostRounds = api.Duration(time.Second), 20
	in.Trial.For, in.Trial.Checks = 3*every, []protocol.Pace{{Check: "errors", Every: every}}
	state, chosen := protocol.SoakState{}, w.Luck%uint64(len(scenes[want]))
	rounds := model.NewRounds(in.Trial, &state)
	for i := 0; state.Verdict == ""; i++ {
		w.require(i < mostRounds, "scene %d of a soak that is to %s has no end", chosen, want)
		check, object := protocol.VerdictPass, health.Object{State: ready.State{Done: true}, Workload: true}
		object.Pods = []corev1.Pod{podOf("one", corev1.ConditionTrue), podOf("two", corev1.ConditionTrue)}
		scenes[want][chosen](i, &check, &object)
		look := health.Look{Before: state.Seen, Next: &protocol.Sight{Pods: map[string]protocol.PodSight{}}, Patience: time.Hour, Now: at(0)}
		found, round := look.Judge(object), rounds.Next()
		taken := protocol.Samples{Seen: look.Next, Samples: []protocol.Sample{{Verdict: found.Verdict, Text: found.Text.String()}}}
		for _, name := range round.Checks {
			taken.Samples = append(taken.Samples, protocol.Sample{Check: name, Verdict: check, Text: "result 0.5"})
		}
		rounds.Take(round, time.Duration(round.Pause), taken)
	}
	w.require(state.Verdict == want, "scene %d of a soak comes to %s, and not to %s", chosen, state.Verdict, want)
	in.State.Verdict, in.State.Cause = state.Verdict, state.Cause
	return in.State
}
