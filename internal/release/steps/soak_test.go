package steps_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

var (
	passed   = protocol.VerdictInput{}
	rejected = protocol.VerdictInput{Rejection: "errors: result 0.31"}
	pardoned = protocol.VerdictInput{Pardon: true}
)

// soaking returns a release whose second revision awaits its verdict, and the run that has decided on that soak.
func soaking(t *testing.T) (*testrelease.Release, *testrelease.Run) {
	r := testrelease.New(t)
	r.Deploy()
	r.Spec.Soak = &api.Soak{For: api.Duration(time.Hour)}
	r.Set("color=blue")
	run := r.NewRun()
	run.Finish()
	return r, run
}

func recordVerdict(run *testrelease.Run, verdict protocol.VerdictInput) error {
	return run.Attempt(func(ctx context.Context, a *steps.Attempt) error {
		return steps.RecordVerdict(ctx, a, run.Decision.Trial.Subjects[0], verdict)
	})
}

func requireRefused(t *testing.T, r *testrelease.Release) {
	t.Helper()
	// A Stack that has found work to do takes the lock without a first look.
	for _, changed := range []bool{false, true} {
		run := r.NewRun()
		run.Lock.Changed = changed
		err := run.Try(testrelease.AcquireLock)
		require.ErrorContains(t, err, rejected.Rejection)
		require.Equal(t, api.ReasonRejected, fault.Classify(err).Reason)
		require.NoError(t, run.Try(testrelease.Unlock))
	}
}

func TestAFailedSoakRejectsItsInputUntilARedeploy(t *testing.T) {
	t.Parallel()
	r, run := soaking(t)
	require.NoError(t, recordVerdict(run, rejected))
	requireRefused(t, r)

	rollback := r.NewRun()
	rollback.Lock.Goal = protocol.GoalRollback
	rollback.Finish()
	require.Equal(t, "1 superseded, 2 failed, 3 deployed", r.Statuses())
	requireRefused(t, r)

	redeploy := r.NewRun()
	redeploy.Lock.Redeploy = true
	redeploy.Finish()
	require.Equal(t, "blue", r.Setting("color"))
}

func TestOtherValuesPassARejectionAndNeverFallBackToIt(t *testing.T) {
	t.Parallel()
	r, run := soaking(t)
	require.NoError(t, recordVerdict(run, rejected))
	r.Set("color=green")
	next := r.NewRun()
	next.Finish()
	require.Equal(t, "green", r.Setting("color"))
	require.Equal(t, 1, next.Decision.Previous)
}

func TestOnlyAPassSparesTheNextRunItsSoak(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		verdicts   []protocol.VerdictInput
		soaksAgain bool
	}{
		"no verdict":              {nil, true},
		"a pass":                  {[]protocol.VerdictInput{passed, passed}, false},
		"a pass of the stack's":   {[]protocol.VerdictInput{{Wave: true}}, true},
		"a rejection, and pardon": {[]protocol.VerdictInput{rejected, pardoned}, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, run := soaking(t)
			for _, verdict := range c.verdicts {
				require.NoError(t, recordVerdict(run, verdict))
			}
			next := r.NewRun()
			next.Finish()
			require.Equal(t, protocol.WorkNone, next.Decision.Work)
			require.Equal(t, c.soaksAgain, next.Decision.Trial != nil)
		})
	}
}

func TestARevisionThatIsOlderThanItsSoakIsNeverRejected(t *testing.T) {
	t.Parallel()
	r := testrelease.New(t)
	r.Deploy()
	r.Spec.Soak = &api.Soak{For: api.Duration(time.Hour)}
	run := r.NewRun()
	run.Finish()
	require.NoError(t, recordVerdict(run, rejected))
	require.NoError(t, r.NewRun().Try(testrelease.AcquireLock))
}

func TestALateVerdictTouchesNoNewerRevision(t *testing.T) {
	t.Parallel()
	r, run := soaking(t)
	r.Set("color=green")
	r.Deploy()
	writes := run.Writes()
	requireSuperseded(t, recordVerdict(run, rejected))
	require.Equal(t, writes, run.Writes())
}
