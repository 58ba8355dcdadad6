package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/precedence"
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
	case o.yield != nil && precedence.GivesWay(o.stage(p), *o.yield):
		return &order{yieldTo: o.yield.To}
	}
	return nil
}

func (o *orders) stage(p policy) precedence.Stage {
	switch {
	case !p.yields:
		return precedence.Writing
	case o.committed:
		return precedence.Waiting
	}
	return precedence.Preparing
}

func (r *release) listen(root, ctx workflow.Context) {
	r.desk = desk{
		names: []string{api.SignalCancel, api.SignalRemediate, api.SignalResume}, judge: r.judge, show: r.display.notify,
		isName: func(word string) bool { return word == r.in.ID() || word == r.in.Name },
	}
	r.desk.write = func(_ workflow.Context, entry protocol.Entered) {
		if parent := workflow.GetInfo(ctx).ParentWorkflowExecution; parent != nil {
			entry.Release, r.entering = r.in.ID(), r.entering+1
			sent := workflow.SignalExternalWorkflow(ctx, parent.ID, "", protocol.OrderSignal, entry.Order)
			workflow.Go(ctx, func(ctx workflow.Context) {
				_ = sent.Get(ctx, nil) // The Stack may have been terminated.
				r.entering--
			})
		}
	}
	r.desk.open(root, ctx)
	onInternal(ctx, protocol.YieldSignal, func(yield protocol.Yield) {
		if o := &r.orders; o.yield == nil || o.yield.Early || yield.Now {
			o.yield = &yield
		}
	})
	onInternal(ctx, protocol.NoteSignal, func(note protocol.Note) {
		followsThrough := note.Step == protocol.RecordPending.Name && r.display.status.Step == protocol.AcquireLock.Name
		if (note.Step == r.display.status.Step || followsThrough && revised(ctx)) && !r.display.paused() {
			r.display.note(ctx, note)
		}
	})
}

func (r *release) judge(ctx workflow.Context, sent namedSignal, strict bool) (deed, error) {
	signal := sent.signal
	if err := onlyOn(r.in.Cluster, signal); strict && err != nil {
		return deed{}, err
	}
	switch {
	case signal.Release != "" && !r.desk.isName(signal.Release):
		return deed{}, fmt.Errorf("it is for another release, %s", signal.Release)
	case sent.name == api.SignalCancel:
		return r.cancel(signal), nil
	case sent.name == api.SignalResume, r.trial != nil && signal.Action == api.ActionUnblock:
		return r.resume(), nil
	case r.trial != nil && signal.Action == api.ActionExtend:
		return deed{}, fmt.Errorf("%s soaks, which has no timeout to extend", r.in.ID())
	}
	return r.remediate(signal, workflow.Now(ctx))
}

func (r *release) deed(answer string, do func()) deed {
	return deed{answer: r.in.ID() + " " + answer, do: func(workflow.Context) { do() }}
}

// cancel leaves an attempt that undoes a failure to finish: it is what cancelling would lead to.
func (r *release) cancel(signal api.Signal) deed {
	o := &r.orders
	switch {
	case r.intent.undoes != nil:
		return r.deed(fmt.Sprintf("finishes its %s, and then ends", r.intent.lock.Goal), func() { o.cancelled = true })
	case o.cancelled:
		return r.deed("is being cancelled already", func() {})
	}
	return r.deed("is cancelled "+protocol.Asker(signal), func() {
		o.cancelled, o.pending = true, &order{signal: signal, cancel: true}
		o.restart = r.display.retrying // So that a step which no signal stops takes up the shorter limit on faults.
	})
}

func (r *release) remediate(signal api.Signal, now time.Time) (deed, error) {
	o, goal, working := &r.orders, r.intent.lock.Goal, !r.display.paused()
	switch action := signal.Action; {
	case action == api.ActionExtend:
		return r.deed("starts its timeout anew", func() { o.extend = true }), nil
	case o.pending != nil && (o.pending.cancel || o.pending.signal.Action != action):
		return deed{}, fmt.Errorf("%s is still carrying out an earlier order (%s); send this one again afterwards", r.in.ID(), o.pending.ending().message)
	case working && action == api.ActionUnblock && o.pending == nil:
		return r.unblock(signal), nil
	case o.pending != nil,
		working && action == api.ActionRollback && goal == protocol.GoalRollback,
		working && action == api.ActionUninstall && goal == protocol.GoalUninstall,
		working && action == api.ActionRetry && now.Sub(o.retriedAt) < repeatWindow:
		return r.deed(fmt.Sprintf("is at a %s already", action), func() {}), nil //nolint:nilerr // A pending order is no error.
	}
	return r.deed(fmt.Sprintf("stops for the %s asked %s", signal.Action, protocol.Asker(signal)), func() {
		if signal.Action == api.ActionRetry || signal.Action == api.ActionUnblock {
			o.retriedAt = now
		}
		o.pending = &order{signal: signal}
	}), nil
}

func (r *release) unblock(signal api.Signal) deed {
	o, lock := &r.orders, &r.intent.lock
	switch {
	case r.display.status.Step == protocol.AcquireLock.Name && !lock.Force:
		return r.deed("takes the lock now", func() { lock.Force, lock.Asked, o.restart = true, "asked "+protocol.Asker(signal), true })
	case r.display.retrying:
		return r.deed("tries again now", func() { o.restart = true })
	}
	return r.deed(fmt.Sprintf("has nothing to unblock: it is at the step %q", r.display.status.Step), func() {})
}
