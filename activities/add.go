package activities

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/batch"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// add registers an activity that is retried until it succeeds.
func add[In, Out any](a *activities, name protocol.Activity[In, Out], do func(context.Context, In) (Out, error)) {
	a.registry.RegisterActivityWithOptions(func(ctx context.Context, in In) (none Out, _ error) {
		if a.passesOn(ctx) {
			return none, errPassedOn
		}
		var call protocol.Call
		if step, ok := any(in).(protocol.StepInput); ok {
			call = step.Common()
		}
		ctx, attempt := a.begin(ctx, name.Policy, call)
		defer attempt.end()
		if a.guard != nil && !slices.Contains(unguarded, name.Name) {
			if err := a.guard.admit(ctx, &in); err != nil {
				return none, attempt.fail(ctx, err)
			}
		}
		out, err := do(ctx, in)
		if errors.Is(context.Cause(ctx), errPassedOn) {
			return none, errPassedOn
		}
		return out, err
	}, activity.RegisterOptions{Name: name.Name})
}

// batchOf takes a context that has come from begin.
func batchOf(ctx context.Context) *batch.Batch {
	t := attemptOf(ctx)
	return &batch.Batch{
		Engine: t.engine, Sessions: t.sessions, Owner: t.owner, Now: t.clock.now,
		GiveUp: t.clock.ours.Add(time.Duration(t.call.RetryFor)),
		Pause:  func(faults int) time.Duration { return retryDelay(t.policy, faults) }, Stumbled: func() { t.stumble(ctx) },
	}
}

// inBatch makes an activity of a Batch's method.
func inBatch[In, Out any](do func(*batch.Batch, context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) { return do(batchOf(ctx), ctx, in) }
}

// addBatch registers an activity whose errors are classified, and retried by Temporal. They must have been masked.
func addBatch[In, Out any](a *activities, name protocol.Activity[In, Out], do func(*batch.Batch, context.Context, In) (Out, error)) {
	add(a, name, func(ctx context.Context, in In) (Out, error) {
		out, err := do(batchOf(ctx), ctx, in)
		return out, attemptOf(ctx).fail(ctx, err)
	})
}

// addFinal registers an activity that retries by itself.
func addFinal[In, Out any](a *activities, name protocol.Activity[In, Out], do func(context.Context, In) (Out, error)) {
	add(a, name, func(ctx context.Context, in In) (Out, error) {
		out, err := do(ctx, in)
		switch {
		case ctx.Err() != nil || err == nil:
			return out, ctx.Err()
		case fault.Classify(err).OfTheRoad():
			return out, temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorInterrupted, nil)
		}
		return out, temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorPermanent, nil)
	})
}

// addStep registers a step of a release.
func addStep[In protocol.StepInput, Out any](a *activities, name protocol.Activity[In, Out], do func(context.Context, *steps.Attempt, In) (Out, error)) {
	addBatch(a, name, func(b *batch.Batch, ctx context.Context, in In) (Out, error) {
		attempt := attemptOf(ctx)
		defer attempt.measure(ctx, name.Name)
		wait := ready.Wait{Deadline: attempt.deadline(), Report: attempt.report, Slow: attempt.slow}
		out, err := batch.InStep(ctx, b, in.Common(), wait, func(step *steps.Attempt) (Out, error) {
			return do(warn.To(ctx, func(text redact.Text) { attempt.warn(step.Mask(text)) }), step, in)
		})
		if remarked, ok := any(&out).(protocol.Remarked); ok {
			*remarked.Remarked() = attempt.remark(*remarked.Remarked())
		}
		return out, err
	})
}
