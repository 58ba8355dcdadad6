package workflows

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// fate is what a made-up release does once it is started.
type fate struct {
	takes time.Duration
	phase api.Phase
}

// stack runs a Stack whose children meet their fates, and returns when each started.
func (s *script) stack(t rapid.TB, in protocol.StackInput, fates map[string]fate) (protocol.Result, map[string]time.Duration, error) {
	started := s.fakeReleases(t, fates)
	in.Version, in.Operation, in.Policies = protocol.Version, api.OperationDeploy, []api.Policy{{}}
	s.ExecuteWorkflow(protocol.StackWorkflow, in)
	var result protocol.Result
	err := s.GetWorkflowResult(&result)
	if outcome.Of(err, &result) {
		err = nil
	}
	return result, started, err
}

// fakeReleases returns what fills with the time at which each has started.
func (s *script) fakeReleases(t rapid.TB, fates map[string]fate) map[string]time.Duration {
	begin, started := s.Now(), map[string]time.Duration{}
	declare(s, protocol.Announce, func(protocol.Announcement) (protocol.Overtaken, error) { return protocol.Overtaken{}, nil })
	declare(s, protocol.FindUnchanged, func(protocol.CheckInput) (protocol.CheckResult, error) { return protocol.CheckResult{}, nil })
	declare(s, protocol.FetchAhead, func(protocol.CheckInput) (protocol.None, error) { return protocol.None{}, nil })
	s.RegisterWorkflowWithOptions(func(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
		if _, twice := started[in.ID()]; twice {
			t.Errorf("%s was started twice", in.ID())
		}
		started[in.ID()] = workflow.Now(ctx).Sub(begin)
		status := api.ReleaseStatus{Name: in.Name, Namespace: in.Namespace, Phase: fates[in.ID()].phase}
		if err := workflow.Sleep(ctx, fates[in.ID()].takes); err != nil {
			return status, err
		}
		return status, closeAs(status.Phase, "", status)
	}, workflow.RegisterOptions{Name: protocol.ReleaseWorkflow, DisableAlreadyRegisteredCheck: true})
	return started
}

func TestEachReleaseStartsTheMomentThatItsOwnDependenciesHaveSucceeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var in protocol.StackInput
		fates, wantStart, ends := map[string]fate{}, map[string]time.Duration{}, map[int]time.Duration{}
		worst := api.PhaseDeployed
		for i := range rapid.IntRange(1, 10).Draw(t, "releases") {
			node := protocol.Node{ID: fmt.Sprint("n/r", i)}
			if i > 0 {
				node.Needs = rapid.SliceOfNDistinct(rapid.IntRange(0, i-1), 0, min(i, 3), rapid.ID).Draw(t, "needs")
			}
			f := fate{time.Duration(rapid.IntRange(1, 9).Draw(t, "minutes")) * time.Minute, rapid.SampledFrom([]api.Phase{
				api.PhaseDeployed, api.PhaseDeployed, api.PhaseDeployed, api.PhaseUnchanged, api.PhaseSkipped, api.PhaseFailed, api.PhaseInterrupted, api.PhaseSuperseded,
			}).Draw(t, "phase")}
			in.Nodes, fates[node.ID] = append(in.Nodes, node), f

			start, free := time.Duration(0), true
			for _, need := range node.Needs {
				end, succeeded := ends[need]
				start, free = max(start, end), free && succeeded
			}
			if free {
				wantStart[node.ID], worst = start, protocol.Worst(worst, f.phase)
				if f.phase.Succeeded() {
					ends[i] = start + f.takes
				}
			}
		}
		result, started, err := newScript().stack(t, in, fates)
		for id := range started {
			started[id] = started[id].Round(time.Minute)
		}
		if err != nil || fmt.Sprint(started) != fmt.Sprint(wantStart) || result.Phase.ExitCode() != worst.ExitCode() {
			t.Fatalf("started %v and ended %+v, %v; want %v and %s", started, result, err, wantStart, worst)
		}
	})
}

func TestConcurrencyBoundsTheOpenReleases(t *testing.T) {
	in := protocol.StackInput{Concurrency: 2}
	fates := map[string]fate{}
	for _, id := range []string{"n/a", "n/b", "n/c"} {
		in.Nodes, fates[id] = append(in.Nodes, protocol.Node{ID: id}), fate{time.Hour, api.PhaseDeployed}
	}
	_, started, err := newScript().stack(t, in, fates)
	if err != nil || started["n/b"] >= time.Hour || started["n/c"] < time.Hour {
		t.Errorf("started %v, %v", started, err)
	}
}

func TestContinuedStackStartsOnlyWhatIsLeftAndRemembersTheRest(t *testing.T) {
	in := protocol.StackInput{Nodes: []protocol.Node{
		{ID: "n/done"}, {ID: "n/failed"}, {ID: "n/blocked", Needs: []int{1}}, {ID: "n/open"}, {ID: "n/next", Needs: []int{0, 3}},
	}}
	for i := range 100 {
		in.Nodes = append(in.Nodes, protocol.Node{ID: fmt.Sprint("n/other", i), Skip: new("")})
	}
	first := newScript()
	first.RegisterDelayedCallback(func() { first.SetCurrentHistoryLength(historyLength + 1) }, 90*time.Second)
	_, _, err := first.stack(t, in, map[string]fate{
		"n/done": {2 * time.Minute, api.PhaseDeployed}, "n/failed": {time.Minute, api.PhaseFailed}, "n/open": {time.Hour, api.PhaseDeployed},
	})

	second := newScript()
	declare(second, protocol.AwaitRelease, func(protocol.Execution) (api.ReleaseStatus, error) {
		return api.ReleaseStatus{Namespace: "n", Name: "open", Phase: api.PhaseDeployed}, nil
	})
	started := second.fakeReleases(t, map[string]fate{"n/next": {time.Minute, api.PhaseDeployed}})
	second.ExecuteWorkflow(protocol.StackWorkflow, nextInput(t, err))
	var result protocol.Result
	require.True(t, outcome.Of(second.GetWorkflowError(), &result))
	require.Equal(t, []string{"n/next"}, slices.Collect(maps.Keys(started)))
	require.Equal(t, "3 deployed, 100 skipped, 1 failed, 1 blocked", result.Summary)
}

// nextInput returns what a workflow that has continued as new with that error goes on from.
func nextInput(t *testing.T, err error) (input json.RawMessage) {
	continued, ok := errors.AsType[*workflow.ContinueAsNewError](err)
	require.True(t, ok, err)
	require.NoError(t, converter.GetDefaultDataConverter().FromPayloads(continued.Input, &input))
	return input
}

func TestFailedWinsOverInterruptedAndThatOverCancelled(t *testing.T) {
	for _, c := range []struct {
		a, b api.Phase
		code int
	}{
		{api.PhaseInterrupted, api.PhaseRolledBack, 1}, {api.PhaseFailed, api.PhaseCancelled, 1}, {api.PhaseCancelled, api.PhaseInterrupted, 4},
		{api.PhaseSuperseded, api.PhaseDeployed, 3}, {api.PhaseSkipped, api.PhaseUninstalled, 0},
	} {
		if got := protocol.Worst(c.a, c.b).ExitCode(); got != c.code {
			t.Errorf("%s and %s exit with %d, want %d", c.a, c.b, got, c.code)
		}
	}
}
