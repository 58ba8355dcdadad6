package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/protocol"
)

const (
	// repeatWindow is how long a second retry counts as the first one sent twice.
	repeatWindow = 30 * time.Second
	// maxNotes bounds what one release adds to its Stack's history.
	maxNotes = 60
)

// order is a demand to stop the step under way: a cancellation, an action of
// force-remediate, or a newer run's claim.
type order struct {
	signal  api.Signal
	cancel  bool
	yieldTo string
}

func (o *order) Error() string { return o.ending().message }

func (o *order) ending() ending {
	switch {
	case o.yieldTo != "":
		return ending{api.PhaseSuperseded, "gave way to the newer run " + o.yieldTo}
	case o.cancel:
		return ending{api.PhaseCancelled, "cancelled " + protocol.Asker(o.signal)}
	case o.signal.Action == api.ActionSkip:
		return ending{api.PhaseSkipped, "skipped " + protocol.Asker(o.signal)}
	}
	return ending{api.PhaseFailed, fmt.Sprintf("%s asked %s", o.signal.Action, protocol.Asker(o.signal))}
}

// orders is what signals have asked of a release.
type orders struct {
	pending   *order
	yield     *protocol.Yield
	cancelled bool
	// restart and extend ask for the step under way to be started anew, the latter with a new deadline.
	restart, extend bool
	retriedAt       time.Time

	paused, retrying bool
	notes            int
	ignored          string
}

// interruption returns the order that a step with that policy must stop for, if any.
func (r *release) interruption(p policy) error {
	switch {
	case p.insists:
	case r.pending != nil:
		return r.pending
	case r.yield == nil:
	case r.yield.Now, p.yields && (!r.yield.Early || !r.recorded && r.made == 0):
		return &order{yieldTo: r.yield.To}
	}
	return nil
}

func (r *release) listen(root, ctx workflow.Context) {
	ignore := func(why string) { r.ignored = why; r.show(ctx) }
	mine := func(obey func(api.Signal)) func(api.Signal) {
		return func(signal api.Signal) {
			if signal.Release != "" && signal.Release != r.in.ID() && signal.Release != r.in.Name {
				ignore("it is for another release, " + signal.Release)
				return
			}
			obey(signal)
		}
	}
	onCancel(root, ctx, r.cancel)
	onSignal(ctx, api.SignalCancel, mine(r.cancel), ignore)
	onSignal(ctx, api.SignalRemediate, mine(func(signal api.Signal) { r.remediate(ctx, signal) }), ignore)
	onInternal(ctx, protocol.YieldSignal, func(yield protocol.Yield) {
		if r.yield == nil || r.yield.Early || yield.Now {
			r.yield = &yield
		}
	})
	onInternal(ctx, protocol.NoteSignal, func(note protocol.Note) {
		if note.Step == r.status.Step && !r.paused {
			r.note(ctx, note)
		}
	})
}

// cancel leaves a remediation to finish: it is what cancelling would lead to.
func (r *release) cancel(signal api.Signal) {
	if !r.cancelled && r.after == nil {
		r.pending = &order{signal: signal, cancel: true}
		r.restart = r.retrying // So that a step which insists takes up the shorter patience.
	}
	r.cancelled = true
}

func (r *release) remediate(ctx workflow.Context, signal api.Signal) {
	switch action := signal.Action; {
	case action == api.ActionExtend:
		r.extend = true
	case r.pending != nil:
	case action == api.ActionUnblock && !r.paused:
		if r.status.Step == protocol.AcquireLock.Name && !r.aim.Force {
			r.aim.Force, r.aim.Asked, r.restart = true, "asked "+protocol.Asker(signal), true
		}
		r.restart = r.restart || r.retrying
	case action == api.ActionRollback && r.aim.Goal == protocol.GoalRollback && !r.paused:
	case action == api.ActionUninstall && r.aim.Goal == protocol.GoalUninstall && !r.paused:
	case action == api.ActionRetry && !r.paused && workflow.Now(ctx).Sub(r.retriedAt) < repeatWindow:
	default:
		if action == api.ActionRetry || action == api.ActionUnblock {
			r.retriedAt = workflow.Now(ctx)
		}
		r.pending = &order{signal: signal}
	}
}

// begin shows a new step. The Stack hears of it only if it was shown a slow one before.
func (r *release) begin(ctx workflow.Context, step string) {
	if r.status.Message != "" {
		r.note(ctx, protocol.Note{Phase: api.PhaseProgressing, Step: step})
		return
	}
	r.status.Step = step
	r.show(ctx)
}

// note shows what the release is at, here and in its Stack.
func (r *release) note(ctx workflow.Context, note protocol.Note) {
	turned := note.Phase != r.status.Phase
	r.status.Phase, r.status.Step, r.status.Message, r.retrying = note.Phase, note.Step, note.Message, note.Retrying
	r.show(ctx)
	if turned {
		index(ctx, r.in.Run, note.Phase)
	}
	if parent := workflow.GetInfo(ctx).ParentWorkflowExecution; parent != nil && (turned || r.notes < maxNotes) {
		r.notes++
		note.Release = r.in.ID()
		workflow.SignalExternalWorkflow(ctx, parent.ID, "", protocol.NoteSignal, note)
	}
}
