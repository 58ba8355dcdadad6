package workflows

import (
	"cmp"
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// live is the life of a release in one run: attempts, until next says that it ends.
func (r *release) live(ctx workflow.Context) ending {
	for result, closed := r.recall(); ; closed = false {
		if !closed {
			a := &attempt{release: r, reach: protocol.ReachNothing}
			result = r.reclaim(a.conclude(ctx, a.run(ctx)))
		}
		if result.done {
			result = r.soak(ctx, result)
		}
		if r.intent.missed(result) {
			result.verb = r.intent.first.verb
		}
		then := r.request.next(r.intent, result, r.orders.cancelled)
		if then.pause {
			then = r.request.next(r.intent, r.pardon(ctx, r.pause(ctx, result)), r.orders.cancelled)
		}
		if then.intent == nil {
			return then.ending
		}
		r.intent = *then.intent
		r.orders.begin(r.intent)
	}
}

// run takes the release through one revision, or finds that it needs none.
func (a *attempt) run(ctx workflow.Context) error {
	if err := inTurn(ctx, a.fetchChart, a.acquireLock); err != nil {
		return err
	}
	switch a.decision.Work {
	case protocol.WorkNone, protocol.WorkRemedy:
		return nil
	case protocol.WorkCorrect:
		return a.correctDrift(ctx)
	}
	switch err := inTurn(ctx, a.installCRDs, a.recordPending); {
	case err != nil:
		return err
	case a.intent.lock.Goal == protocol.GoalUninstall:
		return inTurn(ctx, a.preHooks, a.deleteObjects, a.postHooks, a.deleteRecords)
	case a.revision.Deployed:
		return a.test(ctx)
	}
	return inTurn(ctx, a.preHooks, a.apply, a.wait, a.postHooks, a.recordDeployed, a.test)
}

func inTurn(ctx workflow.Context, steps ...func(workflow.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func releaseWorkflow(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
	lock := protocol.LockStep{Goal: protocol.GoalDeploy, Heed: in.Heeds(), Approved: in.Approved}
	lock.Redeploy, lock.Changed = in.Redeploy, in.Changed || in.Redeploy
	return runRelease(ctx, in, lock)
}

func rollbackWorkflow(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
	return runRelease(ctx, in, protocol.LockStep{Goal: protocol.GoalRollback, Target: in.Target})
}

func uninstallWorkflow(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
	return runRelease(ctx, in, protocol.LockStep{Goal: protocol.GoalUninstall, Redeploy: in.Redeploy, Heed: in.Heeds(), Approved: in.Approved})
}

// repairWorkflow does what force-remediate would, for a release that no run is working on.
func repairWorkflow(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
	action := in.Asked.Action
	lock := forced(protocol.RepairGoal(action), in.Asked)
	lock.Force, lock.ReplaceHooks = action != api.ActionStopHooks, action == api.ActionRetry || action == api.ActionStopHooks
	return runRelease(ctx, in, lock)
}

// release is what outlives an attempt, in the four workflows that work on one release.
type release struct {
	in      protocol.ReleaseInput
	request request
	intent  intent
	orders  orders
	display display
	// chart is resolved once, so that all attempts use the same one.
	chart protocol.Chart
	// locked is true from the moment that the Lease may be ours.
	locked bool
	// unreported is why an order has stopped the lock's step, which may have recorded a revision by then.
	unreported *string
	// trial is the soak under way, and outbox has the answers for the Stack.
	trial  model.Soak
	outbox outbox
}

func runRelease(root workflow.Context, in protocol.ReleaseInput, lock protocol.LockStep) (api.ReleaseStatus, error) {
	info := workflow.GetInfo(root)
	if in.Version == 0 {
		// An input that was written by hand has no format. No history of an earlier one replays past this.
		in.Version = protocol.Version
		remember(root, protocol.MemoRun, protocol.Memo{Version: in.Version})
	}
	refused := cmp.Or(admitFormat(in.Version), admitRun(root, &in.Run))
	in.Run.ID = cmp.Or(in.Run.ID, info.WorkflowExecution.ID)
	// A release that is a run by itself commits its own work.
	commits := info.ParentWorkflowExecution == nil && in.Soak != nil && lock.Goal == protocol.GoalDeploy
	in.Rules.Provisional = in.Rules.Provisional || commits
	r := &release{
		in: in, request: request{goal: lock.Goal, target: in.Target, policy: in.WithDefaults()}, intent: intent{lock: lock},
		display: display{run: in.Run, status: api.ReleaseStatus{Name: in.Name, Namespace: in.Namespace, Phase: api.PhaseProgressing, StartedAt: info.WorkflowStartTime}},
	}
	// Cancellation arrives as an order, like the signal, so that clean-up can still run.
	ctx, _ := workflow.NewDisconnectedContext(root)
	r.recallIntent()
	r.listen(root, ctx)

	var end ending
	if refused != nil {
		end = ending{phase: api.PhaseFailed, message: refused.Error()}
	} else {
		end = r.live(ctx)
	}
	r.unlock(ctx)
	if commits && end.phase.Succeeded() {
		end = r.commit(ctx, end)
	}
	if late := r.orders.pending; late != nil {
		r.display.remarks.Add(protocol.Remarks{Warnings: []string{"an order came too late: " + late.ending().message}})
	}
	await(ctx, func() bool { return r.outbox.empty() && workflow.AllHandlersFinished(ctx) })
	status := r.display.end(ctx, end)
	return status, closeAs(end.phase, fmt.Sprintf("%s %s: %s", in.ID(), end.phase, end.message), status)
}

// unlock ignores errors: a Lease that stays behind only expires.
func (r *release) unlock(ctx workflow.Context) {
	if r.locked {
		_, _ = step(ctx, r, protocol.Unlock, "", func(call protocol.Call) protocol.UnlockStep {
			return protocol.UnlockStep{Call: call, Failure: r.unreported}
		})
		r.locked, r.unreported = false, nil
	}
}

// pause waits for an operator after a failure. The revision is closed and the lock is
// free meanwhile, so that Helm itself can be used to look and mend.
func (r *release) pause(ctx workflow.Context, failure result) result {
	r.unlock(ctx)
	timeout := r.request.policy.PauseTimeout
	ordered := func() *order { return r.orders.interruption(protocol.Policy{Yields: true}) }
	for r.orders.extend = true; r.orders.extend; {
		r.orders.extend = false
		until := workflow.Now(ctx).Add(time.Duration(timeout)).UTC().Format(time.RFC3339)
		const paused = "%s\npaused until %s; the actions are retry, rollback, uninstall and skip; to try again: helmflow remediate %s --action retry"
		message := fmt.Sprintf(paused, failure.message, until, r.in.Cluster.Address(r.in.Release))
		r.display.note(ctx, protocol.Note{Phase: api.PhasePaused, Step: failure.step, Waits: true, Message: message})
		awaitFor(ctx, time.Duration(timeout), func() bool { return r.orders.extend || ordered() != nil })
	}
	after := failure
	if after.paused, after.order = true, ordered(); after.order == nil {
		after.phase, after.message = api.PhaseFailed, failure.message+"\nnobody ended the pause within "+timeout.String()
		return after
	}
	r.orders.pending = nil
	r.display.note(ctx, protocol.Note{Phase: api.PhaseProgressing, Step: failure.step})
	after.phase, after.message = after.order.ending().phase, failure.message+"\n"+after.order.ending().message
	return after
}
