package ready

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
)

func object(t *testing.T, fields string) kube.Object {
	t.Helper()
	parsed, err := kube.Parse("---\n{" + fields + "}")
	require.NoError(t, err)
	return kube.Object{Unstructured: parsed[0], HasStatus: true}
}

const (
	aJob    = "apiVersion: batch/v1, kind: Job, metadata: {name: a}"
	aWidget = "apiVersion: example.com/v1, kind: Widget, metadata: {name: a, generation: 2}"
)

func TestOnlyWhatCanBecomeReadyAndIsNotIgnoredIsAwaited(t *testing.T) {
	objects := []kube.Object{object(t, "apiVersion: v1, kind: ConfigMap, metadata: {name: a}"), object(t, aJob), object(t, aWidget)}
	awaited, _, err := Readiness(objects, nil, true)
	require.NoError(t, err)
	require.Equal(t, objects[1:], awaited)
	awaited, _, err = Readiness(objects, []api.Health{{Target: api.Target{Kind: "Job|Widget"}, Ignore: true}}, true)
	require.NoError(t, err)
	require.Empty(t, awaited)
}

func TestAJobThatIsGoneKeepsTheOutcomeThatWasSeenAndFailsWithoutOne(t *testing.T) {
	for status, want := range map[string]bool{"{active: 1}": false, "{conditions: [{type: Failed, status: 'True'}]}": false, "{conditions: [{type: Complete, status: 'True'}]}": true} {
		_, judge, err := Readiness([]kube.Object{object(t, aJob)}, nil, true)
		require.NoError(t, err)
		judge(0, object(t, aJob+", status: "+status).Unstructured)
		gone := judge(0, nil)
		require.Equal(t, [2]bool{want, !want}, [2]bool{gone.Done, gone.Failed}, status)
	}
}

func TestAHealthRuleJudgesOnlyAStatusOfThisGeneration(t *testing.T) {
	rules := []api.Health{{Target: api.Target{Kind: "Widget"}, Ready: "status.state == 'up'", Failed: "status.state == 'broken'"}}
	_, judge, err := Readiness([]kube.Object{object(t, aWidget)}, rules, false)
	require.NoError(t, err)
	for status, want := range map[string][2]bool{
		"{observedGeneration: 2, state: up}":     {true, false},
		"{observedGeneration: 2, state: broken}": {false, true},
		"{observedGeneration: 2}":                {},
		"{observedGeneration: 1, state: up}":     {},
		"{observedGeneration: 1, state: broken}": {},
	} {
		state := judge(0, object(t, aWidget+", status: "+status).Unstructured)
		require.Equal(t, want, [2]bool{state.Done, state.Failed}, status)
	}
}
