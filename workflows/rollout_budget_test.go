package workflows

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestARolloutKeepsItsBudgetsAndUndoesItself(t *testing.T) {
	type order struct {
		hours  float64
		name   string
		action api.Action
	}
	const failed, lost = api.PhaseFailed, api.PhaseInterrupted
	// Each Stack takes an hour, but "slow" takes two. want has the hours at which they start, with a minus for an undoing.
	for name, c := range map[string]struct {
		waves              string
		parallel, failures int
		policy             api.RolloutFailure
		ends               map[string]api.Phase
		orders             []order
		phase              api.Phase
		want               string
	}{
		"two at a time":                      {waves: "a slow c d,e", parallel: 2, phase: api.PhaseDeployed, want: "a0 slow0 c1 d2 e3"},
		"a failure holds the rest of a wave": {waves: "a slow c,d", parallel: 2, ends: map[string]api.Phase{"a": failed}, phase: failed, want: "a0 slow0"},
		"a failure is tolerated":             {waves: "a b,c", parallel: 1, failures: 1, ends: map[string]api.Phase{"a": failed}, phase: failed, want: "a0 b1 c2"},
		"failures add up over waves":         {waves: "a,b,c", failures: 1, ends: map[string]api.Phase{"a": failed, "b": lost}, phase: failed, want: "a0 b1"},
		"a pause starts nothing":             {waves: "a b,c", parallel: 1, orders: []order{{0.5, "pause", ""}, {5, "resume", ""}}, phase: api.PhaseDeployed, want: "a0 b5 c6"},
		"a cancel ends a pause":              {waves: "a,b", orders: []order{{0.5, "pause", ""}, {5, "cancel", ""}}, phase: api.PhaseCancelled, want: "a0"},
		"a person lets a failure pass": {
			waves: "a b,c", parallel: 1, policy: api.RolloutPause, ends: map[string]api.Phase{"a": failed}, orders: []order{{3, "resume", ""}}, phase: failed, want: "a0 b3 c4",
		},
		"nobody answers a failure": {waves: "a b,c", parallel: 1, policy: api.RolloutPause, ends: map[string]api.Phase{"a": failed}, phase: failed, want: "a0"},
		"a person rolls back": {
			waves: "a,b,c", policy: api.RolloutPause, ends: map[string]api.Phase{"b": failed}, orders: []order{{4, "force-remediate", "rollback"}},
			phase: api.PhaseRolledBack, want: "a0 b1 -b4 -a5",
		},
		"all is undone, last wave first": {
			waves: "a same,b slow,c", policy: api.RolloutRollback, ends: map[string]api.Phase{"b": failed, "same": api.PhaseUnchanged},
			phase: api.PhaseRolledBack, want: "a0 same0 b1 slow1 -b2 -slow2 -a4",
		},
		"one wave is undone":       {waves: "a,b,c", policy: api.RolloutRollbackWave, ends: map[string]api.Phase{"b": failed}, phase: api.PhaseRolledBack, want: "a0 b1 -b2"},
		"an outage undoes nothing": {waves: "a,b,c", policy: api.RolloutRollback, ends: map[string]api.Phase{"b": lost}, phase: lost, want: "a0 b1"},
		"a failed undoing is loud, and holds up no other": {
			waves: "a,b", policy: api.RolloutRollback, ends: map[string]api.Phase{"b": failed, "-b": failed}, phase: failed, want: "a0 b1 -b2 -a3",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript()
			env := s.TestWorkflowEnvironment
			declare(s, protocol.FindWorker, findWorker)
			begin, started := env.Now(), map[string]bool{}
			env.RegisterWorkflowWithOptions(func(ctx workflow.Context, in protocol.StackInput) (protocol.Result, error) {
				name, takes := in.Cluster.Name, time.Hour
				result := protocol.Result{Phase: api.PhaseDeployed, Touched: c.ends[name] != api.PhaseUnchanged}
				if name == "slow" {
					takes *= 2
				}
				if in.Undo != nil {
					name, result = "-"+name, protocol.Result{Phase: api.PhaseRolledBack, Undone: c.ends["-"+name] == ""}
				}
				started[fmt.Sprint(name, int(workflow.Now(ctx).Sub(begin).Round(time.Hour).Hours()))] = true
				result.Phase = cmp.Or(c.ends[name], result.Phase)
				if cancelledWithin(ctx, takes) {
					result.Phase = api.PhaseCancelled
				}
				return result, closeAs(result.Phase, "", result)
			}, workflow.RegisterOptions{Name: protocol.StackWorkflow, DisableAlreadyRegisteredCheck: true})
			in := waves(strings.Split(c.waves, ",")...)
			in.Version, in.Operation, in.MaxFailures, in.OnFailure = protocol.Version, api.OperationDeploy, c.failures, c.policy
			for i := range in.Waves {
				in.Waves[i].MaxParallel = c.parallel
			}
			for _, o := range c.orders {
				env.RegisterDelayedCallback(func() { env.SignalWorkflow(o.name, api.Signal{Action: o.action}) }, time.Duration(o.hours*float64(time.Hour)))
			}
			env.ExecuteWorkflow(protocol.RolloutWorkflow, in)
			var result protocol.Result
			err := env.GetWorkflowResult(&result)
			require.True(t, outcome.Of(err, &result), err)
			require.Equal(t, c.phase, result.Phase, result)
			require.ElementsMatch(t, strings.Fields(c.want), slices.Collect(maps.Keys(started)))
		})
	}
}
