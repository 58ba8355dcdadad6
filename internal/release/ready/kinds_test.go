package ready

import (
	"testing"

	"github.com/stretchr/testify/require"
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
