package activities

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// fail turns a masked error into what Temporal should do next.
func (t *attempt) fail(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err() // Only the workflow knows whether anybody cancelled.
	}
	treatment, message := fault.Classify(err), redact.Clip(err.Error())
	if treatment.OfTheRoad() || treatment.Barred {
		t.reach.doubted.Store(true)
	}
	end := func(message, errorType string) error {
		details := protocol.Failure{Remarks: t.remark(protocol.Remarks{}), Reason: treatment.Reason}
		details.Untouched = treatment.Foreseen && activity.GetInfo(ctx).Attempt == 1
		return temporal.NewNonRetryableApplicationError(message, errorType, nil, details)
	}
	progress, course := t.noteFault(treatment, message, t.proven(ctx, treatment))
	switch outcome := treatment.Outcome(course); {
	case outcome == fault.Fail:
		return end(message, protocol.ErrorPermanent)
	case outcome == fault.Supersede:
		return end(message, protocol.ErrorSuperseded)
	case outcome == fault.Interrupt && progress.Faults == 1:
		return end(message, protocol.ErrorInterrupted)
	case outcome == fault.Interrupt:
		return end(fmt.Sprintf("gave up after %s of retries: %s", course.Faults.Round(time.Second), message), protocol.ErrorInterrupted)
	}
	t.publish(ctx)
	activity.GetMetricsHandler(ctx).WithTags(map[string]string{"cause": string(treatment.Cause)}).Counter("helmflow_retries").Inc(1)
	return temporal.NewApplicationErrorWithOptions(progress.Message, protocol.ErrorRetrying, temporal.ApplicationErrorOptions{
		NextRetryDelay: max(retryDelay(t.policy, progress.Faults), treatment.RetryAfter), Category: temporal.ApplicationErrorCategoryBenign,
		Details: []any{protocol.Failure{Remarks: progress.Remarks}}, // A local activity has no heartbeat to keep them.
	})
}

// proven reports whether what now bars the way has let this run through before.
func (t *attempt) proven(ctx context.Context, treatment fault.Treatment) bool {
	switch step := activity.GetInfo(ctx).ActivityType.Name; {
	case !treatment.Barred:
		return false
	case step != protocol.FetchChart.Name && step != protocol.AcquireLock.Name:
		return true
	case treatment.Cause == fault.CauseWorker:
		return false
	case t.config.Local == nil:
		return true // A worker has read its key from the cluster before the run could start.
	}
	cluster, err := t.engine.Cluster(t.call.Context)
	return err == nil && cluster.Worked()
}

func (t *attempt) noteFault(treatment fault.Treatment, message string, proven bool) (protocol.Progress, fault.Course) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, now := &t.progress, t.clock.now()
	if p.FaultSince.IsZero() {
		p.Lost, p.FaultSince = t.lost(), now
	}
	course := fault.Course{Faults: now.Sub(p.FaultSince), Limit: time.Duration(t.call.RetryFor), Proven: proven}
	p.Faults++
	p.Message, p.Waits = "retrying: "+message, true
	if !treatment.InDoubt(proven) {
		p.DoubtSince = time.Time{}
		return *p, course
	}
	if p.DoubtSince.IsZero() {
		p.DoubtSince = now
	}
	course.Doubts = now.Sub(p.DoubtSince)
	p.Message = fmt.Sprintf("waiting up to %s: %s", min(treatment.Grace, course.Limit), message)
	return *p, course
}

// retryDelay doubles the pause with each fault and then draws from its upper half,
// so that releases which failed together do not come back together.
func retryDelay(policy protocol.Policy, faults int) (delay time.Duration) {
	first, longest := policy.Backoff()
	delays := backoff.ExponentialBackOff{
		InitialInterval: first * 3 / 4, MaxInterval: longest * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3,
	}
	for range min(faults, 16) {
		delay = delays.NextBackOff()
	}
	return delay
}
