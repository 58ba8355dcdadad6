package workflows

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// retryAfterCancel bounds the clean-up of a cancelled release in an outage.
	retryAfterCancel = time.Minute
	// moment is how long apply waits for readiness itself. A newer run waits that much longer for its turn.
	moment = 2 * time.Second
	// inlineTimeout bounds a step's try inside a workflow task, which holds up that workflow's orders and times out after 10 s.
	inlineTimeout = 3 * time.Second
)

// step runs one activity of a release, while obeying orders. It returns only
// once the activity has really stopped, so nothing is written behind its back.
func step[In, Out any](ctx workflow.Context, r *release, activity protocol.Activity[In, Out], title string, input func(protocol.Call) In) (out Out, err error) {
	p, o, call := activity.Policy, &r.orders, r.begin(ctx, activity.Name, title)
	for o.extend = true; ; {
		if stop := o.interruption(p); stop != nil {
			return out, stop
		}
		if o.extend && p.Timed {
			call.Deadline = workflow.Now(ctx).Add(time.Duration(r.request.policy.Timeout))
			r.display.deadline = call.Deadline
		}
		if o.cancelled && p.Uninterruptible {
			call.RetryFor = api.Duration(min(p.RetryFor(call.Release), retryAfterCancel))
		}
		o.extend, o.restart = false, false

		activityCtx, cancel := workflow.WithCancel(ctx)
		future := start(activityCtx, activity, "", call.Step, input(call))
		await(ctx, func() bool {
			return future.IsReady() || o.interruption(p) != nil || o.restart || o.extend && p.Timed
		})
		stopped := !future.IsReady()
		if stopped {
			cancel()
		}
		err = future.Get(ctx, &out)
		if _, chosen := endingOf(err); err == nil || !stopped || chosen {
			r.display.remarks.Add(takeRemarks(&out, err))
			return out, err
		}
	}
}

// inlineStep is step for one that no order interrupts. Its first try is a local activity, which costs one event instead of six.
func inlineStep[In, Out any](ctx workflow.Context, r *release, activity protocol.Activity[In, Out], title string, input func(protocol.Call) In) (out Out, err error) {
	call := r.begin(ctx, activity.Name, title)
	err = workflow.ExecuteLocalActivity(workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		Summary: beside(activity.Name, call.Step), ScheduleToCloseTimeout: inlineTimeout, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 1},
	}), activity.Name, input(call)).Get(ctx, &out)
	r.display.remarks.Add(takeRemarks(&out, err))
	if _, chosen := endingOf(err); err == nil || chosen {
		return out, err
	}
	return step(ctx, r, activity, title, input)
}

// begin shows a step, and returns what it is told.
func (r *release) begin(ctx workflow.Context, activity, title string) protocol.Call {
	call := protocol.Call{
		Release: r.in.Release, Bundle: r.in.Bundle, Cluster: r.in.Cluster.Name, Context: r.in.Cluster.Context, Run: r.in.Run,
		Rules: r.in.Rules, Step: cmp.Or(title, activity),
	}
	if r.intent.undoes != nil {
		call.Rules.Provisional, call.Rules.Remedies = false, !r.intent.lock.Force
	}
	call.Run.Origin.Pipeline, call.RunAge = "", api.Duration(max(workflow.Now(ctx).Sub(r.in.Run.StartedAt), 0))
	if !slices.Contains([]string{protocol.AcquireLock.Name, protocol.RecordPending.Name, protocol.CorrectDrift.Name}, activity) {
		call.Run.Origin = api.Origin{} // Only those put it on record.
	}
	if activity == protocol.AcquireLock.Name || activity == protocol.RecordPending.Name || activity == protocol.RecordStatus.Name {
		call.Orders = slices.DeleteFunc(slices.Concat(r.in.Orders, r.orders.record), func(o api.Order) bool { return o.Refused })
	}
	call.Reset = r.in.Reset || wasReset(ctx)
	r.display.begin(ctx, call.Step)
	return call
}

// takeRemarks removes them from an output, which later steps may be given.
func takeRemarks[Out any](out *Out, err error) protocol.Remarks {
	remarks := failureOf(err).Remarks
	if remarked, ok := any(out).(protocol.Remarked); ok && err == nil {
		remarks, *remarked.Remarked() = *remarked.Remarked(), protocol.Remarks{}
	}
	return remarks
}

func nothingMore(call protocol.Call) protocol.Call { return call }

// endingOf says how a step's error ends a release. It is not chosen if no activity has decided on it, as with a cancellation.
func endingOf(err error) (end ending, chosen bool) {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	switch {
	case err == nil:
		return ending{}, false
	case !ok:
		return ending{phase: api.PhaseInterrupted, message: err.Error()}, false
	}
	end = ending{phase: api.PhaseInterrupted, message: failure.Message()}
	switch failure.Type() {
	case protocol.ErrorPermanent:
		if end.phase, end.reason = api.PhaseFailed, failureOf(err).Reason; end.reason == api.ReasonHeld {
			end.phase = api.PhaseCancelled
		}
	case protocol.ErrorSuperseded:
		end.phase = api.PhaseSuperseded
	case protocol.ErrorInterrupted:
	default:
		return end, false
	}
	return end, true
}

// failure is endingOf for the model.
func failure(err error) model.Ending {
	end, _ := endingOf(err)
	return model.Ending{Phase: end.phase, Message: end.message, Reason: end.reason}
}

func failureOf(err error) (details protocol.Failure) {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.HasDetails() {
		_ = failure.Details(&details) // Without them the error still tells its cause.
	}
	return details
}
