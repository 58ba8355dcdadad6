package ready

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestASoakTellsLostHealthFromNewPods(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	// pod is that old, and has had its readiness for the last part of that.
	pod := func(age, since time.Duration, ready corev1.ConditionStatus, restarts int32) []corev1.Pod {
		return []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{UID: "uid", CreationTimestamp: metav1.NewTime(now.Add(-age))}, Status: corev1.PodStatus{
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.NewTime(now.Add(-since))}},
			ContainerStatuses: []corev1.ContainerStatus{{RestartCount: restarts}},
		}}}
	}
	const yes, no = corev1.ConditionTrue, corev1.ConditionFalse
	for name, c := range map[string]struct {
		state  State
		pods   []corev1.Pod
		before map[string]int32
		want   protocol.Verdict
	}{
		"ready":                        {State{Done: true}, pod(time.Hour, time.Hour, yes, 0), map[string]int32{}, protocol.VerdictPass},
		"restarts before the soak":     {State{Done: true}, pod(time.Hour, time.Minute, yes, 2), nil, protocol.VerdictPass},
		"no restart since":             {State{Done: true}, pod(time.Hour, time.Minute, yes, 2), map[string]int32{"uid": 2}, protocol.VerdictPass},
		"a restart between two looks":  {State{Done: true}, pod(time.Hour, time.Second, yes, 3), map[string]int32{"uid": 2}, protocol.VerdictFail},
		"lost readiness":               {State{}, pod(time.Minute, time.Second, no, 0), map[string]int32{}, protocol.VerdictFail},
		"an autoscaler's new pod":      {State{}, pod(time.Minute, time.Minute, no, 0), map[string]int32{}, protocol.VerdictStarting},
		"one that never gets ready":    {State{}, pod(time.Hour, time.Hour, no, 0), map[string]int32{}, protocol.VerdictFail},
		"no pod is at fault, as yet":   {State{}, pod(time.Hour, time.Hour, yes, 0), map[string]int32{}, protocol.VerdictUnknown},
		"an object with no pods fails": {State{}, nil, map[string]int32{}, protocol.VerdictFail},
	} {
		sample, _ := Watch{Patience: 5 * time.Minute, Restarts: c.before}.judge(c.state, &unstructured.Unstructured{}, c.pods, now)
		require.Equal(t, c.want, sample.Verdict, name)
	}
}
