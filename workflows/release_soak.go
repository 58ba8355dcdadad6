package workflows

import (
	"cmp"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// soak follows an attempt that has succeeded. The lock is free meanwhile: each sample checks that the revision is still the newest.
func (r *release) soak(ctx workflow.Context, done result) result {
	if done.decision.Trial == nil {
		return done
	}
	r.unlock(ctx)
	r.orders.committed = true
	ordered := func() *order { return r.orders.interruption(protocol.TakeSamples.Policy) }
	r.trial = model.NewSoak(r.begin(ctx, protocol.TakeSamples.Name, protocol.SoakStep), *done.decision.Trial)
	defer func() { r.trial = model.Soak{} }()
	stopped := func() bool { return r.trial.Stoppable() && ordered() != nil }
	for r.trial.Advance(workflow.Now(ctx)); r.trial.Stage != model.SoakEnded && !stopped(); r.trial.Advance(workflow.Now(ctx)) {
		r.soakOn(ctx, stopped)
	}
	subject, end := r.trial.Trial.Subjects[0], r.trial.Outcome
	after := result{verb: subject.Verb, failed: subject.Revision, closed: end.Phase == api.PhaseFailed}
	after.ending = ending{phase: end.Phase, message: end.Message, reason: end.Reason}
	switch {
	case stopped():
		after.order, r.orders.pending = ordered(), nil
		after = r.soakStopped(ctx, after)
		r.trial.Stop(model.Ending{})
		if r.trial.Stage != model.SoakEnded {
			r.soakOn(ctx, stopped)
		}
	case end.Phase == "":
		done.decision.Message = protocol.Joined("; ", done.decision.Message, r.trial.Verified())
		return done
	}
	after.step = protocol.SoakStep
	return after
}

// soakOn takes the soak through the stage that it is at.
func (r *release) soakOn(ctx workflow.Context, stopped func() bool) {
	rejects := r.trial.Stage == model.SoakRecording && r.trial.Outcome.Phase != ""
	if r.trial.Stoppable() {
		r.display.note(ctx, r.trial.Note(r.in.Cluster.Address(r.in.Release)))
	} else if rejects && r.request.isLast(r.intent, r.trial.Trial.Subjects[0].Verb) {
		r.display.note(ctx, protocol.Note{Phase: api.PhaseProgressing, Step: protocol.SoakStep, Message: r.trial.Outcome.Message, Rejected: true})
	}
	var ended *model.Ending
	stage, job := r.trial.Stage, r.trial.Task().Job()
	jobCtx, stop := workflow.WithCancel(ctx)
	defer stop()
	workflow.Go(jobCtx, func(ctx workflow.Context) { ended = new(failure(perform(ctx, job))) })
	await(ctx, func() bool { return ended != nil || r.trial.Stage != stage || stopped() })
	if ended != nil {
		job.End(*ended)
	} else if r.trial.Trial.RunsJobs() {
		stop()
		await(ctx, func() bool { return ended != nil })
	}
}

// soakStopped follows an order. A cancellation leaves the revision as it is: nothing speaks against it, and the next run soaks it.
func (r *release) soakStopped(ctx workflow.Context, after result) result {
	after.ending, after.closed = after.order.ending(), !after.order.cancel && after.order.yieldTo == ""
	r.display.note(ctx, protocol.Note{Phase: api.PhaseProgressing, Step: protocol.SoakStep})
	if after.order.cancel || after.order.signal.Action != api.ActionRollback {
		return after
	}
	verdict := r.trial.VerdictInput()
	verdict.Subjects[0].Verb = protocol.VerbUpgrade // A person may reject any revision.
	verdict.Rejection, verdict.Remedy = after.message, protocol.GoalRollback
	_, err := execute(ctx, protocol.RecordVerdict, "", "", verdict)
	if then := model.Blameless(failure(err)); then.Phase != "" {
		after.ending, after.closed = ending{phase: then.Phase, message: then.Message}, false
	}
	return after
}

// pardon follows a pause. A person who skips a failed soak lets the revision stay, so the next run must not take it for rejected.
func (r *release) pardon(ctx workflow.Context, paused result) result {
	if paused.reason == api.ReasonSoak && paused.phase == api.PhaseSkipped {
		_, err := execute(ctx, protocol.RecordVerdict, "", "", protocol.VerdictInput{
			Call: r.begin(ctx, protocol.RecordVerdict.Name, ""), Subjects: []protocol.Subject{{Release: r.in.ID(), Revision: paused.failed}}, Pardon: true,
		})
		if then, _ := endingOf(err); err != nil {
			paused.message += "\nit stays rejected: " + then.message
		}
	}
	return paused
}

// commit follows the success of a release that has no Stack.
func (r *release) commit(ctx workflow.Context, success ending) ending {
	in := protocol.CheckInput{Call: r.begin(ctx, protocol.Commit.Name, ""), Releases: []string{r.in.ID()}}
	done, err := execute(ctx, protocol.Commit, "", "", in)
	then := model.Committed(done, failure(err))
	return ending{phase: cmp.Or(then.Phase, success.phase), message: protocol.Joined("; ", success.message, then.Message)}
}
