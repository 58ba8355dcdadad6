package workflows

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// historyLength and historySize are where a large run continues as new.
const historyLength, historySize = 8000, 12 << 20

// state is a model.Stack or a model.Rollout. Its JSON is the workflow's input.
type state interface {
	Open(now time.Time)
	Advance(now time.Time)
	Tasks() []model.Task
	Large() bool
	Phase() api.Phase
	Stopping() api.Phase
	IsName(word string) bool
}

// driver lends a state Temporal. It decides nothing, and holds nothing that must outlast a continue-as-new.
type driver struct {
	state state
	core  *model.Core
	run   protocol.Run
	page  func() page

	running map[model.Key]workflow.CancelFunc
	// started has the running tasks in an order that replays.
	started []model.Key
	// children are those that this execution has started, by position.
	children map[int]workflow.ChildWorkflowFuture
	outbox   outbox
	// listed and stopping are what lists of runs have been told.
	listed, stopping api.Phase
	// changed says that there has been an event since the last Advance, and leaving that the execution is about to end.
	changed, leaving bool
	// sampling says that a Soak workflow has yet to end, even if its task has been dropped.
	sampling bool
}

func newDriver(ctx workflow.Context, s state, core *model.Core, run protocol.Run, page func() page) *driver {
	s.Open(workflow.Now(ctx))
	return &driver{
		state: s, core: core, run: run, page: page, listed: api.PhaseProgressing,
		running: map[model.Key]workflow.CancelFunc{}, children: map[int]workflow.ChildWorkflowFuture{},
	}
}

// drive advances the state after each batch of events, until the run ends or its history is full.
func (d *driver) drive(ctx workflow.Context) (protocol.Result, error) {
	// The signals that have come before the first workflow task are part of the first batch.
	workflow.Go(ctx, func(workflow.Context) { d.changed = true })
	for d.awaitEvent(ctx) {
		d.changed = false
		d.state.Advance(workflow.Now(ctx))
		d.leaving = d.core.Result != nil || d.historyIsFull(ctx)
		d.tell(ctx, d.core.Flush())
		d.keepTasksRunning(ctx)
	}
	if result := d.core.Result; result != nil {
		remember(ctx, protocol.MemoPhase, result.Phase)
		index(ctx, d.run, result.Phase)
		if result.Undone { // It has done what it was for.
			return *result, nil
		}
		return *result, closeAs(result.Phase, protocol.Joined("; ", result.Cause, result.Summary), *result)
	}
	remember(ctx, protocol.MemoStartedAt, d.run.StartedAt)
	input, err := packing.Pack(d.state) //workflowcheck:ignore Encoding is deterministic.
	return protocol.Result{}, cmp.Or(err, workflow.NewContinueAsNewError(ctx, workflow.GetInfo(ctx).WorkflowType.Name, input))
}

func (d *driver) historyIsFull(ctx workflow.Context) bool {
	info := workflow.GetInfo(ctx)
	return d.state.Large() && (info.GetCurrentHistoryLength() > historyLength || info.GetCurrentHistorySize() > historySize)
}

// awaitEvent reports false once the execution is to end, and nothing would be lost with it.
// Any task but these two is simply started again.
func (d *driver) awaitEvent(ctx workflow.Context) bool {
	once := func(task model.Key) bool {
		return task.Name == model.StartChild.Name || task.Name == model.RunSoak.Name
	}
	await(ctx, func() bool {
		return d.changed || d.leaving && d.outbox.empty() && workflow.AllHandlersFinished(ctx) && !slices.ContainsFunc(d.started, once)
	})
	return d.changed
}

func (d *driver) happen(ctx workflow.Context, event func()) {
	d.core.Now, d.changed = workflow.Now(ctx), true
	event()
}

func (d *driver) tell(ctx workflow.Context, effects model.Effects) {
	for _, entry := range effects.Journal {
		options := workflow.SideEffectOptions{Summary: protocol.OneLine(escape(summaryOf(entry)), 150)}
		workflow.SideEffectWithOptions(ctx, options, func(workflow.Context) any { return entry })
	}
	if in := effects.Notify; in != nil {
		// After a reset it is there already.
		d.outbox.inTurn(ctx, protocol.NotifyWorkflowID(d.run.ID), func(ctx workflow.Context) { startNotify(ctx, *in) })
	}
	for _, message := range effects.Messages {
		d.outbox.send(ctx, message)
	}
	countOutcomes(ctx, d.run, api.PhaseUnchanged, effects.Unchanged)
	if phase := d.state.Phase(); phase != d.listed && d.core.Result == nil {
		d.listed = phase
		remember(ctx, protocol.MemoOpenPhase, phase)
		index(ctx, d.run, phase)
	}
	if phase := d.state.Stopping(); phase != d.stopping {
		d.stopping = phase
		remember(ctx, protocol.MemoPhase, phase) // Keeps new commands from attaching.
	}
	p := d.page()
	p.notice, p.ended = d.core.Message, d.core.Result != nil
	if notice := d.core.Notice; notice != "" && (p.ended || d.core.Now.Sub(d.core.NoticeAt) > noticeTime) {
		p.notice = strings.TrimSuffix(strings.TrimSuffix(p.notice, notice), "; ")
	}
	p.record = slices.Concat(d.core.Record, d.core.Below)
	slices.SortStableFunc(p.record, func(a, b protocol.Entered) int { return a.At.Compare(b.At) })
	workflow.SetCurrentDetails(ctx, p.markdown())
}

// summaryOf is what the Web UI's timeline shows of an event.
func summaryOf(entry protocol.Journal) string {
	var parts []string
	for _, status := range entry.Releases {
		parts = append(parts, status.Name+" "+string(status.Phase))
	}
	for _, status := range entry.Moved {
		parts = append(parts, status.Name+" "+string(status.Phase))
	}
	if entry.Order != nil {
		parts = append(parts, protocol.Deed(entry.Order.Order))
	}
	return cmp.Or(strings.Join(parts, ", "), entry.Message)
}

// listen makes events of orders, and of the children's answers to them.
func (d *driver) listen(root, ctx workflow.Context, run protocol.Run, kinds []model.OrderKind, unread []protocol.Unread) {
	take := func(ctx workflow.Context, order api.Order) (taken *model.Order) {
		d.happen(ctx, func() { taken = d.core.Take(order) })
		return taken
	}
	leaving := func() bool { return d.leaving && !d.changed }
	listener{kinds, d.state.IsName, take, leaving, &d.core.InForm, run}.listen(root, ctx, unread)
	onEvent(ctx, d, protocol.AnswerSignal, d.core.Replied)
}

func onEvent[T any](ctx workflow.Context, d *driver, signal protocol.Signal[T], event func(T)) {
	onInternal(ctx, signal, func(payload T) { d.happen(ctx, func() { event(payload) }) })
}
