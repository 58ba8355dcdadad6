package activities

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/batch"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
	"github.com/helmflow/helmflow/internal/warn"
)

const (
	password   = "correct-horse-battery"
	quoted     = "cannot use " + password
	wantMasked = "cannot use " + redact.Mask
)

// withPassword returns a run whose release is deployed with the password among its values.
func withPassword(t *testing.T) *testrelease.Run {
	r := testrelease.New(t)
	r.Set("password=" + password)
	r.Deploy()
	run := r.NewRun()
	run.Call.RetryFor = api.Duration(time.Hour)
	return run
}

// probes returns a worker with the activities "step" and "batch". Both read the release's values, and then call end.
func probes(t *testing.T, run *testrelease.Run, end func(context.Context) error) testWorker {
	w := newWorker(t, run, run.Call.Release.Namespace)
	step := func(ctx context.Context, attempt *steps.Attempt, call protocol.Call) (protocol.Remarks, error) {
		_, err := steps.AcquireLock(ctx, attempt, protocol.LockStep{Call: call, Goal: protocol.GoalDeploy})
		if err != nil {
			return protocol.Remarks{}, err
		}
		return protocol.Remarks{}, end(ctx)
	}
	many := func(b *batch.Batch, ctx context.Context, call protocol.Call) (protocol.Remarks, error) {
		return batch.InStep(ctx, b, call, ready.Silent, func(attempt *steps.Attempt) (protocol.Remarks, error) {
			return step(ctx, attempt, call)
		})
	}
	addStep(w.activities, protocol.Activity[protocol.Call, protocol.Remarks]{Name: "step"}, step)
	addBatch(w.activities, protocol.Activity[protocol.Call, protocol.Remarks]{Name: "batch"}, many)
	return w
}

func TestAStepsErrorReachesTemporalMaskedAndKeepsItsClass(t *testing.T) {
	run := withPassword(t)
	// Cutting this message first would leave the password's beginning, which no longer looks like the password.
	const maxMessage = 4000
	long := strings.Repeat(" ", maxMessage*2/3-len(wantMasked)) + quoted + strings.Repeat(" ", maxMessage)
	for name, c := range map[string]struct {
		end       func() error
		errorType string
	}{
		"permanent":  {func() error { return fault.Permanentf("%s", quoted) }, protocol.ErrorPermanent},
		"superseded": {func() error { return fault.Supersededf("%s", quoted) }, protocol.ErrorSuperseded},
		"transient":  {func() error { return fault.Transientf(fault.CauseEtcd, "%s", quoted) }, protocol.ErrorRetrying},
		"panic":      {func() error { panic(quoted) }, protocol.ErrorInterrupted},
		"long":       {func() error { return fault.Permanentf("%s", long) }, protocol.ErrorPermanent},
	} {
		for _, activity := range []string{"step", "batch"} {
			t.Run(name+" in a "+activity, func(t *testing.T) {
				w := probes(t, run, func(context.Context) error { return c.end() })
				_, err := w.ExecuteActivity(activity, run.Call)
				told, ok := errors.AsType[*temporal.ApplicationError](err)
				require.True(t, ok, err)
				require.Equal(t, c.errorType, told.Type())
				require.Contains(t, told.Message(), wantMasked)
				history := temporal.GetDefaultFailureConverter().ErrorToFailure(err).String()
				require.NotContains(t, history, password)
			})
		}
	}
}

func TestAStepsWarningsAreMaskedWhateverItsOutcome(t *testing.T) {
	run := withPassword(t)
	for _, outcome := range []error{nil, fault.Permanentf("refused"), fault.Transientf(fault.CauseEtcd, "later")} {
		w := probes(t, run, func(ctx context.Context) error {
			warn.Printf(ctx, "%s", quoted)
			return outcome
		})
		result, err := w.ExecuteActivity("step", run.Call)
		var remarks protocol.Remarks
		if outcome == nil {
			require.NoError(t, err)
			require.NoError(t, result.Get(&remarks))
		} else {
			told, ok := errors.AsType[*temporal.ApplicationError](err)
			require.True(t, ok, err)
			require.NoError(t, told.Details(&remarks))
		}
		require.Equal(t, []string{wantMasked}, remarks.Warnings, outcome)
	}
}
