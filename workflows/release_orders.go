package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// repeatWindow is how long a second retry counts as the first one sent twice.
const repeatWindow = 30 * time.Second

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
		return ending{phase: api.PhaseSuperseded, message: "gave way to the newer run " + o.yieldTo}
	case o.cancel:
		return ending{phase: api.PhaseCancelled, message: "cancelled " + protocol.Asker(o.signal)}
	case o.signal.Action == api.ActionSkip:
		return ending{phase: api.PhaseSkipped, message: "skipped " + protocol.Asker(o.signal)}
	}
	return ending{phase: api.PhaseFailed, message: fmt.Sprintf("%s asked %s", o.signal.Action, protocol.Asker(o.signal))}
}

// orders is what signals have asked of a release, and has not been done yet.
type orders struct {
	pending   *order
	yield     *protocol.Yield
	cancelled bool
	// restart and extend ask for the step under way to be started anew, the latter with a new deadline.
	restart, extend bool
	retriedAt       time.Time
	// committed says that the workflow may have a revision, so that an early yield is too late.
	committed bool
}

// begin carries the orders over into another attempt.
func (o *orders) begin(next intent) {
	o.cancelled, o.committed = o.cancelled && !next.anew, next.failed > 0
	if next.undoes != nil && o.pending != nil && o.pending.cancel {
		o.pending = nil // Cancelling would only lead to the same rollback or uninstall.
	}
}

// interruption returns the order that a step with that policy must stop for, if any.
func (o *orders) interruption(p policy) *order {
	switch {
	case p.uninterruptible:
	case o.pending != nil:
		return o.pending
	case o.yield == nil:
	case o.yield.Now, p.yields && (!o.yield.Early || !o.committed):
		return &order{yieldTo: o.yield.To}
	}
	return nil
}

func (r *release) listen(root, ctx workflow.Context) {
	ignore := func(why string) { r.display.ignore(ctx, why) }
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
	onSignal(ctx, api.SignalRemediate, mine(func(signal api.Signal) { r.remediate(signal, workflow.Now(ctx)) }), ignore)
	onInternal(ctx, protocol.YieldSignal, func(yield protocol.Yield) {
		if o := &r.orders; o.yield == nil || o.yield.Early || yield.Now {
			o.yield = &yield
		}
	})
	onInternal(ctx, protocol.NoteSignal, func(note protocol.Note) {
		if note.Step == r.display.status.Step && !r.display.paused() {
			r.display.note(ctx, note)
		}
	})
}

// cancel leaves an attempt that undoes a failure to finish: it is what cancelling would lead to.
func (r *release) cancel(signal api.Signal) {
	if o := &r.orders; !o.cancelled && r.intent.undoes == nil {
		o.pending = &order{signal: signal, cancel: true}
		o.restart = r.display.retrying // So that a step which no signal stops takes up the shorter limit on faults.
	}
	r.orders.cancelled = true
}

func (r *release) remediate(signal api.Signal, now time.Time) {
	o, lock, working := &r.orders, &r.intent.lock, !r.display.paused()
	switch action := signal.Action; {
	case action == api.ActionExtend:
		o.extend = true
	case o.pending != nil:
	case working && action == api.ActionUnblock:
		if r.display.status.Step == protocol.AcquireLock.Name && !lock.Force {
			lock.Force, lock.Asked, o.restart = true, "asked "+protocol.Asker(signal), true
		}
		o.restart = o.restart || r.display.retrying
	case working && action == api.ActionRollback && lock.Goal == protocol.GoalRollback:
	case working && action == api.ActionUninstall && lock.Goal == protocol.GoalUninstall:
	case working && action == api.ActionRetry && now.Sub(o.retriedAt) < repeatWindow:
	default:
		if action == api.ActionRetry || action == api.ActionUnblock {
			o.retriedAt = now
		}
		o.pending = &order{signal: signal}
	}
}
