package workflows

import (
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// soak follows an attempt that has succeeded. The lock is free meanwhile: each sample checks that the revision is still the newest.
func (r *release) soak(ctx workflow.Context, done result) result {
	if done.decision.Trial == nil {
		return done
	}
	r.unlock(ctx)
	r.orders.committed = true
	ordered := func() *order { return r.orders.interruption(policies[protocol.TakeSamples.Name]) }
	t := &trial{
		SoakInput: protocol.SoakInput{Call: r.begin(ctx, protocol.TakeSamples.Name, protocol.SoakStep), Trial: *done.decision.Trial},
		ordered:   func() bool { return ordered() != nil }, show: func(note protocol.Note) { r.display.note(ctx, note) },
		ways: "helmflow remediate " + r.in.ID() + " --action skip|rollback",
	}
	r.trial = t
	end, stopped := t.run(ctx)
	r.trial = nil
	subject := t.Trial.Subjects[0]
	after := result{ending: end, verb: subject.Verb, failed: subject.Revision, closed: end.phase == api.PhaseFailed}
	switch {
	case stopped:
		// A cancellation leaves the revision as it is: nothing speaks against it, and the next run soaks it.
		after.order, r.orders.pending = ordered(), nil
		after.ending, after.closed = after.order.ending(), !after.order.cancel && after.order.yieldTo == ""
		if r.display.note(ctx, protocol.Note{Phase: api.PhaseProgressing, Step: protocol.SoakStep}); after.order.signal.Action == api.ActionRollback {
			t.Trial.Subjects[0].Verb = protocol.VerbUpgrade // A person may reject any revision.
			if then := t.record(ctx, after.message); then.phase != "" {
				after.ending, after.closed = then, false
			}
		}
	case end.phase == "":
		done.decision.Message = strings.TrimPrefix(done.decision.Message+"; verified by a soak of "+t.Trial.For.String(), "; ")
		return done
	}
	after.step = protocol.SoakStep
	return after
}

// pardon follows a pause. A person who skips a failed soak lets the revision stay, so the next run must not take it for rejected.
func (r *release) pardon(ctx workflow.Context, paused result) result {
	if paused.reason == api.ReasonSoak && paused.phase == api.PhaseSkipped {
		_, err := execute(ctx, protocol.RecordVerdict, "", protocol.VerdictInput{
			Call: r.begin(ctx, protocol.RecordVerdict.Name, ""), Subjects: []protocol.Subject{{Release: r.in.ID(), Revision: paused.failed}}, Pardon: true,
		})
		if then, _ := endingOf(err); err != nil {
			paused.message += "\nit stays rejected: " + then.message
		}
	}
	return paused
}

func (r *release) resume() deed {
	if r.trial == nil || !r.trial.stalled {
		return r.deed("has no paused soak", func() {})
	}
	return r.deed("goes on with its soak", func() { r.trial.stalled = false })
}
