package workflows

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func clustersCalled(prefix string, count int) (names string) {
	for i := range count {
		names += fmt.Sprint(prefix, i, " ")
	}
	return names
}

func TestAFleetStartsAHundredClustersAtATime(t *testing.T) {
	const rampTime = 20 * time.Second
	s, begin := newScript(), time.Time{}
	started := map[time.Duration]int{}
	s.SetOnChildWorkflowStartedListener(func(*workflow.Info, workflow.Context, converter.EncodedValues) {
		if begin.IsZero() {
			begin = s.Now()
		}
		started[s.Now().Sub(begin).Round(rampTime)]++
	})
	phase, lines := s.rollout(t, waves(clustersCalled("a", 250)), map[string]api.Phase{"a249": api.PhaseFailed})
	require.Equal(t, map[time.Duration]int{0: 100, rampTime: 100, 2 * rampTime: 50}, started)
	require.Equal(t, api.PhaseFailed, phase)
	require.Len(t, lines, model.MaxRows)
	require.Contains(t, lines, "a249 failed from 0s")
}

func TestAFleetContinuesAsNewWithItsOpenStacksAndAllThatItWasOrdered(t *testing.T) {
	in := waves(clustersCalled("a", 150), "? b c late", "? d")
	in.Waves[1].Stacks[0].Nodes = []protocol.Node{{ID: "n/db"}, {ID: "n/app", Needs: []int{0}}}
	in.Waves[1].Unreachable, in.Waves[1].Late = map[string]string{"late": "no answer yet"}, []string{"late"}
	first := newScript()
	first.signalAfter(time.Second, api.SignalApprove, `{"wave": 2}`)
	first.signalAfter(2*time.Second, api.SignalRemediate, `{"release": "db", "action": "skip"}`)
	first.signalAfter(3*time.Second, string(protocol.HandOverSignal), `{"cluster": "late", "bundle": "sealed"}`)
	first.RegisterDelayedCallback(func() { first.SetCurrentHistoryLength(historyLength + 1) }, 4*time.Second)
	first.signalAfter(5*time.Second, api.SignalCancel, `{"cluster": "c"}`)
	first.fakeStacks(nil)
	first.ExecuteWorkflow(protocol.RolloutWorkflow, in)

	input := nextInput(t, first.GetWorkflowError())
	carried, err := packing.Unpack[protocol.RolloutInput](input)
	require.NoError(t, err)
	require.Equal(t, "sealed", carried.Waves[1].Stacks[2].Bundle)

	second, rejoined := newScript(), make(chan string, 150)
	declare(second, protocol.AwaitStack, func(id string) (protocol.Result, error) {
		rejoined <- id
		return protocol.Result{Phase: api.PhaseDeployed}, nil
	})
	started := second.fakeStacks(nil)
	second.ExecuteWorkflow(protocol.RolloutWorkflow, input)
	require.Len(t, rejoined, 100)
	require.Len(t, started, 50+2)
	require.NotContains(t, started, "a99")
	require.True(t, strings.HasSuffix(started["b"], " with n/db:skipped"), started["b"])
	require.Contains(t, started, "late")
	require.Error(t, second.GetWorkflowError(), "a cluster was cancelled, which stops the next wave")
}

func TestALateClusterWaitsForItsBundleButNotForEver(t *testing.T) {
	for payload, want := range map[string]string{
		`{"cluster": "a", "bundle": "sealed"}`: "a deployed from 0s, b deployed from 0s",
		`{"cluster": "a", "gaveUp": "down"}`:   "a interrupted, b deployed from 0s",
		`{"cluster": "b", "gaveUp": "down"}`:   "a interrupted, b deployed from 0s",
	} {
		s, in := newScript(), waves("a b")
		in.Waves[0].Unreachable, in.Waves[0].Late = map[string]string{"a": "no answer yet"}, []string{"a"}
		s.signalAfter(time.Minute, string(protocol.HandOverSignal), payload)
		_, clusters := s.rollout(t, in, nil)
		require.Equal(t, want, strings.Join(clusters, ", "), payload)
	}
}
