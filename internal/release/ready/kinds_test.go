package ready

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// e2e/objects has the built-in kinds against their real controllers. Here are the states that those pass too quickly, or never reach.

func stateOf(t *testing.T, kind, rest string, hasStatus bool) string {
	t.Helper()
	o := object(t, kind+", metadata: {name: a, generation: 2}, "+rest)
	o.HasStatus = hasStatus
	switch state := Current(o, o.Unstructured); {
	case state.Done:
		return "ready"
	case state.Failed:
		return "failed"
	case state.Excuse != NoExcuse:
		return "excusable"
	}
	return "waiting"
}

func TestAWorkloadIsNotReadyInMidRollout(t *testing.T) {
	const deployment, set, daemons = "apiVersion: apps/v1, kind: Deployment", "apiVersion: apps/v1, kind: StatefulSet", "apiVersion: apps/v1, kind: DaemonSet"
	const four = "spec: {replicas: 4, strategy: {rollingUpdate: {maxUnavailable: 25%}}}, status: "
	const three = "spec: {updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}}, status: {observedGeneration: 2, desiredNumberScheduled: 3, currentNumberScheduled: 3, "
	for _, c := range [][3]string{
		{"ready", deployment, four + "{observedGeneration: 2, replicas: 4, updatedReplicas: 4, availableReplicas: 4}"},
		{"waiting", deployment, four + "{observedGeneration: 1, replicas: 4, updatedReplicas: 4, availableReplicas: 4}"},
		{"waiting", deployment, four + "{observedGeneration: 2, replicas: 5, updatedReplicas: 4, availableReplicas: 4}"},
		{"waiting", deployment, four + "{observedGeneration: 2, replicas: 4, updatedReplicas: 3, availableReplicas: 4}"},
		{"excusable", deployment, four + "{observedGeneration: 2, replicas: 4, updatedReplicas: 4, availableReplicas: 3}"},
		{"waiting", deployment, four + "{observedGeneration: 2, replicas: 4, updatedReplicas: 4, availableReplicas: 2}"},
		{"waiting", deployment, four + "{observedGeneration: 2, replicas: 4, updatedReplicas: 3, availableReplicas: 4, conditions: [{type: ReplicaFailure, status: 'True'}]}"},
		{"waiting", deployment, "spec: {replicas: 0}, status: {}"},
		{"ready", set, "spec: {replicas: 2}, status: {observedGeneration: 2, replicas: 2, updatedReplicas: 2, readyReplicas: 2}"},
		{"waiting", set, "spec: {replicas: 2}, status: {observedGeneration: 2, replicas: 3, updatedReplicas: 3, readyReplicas: 3}"},
		{"waiting", set, "spec: {replicas: 2, updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2, replicas: 2, readyReplicas: 1}"},
		{"excusable", daemons, three + "updatedNumberScheduled: 3, numberAvailable: 2}"},
		{"waiting", daemons, three + "updatedNumberScheduled: 1, numberAvailable: 2}"},
		{"failed", "apiVersion: v1, kind: Pod", "status: {phase: Failed}"},
		{"ready", "apiVersion: v1, kind: Pod", "status: {phase: Succeeded}"},
		{"waiting", "apiVersion: v1, kind: PersistentVolumeClaim", "status: {phase: Lost}"},
		{"waiting", "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition", "status: {conditions: [{type: NamesAccepted, status: 'True'}]}"},
	} {
		require.Equal(t, c[0], stateOf(t, c[1], c[2], true), "%s, %s", c[1], c[2])
	}
}

func TestACustomResourcesStatusIsReadInWhateverFormItHas(t *testing.T) {
	const kind = "apiVersion: example.com/v1, kind: Widget"
	for status, want := range map[string]string{
		"{observedGeneration: 2}":                        "ready",
		"{observedGeneration: '2'}":                      "ready",
		"{observedGeneration: '1'}":                      "waiting",
		"{observedGeneration: 7f9c6b}":                   "ready",
		"{conditions: {Ready: true}}":                    "ready",
		"{conditions: [text, null]}":                     "ready",
		"running":                                        "ready",
		"{conditions: [{type: Ready, status: true}]}":    "ready",
		"{conditions: [{type: Ready, status: false}]}":   "waiting",
		"{conditions: [{type: Ready, status: Unknown}]}": "waiting",
		"{conditions: [{type: Stalled, status: 'True'}, {type: Ready, status: 'True'}]}": "waiting",
		"{conditions: [{type: Ready, status: 'False'}, {type: Ready, status: 'True'}]}":  "ready",
		"{conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}":           "excusable",
		"{conditions: [{type: Degraded, status: 'True'}]}":                               "excusable",
		"{conditions: [{type: Degraded, status: 'False'}]}":                              "ready",
		"{phase: Failed}": "excusable",
		"{conditions: [{type: Programmed, status: 'False'}]}":                               "excusable",
		"{conditions: [{type: Available, status: 'False'}, {type: Ready, status: 'True'}]}": "ready",
	} {
		require.Equal(t, want, stateOf(t, kind, "status: "+status, true), status)
	}
	require.Equal(t, "excusable", stateOf(t, kind, "spec: {suspend: true}, status: {observedGeneration: -1}", true))
	require.Equal(t, "ready", stateOf(t, kind, "status: {observedGeneration: 1}", false), "writing the status has made generation 2")
}

func TestOnlyTheClusterExcusesAPod(t *testing.T) {
	now := time.Now()
	pod := func(age time.Duration, containers int, name corev1.PodConditionType, status corev1.ConditionStatus) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-age))},
			Status:     corev1.PodStatus{ContainerStatuses: make([]corev1.ContainerStatus, containers), Conditions: []corev1.PodCondition{{Type: name, Status: status}}},
		}
	}
	lost := pod(time.Hour, 1, corev1.ContainersReady, corev1.ConditionTrue)
	gated := *lost.DeepCopy()
	gated.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/healthy"}}
	require.True(t, blameless(pod(0, 0, corev1.PodScheduled, corev1.ConditionFalse), now), "unschedulable")
	require.True(t, blameless(pod(time.Minute, 0, corev1.PodScheduled, corev1.ConditionTrue), now), "its node never took it")
	require.True(t, blameless(lost, now), "its node was lost")
	require.False(t, blameless(pod(time.Second, 0, corev1.PodScheduled, corev1.ConditionTrue), now), "just scheduled")
	require.False(t, blameless(pod(time.Hour, 1, corev1.ContainersReady, corev1.ConditionFalse), now), "fails its probe")
	require.False(t, blameless(gated, now), "fails its gate")
}
