package workflows

import (
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/protocol"
)

// ending is a final phase and its reason.
type ending struct {
	phase   api.Phase
	message string
}

// react decides what follows an attempt: the end, or nil for another attempt,
// whose aim it has set.
func (r *release) react(ctx workflow.Context, err error) *ending {
	if err == nil {
		return r.succeeded()
	}
	order, ordered := errors.AsType[*order](err)
	end := endingOf(err).ending
	if ordered {
		end, r.pending = order.ending(), nil
	}
	if end.phase == api.PhaseInterrupted || end.phase == api.PhaseSuperseded {
		return r.following(end) // The revision stays as it is, for the next run.
	}
	if closing := r.closeRevision(ctx, end.message); closing != nil {
		return r.following(*closing)
	}
	switch {
	case ordered && !order.cancel:
		return r.obey(order, end)
	case r.after != nil:
		return r.following(end)
	}
	return r.remedy(ctx, end)
}

func (r *release) succeeded() *ending {
	if r.after != nil {
		r.status.Step = r.afterStep
	}
	switch {
	case r.after != nil && r.aim.Goal == protocol.GoalUninstall:
		return &ending{r.after.phase, r.after.message + "\nthe release was uninstalled"}
	case r.after != nil && r.plan.Work == protocol.WorkNone:
		return &ending{r.after.phase, r.after.message + "\nthere was nothing to roll back"}
	case r.after != nil:
		return &ending{r.after.phase, fmt.Sprintf("%s\nrolled back to revision %d", r.after.message, r.plan.Source)}
	case r.plan.Work == protocol.WorkNone, r.plan.Work == protocol.WorkCorrect, r.plan.Operation == protocol.OperationTest:
		return &ending{api.PhaseUnchanged, r.plan.Message}
	case r.aim.Goal == protocol.GoalUninstall:
		return &ending{api.PhaseUninstalled, r.plan.Message}
	}
	return &ending{api.PhaseDeployed, r.plan.Message}
}

// following keeps the first cause in view when a remediation goes wrong too.
func (r *release) following(end ending) *ending {
	if r.after != nil {
		end.message = fmt.Sprintf("%s\nthe %s that followed did not finish: %s", r.after.message, r.aim.Goal, end.message)
	}
	return &end
}

// closeRevision records the failure, if there is a record of ours. It returns
// an ending if that could not be done.
func (r *release) closeRevision(ctx workflow.Context, failure string) *ending {
	if !r.recorded {
		return nil
	}
	failedStep := r.status.Step
	err := r.recordStatus(ctx, "record failure", protocol.StatusStep{Failure: failure, Reach: r.reach})
	r.status.Step = failedStep
	if err != nil {
		end := endingOf(err).ending
		return &ending{end.phase, failure + "\nand then: " + end.message}
	}
	if r.revision.UID != "" {
		r.made = r.revision.Number
	}
	return nil
}

// remedy follows the release's own policy after a failure or a cancellation.
// Only a revision that this run has worked on is remedied.
func (r *release) remedy(ctx workflow.Context, end ending) *ending {
	var onFailure api.OnFailure
	switch {
	case r.goal != protocol.GoalDeploy:
		return &end
	case r.revision.Operation == protocol.OperationInstall:
		onFailure = r.policy.OnInstallFailure
	case r.revision.Operation == protocol.OperationUpgrade:
		onFailure = r.policy.OnUpgradeFailure
	default:
		return &end
	}
	switch {
	case !r.cancelled && r.retries < r.policy.Retries:
		r.retries++
		r.aimAt(protocol.LockStep{Goal: protocol.GoalDeploy, Redeploy: true}, nil)
	case onFailure == api.FailureRollback && r.revision.Operation == protocol.OperationUpgrade:
		if end.phase == api.PhaseFailed {
			end.phase = api.PhaseRolledBack
		}
		r.aimAt(protocol.LockStep{Goal: protocol.GoalRollback, IfBroken: true}, &end)
	case onFailure == api.FailureUninstall && r.revision.Operation == protocol.OperationInstall:
		r.aimAt(protocol.LockStep{Goal: protocol.GoalUninstall}, &end)
	case onFailure == api.FailurePause && !r.cancelled:
		return r.pause(ctx, end)
	default:
		return &end
	}
	return nil
}

// obey carries out an operator's order, once the revision under way is closed.
func (r *release) obey(o *order, end ending) *ending {
	if o.cancel || o.yieldTo != "" {
		return &end
	}
	aim := protocol.LockStep{Force: true, Asked: "asked " + protocol.Asker(o.signal)}
	switch o.signal.Action {
	case api.ActionRollback:
		aim.Goal, aim.IfBroken = protocol.GoalRollback, true
		r.aimAt(aim, &ending{api.PhaseRolledBack, end.message})
	case api.ActionUninstall:
		aim.Goal = protocol.GoalUninstall
		r.aimAt(aim, &ending{api.PhaseUninstalled, end.message})
	case api.ActionRetry, api.ActionUnblock:
		aim.Goal, aim.Target, aim.Redeploy, aim.ReplaceHooks = r.goal, r.in.Target, r.made > 0, o.signal.Action == api.ActionRetry
		r.cancelled = false
		r.aimAt(aim, nil)
	default:
		return &end
	}
	return nil
}

func (r *release) aimAt(aim protocol.LockStep, after *ending) {
	if r.made > 0 {
		aim.Expect = r.made
	}
	if after != nil && r.pending != nil && r.pending.cancel {
		r.pending = nil // Cancelling would only lead to the same remediation.
	}
	r.aim, r.after, r.afterStep = aim, after, r.status.Step
}

// pause waits for an operator. The revision is closed and the lock is free
// meanwhile, so that Helm itself can be used to look and mend.
func (r *release) pause(ctx workflow.Context, end ending) *ending {
	failedStep := r.status.Step
	r.unlock(ctx)
	r.paused = true
	for r.extend = true; r.extend; {
		r.extend = false
		until := workflow.Now(ctx).Add(time.Duration(r.policy.PauseTimeout))
		r.note(ctx, protocol.Note{Phase: api.PhasePaused, Step: failedStep, Message: fmt.Sprintf(
			"%s\npaused until %s: helmflow remediate %s --action retry|rollback|uninstall|skip", end.message, until.UTC().Format(time.RFC3339), r.in.ID())})
		_, _ = workflow.AwaitWithTimeout(ctx, time.Duration(r.policy.PauseTimeout), func() bool { // The context is never cancelled.
			return r.extend || r.interruption(policy{yields: true}) != nil
		})
	}
	r.paused = false
	order, ordered := errors.AsType[*order](r.interruption(policy{yields: true}))
	if !ordered {
		return &ending{api.PhaseFailed, end.message + "\nnobody ended the pause within " + r.policy.PauseTimeout.String()}
	}
	r.pending = nil
	r.note(ctx, protocol.Note{Phase: api.PhaseProgressing, Step: failedStep})
	return r.obey(order, ending{order.ending().phase, end.message + "\n" + order.ending().message})
}
