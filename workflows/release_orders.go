package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// repeatWindow is how long a second retry counts as the first one sent twice.
const repeatWindow = 30 * time.Second

// order is a demand to stop the step under way: a cancellation, an action of
// force-remediate, a newer run's claim, or a pause.
type order struct {
	signal  api.Signal
	cancel  bool
	yieldTo string
	// paused says that the Stack takes the release back until its pause is over.
	paused bool
}

func (o *order) Error() string { return o.ending().message }

func (o *order) ending() ending {
	switch {
	case o.paused:
		return ending{phase: api.PhaseCancelled, message: "its run is paused", reason: api.ReasonHeld}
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
	// reclaiming says that a revision from before a restart is not this workflow's yet, so that no order could close it.
	reclaiming bool
	// record has the last few.
	record []api.Order
}

// begin carries the orders over into another attempt.
func (o *orders) begin(next intent) {
	o.cancelled, o.committed = o.cancelled && !next.anew, next.failed > 0
	if next.undoes != nil && o.pending != nil && o.pending.cancel {
		o.pending = nil // Cancelling would only lead to the same rollback or uninstall.
	}
}

// interruption returns the order that a step with that policy must stop for, if any.
func (o *orders) interruption(p protocol.Policy) *order {
	switch {
	case p.Uninterruptible, o.reclaiming:
	case o.pending != nil:
		return o.pending
	case o.yield != nil && precedence.GivesWay(o.stage(p), *o.yield):
		return &order{yieldTo: o.yield.To, paused: o.yield.Paused}
	}
	return nil
}

func (o *orders) stage(p protocol.Policy) precedence.Stage {
	switch {
	case !p.Yields:
		return precedence.Writing
	case o.committed:
		return precedence.Waiting
	}
	return precedence.Preparing
}

// releaseObeys has what a release does for each order that it takes. The answer follows the release's name.
var releaseObeys = map[string]func(*release, api.Order) (answer string, refusal error){
	api.SignalCancel:    (*release).cancel,
	api.SignalRemediate: (*release).remediate,
	api.SignalResume:    (*release).resume,
}

func (r *release) listen(root, ctx workflow.Context) {
	onRecord := len(r.resumed().Unread) // The Stack has those from before a restart.
	take := func(ctx workflow.Context, order api.Order) *model.Order {
		order, onRecord = r.obey(ctx, order), onRecord-1
		if onRecord < 0 {
			r.reply(ctx, protocol.Entered{Order: order})
		}
		return &model.Order{Entered: protocol.Entered{Order: order}, State: model.OrderSettled}
	}
	onInternal(ctx, protocol.OrderSignal, func(relay protocol.Entered) {
		relay.Order = r.obey(ctx, relay.Order)
		if relay.Number != 0 {
			r.reply(ctx, relay)
		}
	})
	onInternal(ctx, protocol.YieldSignal, func(yield protocol.Yield) {
		if o := &r.orders; o.yield == nil || o.yield.Early || yield.Now {
			o.yield = &yield
		}
	})
	onInternal(ctx, protocol.NoteSignal, func(note protocol.Note) {
		followsThrough := note.Step == protocol.RecordPending.Name && r.display.status.Step == protocol.AcquireLock.Name
		if (note.Step == r.display.status.Step || followsThrough) && !r.display.paused() {
			r.display.note(ctx, note)
		}
	})
	for _, action := range actions {
		offer(ctx, string(action.name), action.help)
	}
	listener{releaseOrders, r.isName, take, func() bool { return true }, nil, r.in.Run}.listen(root, ctx, r.resumed().Unread)
}

func (r *release) isName(word string) bool { return word == r.in.ID() || word == r.in.Name }

func (r *release) reply(ctx workflow.Context, relay protocol.Entered) {
	if parent := workflow.GetInfo(ctx).ParentWorkflowExecution; parent != nil {
		relay.From = r.in.ID()
		r.outbox.send(ctx, protocol.AnswerSignal.To(protocol.Execution{WorkflowID: parent.ID}, relay))
	}
}

// obey returns the order with its answer.
func (r *release) obey(ctx workflow.Context, order api.Order) api.Order {
	if !order.Refused {
		answer, err := r.judge(order)
		order.Answer, order.Refused = r.in.ID()+" "+answer, err != nil
		if err != nil {
			order.Answer = err.Error()
		}
	}
	r.orders.record = append(r.orders.record[max(len(r.orders.record)+1-model.KeptOrders, 0):], model.OnRecord(order))
	r.display.notice = model.Notice(order, workflow.Now(ctx))
	r.display.record = nil
	for _, kept := range r.orders.record {
		r.display.record = append(r.display.record, protocol.Entered{Order: kept})
	}
	r.display.show(ctx)
	return order
}

func (r *release) judge(order api.Order) (string, error) {
	if order.Release != "" && !r.isName(order.Release) {
		return "", fmt.Errorf("it is for another release, %s", order.Release)
	}
	if err := model.OnlyOn(r.in.Cluster, order.Signal); err != nil {
		return "", err
	}
	return releaseObeys[order.Name](r, order)
}

// cancel leaves an attempt that undoes a failure to finish: it is what cancelling would lead to.
func (r *release) cancel(sent api.Order) (string, error) {
	o, again := &r.orders, r.orders.cancelled
	o.cancelled = true
	switch {
	case r.intent.undoes != nil:
		return fmt.Sprintf("finishes its %s, and then ends", r.intent.lock.Goal), nil
	case again:
		return "is being cancelled already", nil
	}
	o.pending = &order{signal: sent.Signal, cancel: true}
	o.restart = r.display.retrying // So that a step which no signal stops takes up the shorter limit on faults.
	return "is cancelled " + protocol.Asker(sent.Signal), nil
}

func (r *release) remediate(sent api.Order) (string, error) {
	o, goal, working, soaks := &r.orders, r.intent.lock.Goal, !r.display.paused(), r.trial.Stage != ""
	switch action := sent.Action; {
	case soaks && action == api.ActionUnblock:
		return r.resume(sent)
	case soaks && action == api.ActionExtend:
		return "", fmt.Errorf("%s soaks, which has no timeout to extend", r.in.ID())
	case action == api.ActionExtend:
		o.extend = true
		return "starts its timeout anew", nil
	case action == api.ActionStopHooks && working && r.display.status.Step == protocol.AcquireLock.Name:
		r.intent.lock.ReplaceHooks, o.restart = true, true
		return "deletes the hooks that it waits for", nil
	case action == api.ActionStopHooks:
		return "", fmt.Errorf("%s waits for no earlier hook: retry replaces its own, and after rollback this stops them", r.in.ID())
	case o.pending != nil && (o.pending.cancel || o.pending.signal.Action != action):
		const busy = "%s is still carrying out an earlier order (%s); send this one again afterwards"
		return "", fmt.Errorf(busy, r.in.ID(), o.pending.ending().message)
	case working && action == api.ActionUnblock && o.pending == nil:
		return r.unblock(sent.Signal), nil
	case o.pending != nil,
		working && action == api.ActionRollback && goal == protocol.GoalRollback,
		working && action == api.ActionUninstall && goal == protocol.GoalUninstall,
		working && action == api.ActionRetry && sent.At.Sub(o.retriedAt) < repeatWindow:
		return fmt.Sprintf("is at a %s already", action), nil //nolint:nilerr // A pending order is no error.
	case action == api.ActionRetry || action == api.ActionUnblock:
		o.retriedAt = sent.At
	}
	o.pending = &order{signal: sent.Signal}
	return fmt.Sprintf("stops for the %s asked %s", sent.Action, protocol.Asker(sent.Signal)), nil
}

func (r *release) unblock(signal api.Signal) string {
	switch lock := &r.intent.lock; {
	case r.display.status.Step == protocol.AcquireLock.Name && !lock.Force:
		lock.Force, lock.Asked, r.orders.restart = true, "asked "+protocol.Asker(signal), true
		return "takes the lock now"
	case r.display.retrying:
		r.orders.restart = true
		return "tries again now"
	}
	return fmt.Sprintf("has nothing to unblock: it is at the step %q", r.display.status.Step)
}

func (r *release) resume(api.Order) (string, error) {
	if r.trial.Stage != model.SoakPaused {
		return "has no paused soak", nil
	}
	r.trial.Resume()
	return "goes on with its soak", nil
}
