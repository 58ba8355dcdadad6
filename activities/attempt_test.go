package activities

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

var backoffOfASecond = protocol.Policy{First: time.Second, Longest: 8 * time.Second}

// failWith returns what Temporal is told of an attempt that meets cause, after the earlier ones have left their progress.
func failWith(t *testing.T, cause error, earlier protocol.Progress) *temporal.ApplicationError {
	t.Helper()
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	env := suite.NewTestActivityEnvironment()
	env.SetHeartbeatDetails(earlier)
	env.RegisterActivityWithOptions(func(ctx context.Context) error {
		ctx, attempt := (&activities{}).begin(ctx, backoffOfASecond, protocol.Call{RetryFor: api.Duration(time.Hour)})
		defer attempt.end()
		return attempt.fail(ctx, fault.Mark(errors.New("masked"), fault.Classify(cause)))
	}, activity.RegisterOptions{Name: "step"})
	_, err := env.ExecuteActivity("step")
	told, ok := errors.AsType[*temporal.ApplicationError](err)
	require.True(t, ok, err)
	return told
}

func TestAFaultIsRetriedForAsLongAsItsClassAllows(t *testing.T) {
	ago := func(d time.Duration) time.Time { return time.Now().Add(-d) }
	transient, doubtful := fault.Transientf(fault.CauseEtcd, "hunter2"), fault.Doubtfulf(fault.CauseForbidden, 10*time.Minute, "hunter2")
	for i, c := range []struct {
		cause   error
		earlier protocol.Progress
		want    string
	}{
		{fault.Permanentf("hunter2"), protocol.Progress{}, protocol.ErrorPermanent},
		{fault.Supersededf("hunter2"), protocol.Progress{}, protocol.ErrorSuperseded},
		{transient, protocol.Progress{}, protocol.ErrorRetrying},
		{fault.Barredf(fault.CauseGateway, "hunter2"), protocol.Progress{FaultSince: ago(time.Minute), DoubtSince: ago(time.Minute)}, protocol.ErrorRetrying},
		{errors.New("hunter2"), protocol.Progress{}, protocol.ErrorRetrying},
		{errors.New("hunter2"), protocol.Progress{FaultSince: ago(time.Minute), DoubtSince: ago(time.Minute)}, protocol.ErrorInterrupted},
		{transient, protocol.Progress{FaultSince: ago(30 * time.Minute), DoubtSince: ago(30 * time.Minute)}, protocol.ErrorRetrying},
		{transient, protocol.Progress{FaultSince: ago(time.Hour)}, protocol.ErrorInterrupted},
		{doubtful, protocol.Progress{FaultSince: ago(30 * time.Minute)}, protocol.ErrorRetrying},
		{doubtful, protocol.Progress{FaultSince: ago(30 * time.Minute), DoubtSince: ago(10 * time.Minute)}, protocol.ErrorPermanent},
	} {
		told := failWith(t, c.cause, c.earlier)
		require.Equal(t, c.want, told.Type(), i)
		require.Equal(t, c.want != protocol.ErrorRetrying, told.NonRetryable(), i)
		require.Contains(t, told.Error(), "masked")
		require.NotContains(t, told.Error(), "hunter2")
	}
}

func TestAFailureCarriesItsReasonAndTheWarningsOfEarlierAttempts(t *testing.T) {
	remarks := protocol.Remarks{Warnings: []string{"unknown field"}}
	var failure protocol.Failure
	require.NoError(t, failWith(t, fault.Failf(api.ReasonOwner, "theirs"), protocol.Progress{Remarks: remarks}).Details(&failure))
	require.Equal(t, protocol.Failure{Remarks: remarks, Reason: api.ReasonOwner}, failure)
}

func TestAServerThatAsksForAPauseGetsIt(t *testing.T) {
	throttled := fault.Mark(errors.New("later"), fault.Treatment{Class: fault.ClassTransient, RetryAfter: time.Minute})
	require.Equal(t, time.Minute, failWith(t, throttled, protocol.Progress{}).NextRetryDelay())
}

func TestRetryDelaysDoubleUpToTheLongestAndAreSpread(t *testing.T) {
	for faults, longest := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 4: 8 * time.Second, 1000: 8 * time.Second} {
		seen := map[time.Duration]bool{}
		for range 100 {
			delay := retryDelay(backoffOfASecond, faults)
			require.InDelta(t, longest*3/4, delay, float64(longest/4+time.Microsecond), fmt.Sprint("after ", faults))
			seen[delay] = true
		}
		require.Greater(t, len(seen), 1)
	}
}

func TestADeadlineIsPutOffByItsQueueAndByOutagesAndByNoClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, now := time.Now(), time.Now().Add(-3*time.Hour) // Temporal's clock is behind.
		a := &attempt{
			call: protocol.Call{Deadline: now.Add(-time.Hour)}, clock: clockAt(now), started: now, heard: now,
			progress: protocol.Progress{FaultSince: now.Add(-time.Minute), Queued: api.Duration(time.Hour)},
		}
		putOff := func() time.Duration { return a.deadline()().Sub(ours) }
		require.Equal(t, time.Minute, putOff(), "failed attempts")
		for range 10 {
			time.Sleep(usualSilence)
			a.report("waiting")
		}
		require.Equal(t, time.Minute, putOff(), "a healthy wait")
		time.Sleep(usualSilence + time.Second)
		a.report("waiting")
		require.Equal(t, time.Minute+time.Second, putOff(), "a request that hung")
		time.Sleep(time.Hour)
		require.Equal(t, time.Minute+time.Second+kube.RequestTimeout, putOff(), "a silence that no request explains")
	})
}
