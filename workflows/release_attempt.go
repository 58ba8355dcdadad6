package workflows

import (
	"cmp"
	"errors"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// attempt is one try at an intent, with a method for each step.
type attempt struct {
	*release
	decision protocol.Decision
	// revision has its number from the moment that the record may be ours, and the rest once it is.
	revision protocol.Revision
	reach    string
	applied  protocol.ApplyResult
	// unrecorded says that a webhook kept the outcome of the first hooks off the record.
	unrecorded bool
}

func (a *attempt) fetchChart(ctx workflow.Context) (err error) {
	if a.intent.lock.Goal == protocol.GoalDeploy && a.chart.Name == "" && !a.in.Packed {
		if a.chart, err = step(ctx, a.release, protocol.FetchChart, "", nothingMore); err == nil {
			a.display.status.Chart = a.chart.String()
		}
	}
	return err
}

func (a *attempt) acquireLock(ctx workflow.Context) (err error) {
	wasLocked, status := a.locked, &a.display.status
	a.locked = true
	a.decision, err = step(ctx, a.release, protocol.AcquireLock, "", func(call protocol.Call) protocol.LockStep {
		in := a.intent.lock
		in.Call, in.Chart = call, a.chart
		return in
	})
	if stop, ordered := errors.AsType[*order](err); ordered {
		a.unreported = new(stop.Error())
	}
	if err != nil {
		return err
	}
	a.locked, a.unreported = wasLocked || a.decision.Locked, nil
	if a.decision.Chart.Name != "" {
		a.chart, status.Chart = a.decision.Chart, a.decision.Chart.String()
	}
	if status.Revision = a.decision.Revision; a.decision.Work == protocol.WorkCreate {
		status.Revision = a.intent.failed
	}
	status.PreviousRevision = cmp.Or(status.PreviousRevision, a.decision.Previous)
	return nil
}

func (a *attempt) correctDrift(ctx workflow.Context) error {
	correction, err := step(ctx, a.release, protocol.CorrectDrift, "", a.decisionStep)
	a.decision.Message = correction.Message
	return err
}

func (a *attempt) installCRDs(ctx workflow.Context) (err error) {
	if a.decision.NeedsCRDs(a.request.policy) {
		_, err = step(ctx, a.release, protocol.InstallCRDs, "", a.decisionStep)
	}
	return err
}

func (a *attempt) recordPending(ctx workflow.Context) error {
	a.revision.Number, a.orders.committed = a.decision.Revision, true
	revision := a.decision.Recorded
	a.decision.Recorded = nil
	if revision == nil {
		recorded, err := step(ctx, a.release, protocol.RecordPending, "", a.decisionStep)
		if err != nil {
			return err
		}
		revision = &recorded
	}
	a.revision, a.display.status.Revision, a.display.status.Chart = *revision, revision.Number, revision.Chart
	a.orders.reclaiming = false
	if revision.Verb == protocol.VerbRollback {
		a.display.status.SourceRevision = a.decision.Source
	}
	if revision.Resumed {
		a.reach = protocol.ReachSome
	}
	return nil
}

// preHooks leaves what a webhook has kept off the record for later: the apply may be what heals the webhook.
func (a *attempt) preHooks(ctx workflow.Context) (err error) {
	if a.unrecorded, err = a.runHooks(ctx, a.revision.Pre); err != nil || a.unrecorded {
		return err
	}
	return a.cleanUpHooks(ctx, a.revision.Pre, false)
}

func (a *attempt) apply(ctx workflow.Context) (err error) {
	if !a.revision.Applied {
		before := a.reach
		a.reach = protocol.ReachSome
		if a.applied, err = step(ctx, a.release, protocol.Apply, "", func(call protocol.Call) protocol.ApplyStep {
			return protocol.ApplyStep{RevisionStep: a.revisionStep(call), Moment: min(api.Duration(moment), a.request.policy.Timeout/2)}
		}); err != nil {
			if failureOf(err).Untouched {
				a.reach = before
			}
			return err
		}
	}
	a.reach = protocol.ReachAll
	return nil
}

// wait is also where an order that came during the apply takes effect.
func (a *attempt) wait(ctx workflow.Context) error {
	if !*a.request.policy.Wait || a.applied.Awaited == 0 || a.applied.Ready && a.orders.interruption(protocol.Wait.Policy) == nil {
		return nil
	}
	_, err := step(ctx, a.release, protocol.Wait, "", func(call protocol.Call) protocol.RevisionStep {
		call.Deadline = call.Deadline.Add(-time.Duration(a.applied.Waited))
		return a.revisionStep(call)
	})
	return err
}

func (a *attempt) postHooks(ctx workflow.Context) error {
	if a.unrecorded {
		if err := a.cleanUpHooks(ctx, a.revision.Pre, true); err != nil {
			return err
		}
	}
	return a.runEvent(ctx, a.revision.Post)
}

func (a *attempt) recordDeployed(ctx workflow.Context) error {
	return a.recordStatus(ctx, "record deployed", protocol.StatusStep{Last: len(a.revision.Test.Hooks) == 0})
}

func (a *attempt) test(ctx workflow.Context) error {
	if len(a.revision.Test.Hooks) == 0 {
		return nil
	}
	if err := a.runEvent(ctx, a.revision.Test); err != nil {
		return err
	}
	return a.recordStatus(ctx, "record tests", protocol.StatusStep{Tested: true, Last: true})
}

func (a *attempt) deleteObjects(ctx workflow.Context) (err error) {
	if a.reach = protocol.ReachSome; !a.revision.Applied {
		_, err = step(ctx, a.release, protocol.DeleteObjects, "", a.revisionStep)
	}
	return err
}

func (a *attempt) deleteRecords(ctx workflow.Context) error {
	purged, err := step(ctx, a.release, protocol.Purge, "", a.revisionStep)
	a.locked = a.locked && !purged.Unlocked
	return err
}

// conclude turns what run has come to into a result. A revision that has failed or was stopped is
// closed, unless an outage or another run has stopped it.
func (a *attempt) conclude(ctx workflow.Context, err error) result {
	r := result{done: err == nil, decision: a.decision, verb: a.revision.Verb, failed: a.intent.failed}
	switch {
	case r.done && a.decision.Work == protocol.WorkRemedy:
		r.done, r.closed, r.failed = false, true, a.decision.Revision
		r.ending = ending{phase: api.PhaseFailed, message: a.decision.Message, reason: api.ReasonRejected, step: protocol.AcquireLock.Name}
		return r
	case r.done && a.decision.Trial != nil:
		subject := &r.decision.Trial.Subjects[0]
		subject.UID = cmp.Or(subject.UID, a.revision.UID)
		return r
	case r.done:
		return r
	}
	r.ending, _ = endingOf(err)
	if stop, ordered := errors.AsType[*order](err); ordered {
		r.ending, r.order, a.orders.pending = stop.ending(), stop, nil
	}
	if r.step = a.display.status.Step; r.phase == api.PhaseInterrupted || r.phase == api.PhaseSuperseded {
		return r
	}
	if a.revision.Number > 0 {
		if err := a.recordStatus(ctx, "record failure", protocol.StatusStep{Failure: new(r.message), Reach: a.reach}); err != nil {
			then, _ := endingOf(err)
			r.phase, r.message = then.phase, r.message+"\nand then: "+then.message
			return r
		}
	}
	if r.closed = true; a.revision.UID != "" {
		r.failed = a.revision.Number
	}
	return r
}

func (a *attempt) runEvent(ctx workflow.Context, event protocol.Event) error {
	unrecorded, err := a.runHooks(ctx, event)
	if err != nil {
		return err
	}
	return a.cleanUpHooks(ctx, event, unrecorded)
}

func (a *attempt) runHooks(ctx workflow.Context, event protocol.Event) (unrecorded bool, err error) {
	for position, hook := range event.Hooks {
		if hook.Done {
			continue
		}
		title := "hook " + event.Name + " " + hook.Title
		if event.Name == string(protocol.VerbTest) {
			title = "test " + hook.Title
		}
		ran, err := step(ctx, a.release, protocol.RunHook, title, func(call protocol.Call) protocol.HookStep {
			return protocol.HookStep{RevisionStep: a.revisionStep(call), Event: event.Name, Position: position}
		})
		if err != nil {
			return false, err
		}
		unrecorded = unrecorded || ran.Unrecorded
	}
	return unrecorded, nil
}

func (a *attempt) cleanUpHooks(ctx workflow.Context, event protocol.Event, unrecorded bool) (err error) {
	if event.CleanUp || unrecorded {
		_, err = step(ctx, a.release, protocol.CleanUpHooks, "clean up "+event.Name+" hooks", func(call protocol.Call) protocol.HookStep {
			return protocol.HookStep{RevisionStep: a.revisionStep(call), Event: event.Name}
		})
	}
	return err
}

func (a *attempt) recordStatus(ctx workflow.Context, title string, in protocol.StatusStep) error {
	run := step[protocol.StatusStep, protocol.StatusResult]
	if in.Failure == nil {
		run = inlineStep // A failure's clean-up may take long.
	}
	recorded, err := run(ctx, a.release, protocol.RecordStatus, title, func(call protocol.Call) protocol.StatusStep {
		in.RevisionStep, in.Leaves = a.revisionStep(call), a.applied.Leaves && in.Last
		return in
	})
	a.locked = a.locked && !recorded.Unlocked
	return err
}

func (a *attempt) decisionStep(call protocol.Call) protocol.DecisionStep {
	return protocol.DecisionStep{Call: call, Chart: a.chart, Decision: a.decision, Asked: a.intent.lock.Asked}
}

func (a *attempt) revisionStep(call protocol.Call) protocol.RevisionStep {
	return protocol.RevisionStep{Call: call, Revision: a.revision.Ref}
}
