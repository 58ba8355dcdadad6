package workflows

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// waves reads waves such as "a b", of two clusters, and "? c", which needs approval.
func waves(lines ...string) (in protocol.RolloutInput) {
	in.Version = protocol.Version
	for i, line := range lines {
		names, gated := strings.CutPrefix(line, "?")
		wave := protocol.Wave{Number: i + 1, NeedsApproval: gated}
		for name := range strings.FieldsSeq(names) {
			wave.Stacks = append(wave.Stacks, protocol.StackInput{Cluster: protocol.Cluster{Name: name}})
		}
		in.Waves = append(in.Waves, wave)
	}
	return in
}

func findWorker(protocol.None) (protocol.Worker, error) {
	return protocol.Worker{Version: protocol.Version}, nil
}

// fakeStacks has Stacks take an hour unless they are cancelled. Its result fills with how each has started.
func (s *script) fakeStacks(ends map[string]api.Phase) map[string]string {
	begin, started := s.Now(), map[string]string{}
	declare(s, protocol.FindWorker, findWorker)
	s.RegisterWorkflowWithOptions(func(ctx workflow.Context, in protocol.StackInput) (protocol.Result, error) {
		started[in.Cluster.Name] = " from " + workflow.Now(ctx).Sub(begin).Round(time.Hour).String()
		for i, order := range in.Forgone {
			started[in.Cluster.Name] += map[int]string{0: " with"}[i] + " " + order.Release + ":" + string(order.Phase)
		}
		result := protocol.Result{Phase: cmp.Or(ends[in.Cluster.Name], api.PhaseDeployed)}
		if cancelledWithin(ctx, time.Hour) {
			result.Phase = api.PhaseCancelled
		}
		return result, closeAs(result.Phase, "", result)
	}, workflow.RegisterOptions{Name: protocol.StackWorkflow, DisableAlreadyRegisteredCheck: true})
	return started
}

// rollout runs a Rollout, and returns each cluster's phase and its start.
func (s *script) rollout(t *testing.T, in protocol.RolloutInput, ends map[string]api.Phase) (api.Phase, []string) {
	t.Helper()
	started := s.fakeStacks(ends)
	s.ExecuteWorkflow(protocol.RolloutWorkflow, in)
	var result protocol.Result
	err := s.GetWorkflowResult(&result)
	require.True(t, outcome.Of(err, &result), err)
	for i, line := range result.Releases {
		phase, _, _ := strings.Cut(line, ":")
		result.Releases[i] = phase + started[strings.Fields(phase)[0]]
	}
	return result.Phase, result.Releases
}

func TestARolloutGoesOnWaveByWaveAsFarAsItsClustersAndItsOrdersLetIt(t *testing.T) {
	type order struct {
		after         time.Duration
		name, payload string
	}
	const approve, cancel = api.SignalApprove, api.SignalCancel
	unreachable := waves("a b", "c")
	unreachable.Waves[0].Unreachable = map[string]string{"a": "no worker"}
	for name, c := range map[string]struct {
		in     protocol.RolloutInput
		ends   map[string]api.Phase
		orders []order
		phase  api.Phase
		want   string
	}{
		"all goes well": {in: waves("a b", "c"), phase: api.PhaseDeployed, want: "a deployed from 0s, b deployed from 0s, c deployed from 1h0m0s"},
		"a cluster fails": {
			in: waves("a b", "c"), ends: map[string]api.Phase{"a": api.PhaseFailed},
			phase: api.PhaseFailed, want: "a failed from 0s, b deployed from 0s, c blocked",
		},
		"a cluster is out of reach": {in: unreachable, phase: api.PhaseInterrupted, want: "a interrupted, b deployed from 0s, c blocked"},
		"nobody approves":           {in: waves("a", "? b"), phase: api.PhaseCancelled, want: "a deployed from 0s, b cancelled"},
		"an approval comes": {
			in: waves("a", "? b"), orders: []order{{3 * time.Hour, approve, ""}},
			phase: api.PhaseDeployed, want: "a deployed from 0s, b deployed from 3h0m0s",
		},
		"an early approval must name its wave": {
			in: waves("a", "? b", "? c"), orders: []order{{time.Minute, approve, `{"wave": 2}`}, {2 * time.Minute, approve, ""}},
			phase: api.PhaseCancelled, want: "a deployed from 0s, b deployed from 1h0m0s, c cancelled",
		},
		"a cancel stops all": {
			in: waves("a b", "c"), orders: []order{{time.Minute, cancel, ""}},
			phase: api.PhaseCancelled, want: "a cancelled from 0s, b cancelled from 0s, c cancelled",
		},
		"a cancel ends the wait for approval": {in: waves("? a"), orders: []order{{time.Minute, cancel, ""}}, phase: api.PhaseCancelled, want: "a cancelled"},
		"a cancel names a cluster": {
			in: waves("a b"), orders: []order{{time.Minute, cancel, `{"cluster": "b"}`}},
			phase: api.PhaseCancelled, want: "a deployed from 0s, b cancelled from 0s",
		},
		"a wave whose clusters are all cancelled needs no approval": {
			in: waves("? a"), orders: []order{{time.Minute, cancel, `{"cluster": "a"}`}}, phase: api.PhaseCancelled, want: "a cancelled",
		},
		"a mistaken cancel stops nothing": {
			in: waves("a"), orders: []order{{time.Minute, cancel, `{"cluster": "z"}`}, {time.Minute, cancel, `{"clutser": "z"}`}},
			phase: api.PhaseDeployed, want: "a deployed from 0s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript()
			for _, o := range c.orders {
				s.signalAfter(o.after, o.name, o.payload)
			}
			phase, clusters := s.rollout(t, c.in, c.ends)
			require.Equal(t, c.want, strings.Join(clusters, ", "))
			require.Equal(t, c.phase, phase)
		})
	}
}

// cancelledWithin has a made-up Stack take its time, unless its rollout cancels it.
func cancelledWithin(ctx workflow.Context, takes time.Duration) (cancelled bool) {
	onInternal(ctx, protocol.OrderSignal, func(relay protocol.Entered) { cancelled = cancelled || relay.Name == api.SignalCancel })
	awaitFor(ctx, takes, func() bool { return cancelled })
	return cancelled
}
