package workflows

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// historyLength and historySize are where a large run continues as new.
const historyLength, historySize = 8000, 12 << 20

// state is a Stack's or a Rollout's, with what only its workflow knows. Its JSON is the workflow's input.
type state interface {
	Advance(now time.Time)
	Tasks() []model.Task
	Large() bool
	Phase() api.Phase
	Stopping() api.Phase
	IsName(word string) bool
	// perform does a task, and returns the event of its end.
	perform(ctx workflow.Context, task model.Task) (event func())
	page(ctx workflow.Context) page
}

// driver lends a state Temporal. It decides nothing, and holds nothing that must outlast a continue-as-new.
type driver struct {
	state state
	core  *model.Core
	run   protocol.Run

	running map[model.Task]workflow.CancelFunc
	// started has the running tasks in an order that replays.
	started []model.Task
	// children are those that this execution has started, by position.
	children map[int]workflow.ChildWorkflowFuture
	outbox   outbox
	// listed and stopping are what lists of runs have been told.
	listed, stopping api.Phase
	// changed says that there has been an event since the last Advance, and leaving that the execution is about to end.
	changed, leaving bool
}

func newDriver(s state, core *model.Core, run protocol.Run) *driver {
	return &driver{
		state: s, core: core, run: run, listed: api.PhaseProgressing,
		running: map[model.Task]workflow.CancelFunc{}, children: map[int]workflow.ChildWorkflowFuture{},
	}
}

// drive advances the state after each batch of events, until the run ends or its history is full.
func (d *driver) drive(ctx workflow.Context) (protocol.Result, error) {
	// The signals that have come before the first workflow task are part of the first batch.
	workflow.Go(ctx, func(workflow.Context) { d.changed = true })
	for await(ctx, func() bool { return d.changed || d.leaving && d.quiet(ctx) }); d.changed; {
		d.changed = false
		d.state.Advance(workflow.Now(ctx))
		d.leaving = d.core.Result != nil || d.historyIsFull(ctx)
		d.tell(ctx, d.core.Flush())
		d.keepTasksRunning(ctx)
		await(ctx, func() bool { return d.changed || d.leaving && d.quiet(ctx) })
	}
	if result := d.core.Result; result != nil {
		remember(ctx, protocol.MemoPhase, result.Phase)
		index(ctx, d.run, result.Phase)
		return *result, closeAs(result.Phase, result.Summary, *result)
	}
	remember(ctx, protocol.MemoStartedAt, d.run.StartedAt)
	input, err := packing.Pack(d.state) //workflowcheck:ignore Encoding is deterministic.
	return protocol.Result{}, cmp.Or(err, workflow.NewContinueAsNewError(ctx, workflow.GetInfo(ctx).WorkflowType.Name, input))
}

func (d *driver) historyIsFull(ctx workflow.Context) bool {
	info := workflow.GetInfo(ctx)
	return d.state.Large() && (info.GetCurrentHistoryLength() > historyLength || info.GetCurrentHistorySize() > historySize)
}

// quiet reports whether nothing would be lost with this execution. Any other task is simply started again.
func (d *driver) quiet(ctx workflow.Context) bool {
	once := func(task model.Task) bool { return task.Kind == model.StartChild || task.Kind == model.Sample }
	return d.outbox.empty() && workflow.AllHandlersFinished(ctx) && !slices.ContainsFunc(d.started, once)
}

func (d *driver) happen(ctx workflow.Context, event func()) {
	d.core.Now, d.changed = workflow.Now(ctx), true
	event()
}

func (d *driver) keepTasksRunning(ctx workflow.Context) {
	tasks, wanted := d.state.Tasks(), map[model.Task]bool{}
	for _, task := range tasks {
		wanted[task] = true
	}
	for _, task := range slices.Clone(d.started) {
		if !wanted[task] {
			d.drop(task)
		}
	}
	for _, task := range tasks {
		if d.running[task] == nil && !d.leaving {
			d.begin(ctx, task)
		}
	}
}

func (d *driver) begin(ctx workflow.Context, task model.Task) {
	ctx, d.running[task] = workflow.WithCancel(ctx)
	d.started = append(d.started, task)
	workflow.Go(ctx, func(ctx workflow.Context) {
		event := func() {}
		if task.Kind == model.Sleep {
			_ = workflow.Sleep(ctx, task.Until.Sub(workflow.Now(ctx))) // It fails only if it was dropped.
		} else {
			event = d.state.perform(ctx, task)
		}
		if ctx.Err() == nil {
			d.drop(task)
			d.happen(ctx, event)
		}
	})
}

func (d *driver) drop(task model.Task) {
	d.running[task]()
	delete(d.running, task)
	d.started = slices.DeleteFunc(d.started, func(other model.Task) bool { return other == task })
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
		d.outbox.send(ctx, message.To, message.Payload)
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
	p := d.state.page(ctx)
	p.notice, p.record, p.ended = d.core.Message, d.core.Record, d.core.Result != nil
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
func (d *driver) listen(root, ctx workflow.Context, kinds []model.OrderKind, unread []protocol.Unread) {
	take := func(ctx workflow.Context, order api.Order) (taken *model.Order) {
		d.happen(ctx, func() { taken = d.core.Take(order) })
		return taken
	}
	listener{kinds, d.state.IsName, take, func() bool { return d.leaving && !d.changed }}.listen(root, ctx, unread)
	onEvent(ctx, d, protocol.AnswerSignal, d.core.Replied)
}

func onEvent[T any](ctx workflow.Context, d *driver, signal string, event func(T)) {
	onInternal(ctx, signal, func(payload T) { d.happen(ctx, func() { event(payload) }) })
}

// startChild starts a release or a Stack. The execution has no run ID if another workflow has the ID.
func startChild[In any](ctx workflow.Context, d *driver, i int, kind string, options workflow.ChildWorkflowOptions, in In) protocol.Execution {
	options.ParentClosePolicy = enums.PARENT_CLOSE_POLICY_TERMINATE // A cancellation would set the failure policy off.
	if d.state.Large() {
		options.ParentClosePolicy = enums.PARENT_CLOSE_POLICY_ABANDON // Continuing as new must not end the children.
	}
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	d.children[i] = workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), kind, in)
	var started workflow.Execution
	err := d.children[i].GetChildWorkflowExecution().Get(ctx, &started)
	if _, taken := errors.AsType[*temporal.ChildWorkflowExecutionAlreadyStartedError](err); taken {
		delete(d.children, i)
		return protocol.Execution{WorkflowID: options.WorkflowID}
	}
	return protocol.Execution{WorkflowID: options.WorkflowID, RunID: cmp.Or(started.RunID, "none")} // Any other error is its end.
}

// awaitChild returns the zero value for a child that was ended from outside. One that this execution has not started,
// whose result does not arrive as an event, is left to rejoin.
func awaitChild[Out any](ctx workflow.Context, d *driver, i int, rejoin func() Out) (result Out) {
	child, own := d.children[i]
	if !own {
		return rejoin()
	}
	delete(d.children, i)
	var zero Out
	if err := child.Get(ctx, &result); !outcome.Of(err, &result) {
		return zero
	}
	return result
}

// open reads a run's input, and refuses one that must not run.
func open[T any](ctx workflow.Context, input json.RawMessage, run func(*T) *protocol.Run) (*T, error) {
	var envelope packing.Envelope
	_ = json.Unmarshal(input, &envelope) //workflowcheck:ignore Decoding is deterministic, and Unpack reports its errors.
	if err := admitFormat(envelope.Version); err != nil {
		return nil, err
	}
	s, err := packing.Unpack[T](input) //workflowcheck:ignore Decoding is deterministic.
	if err != nil {
		return nil, err
	}
	return &s, admitRun(ctx, run(&s))
}

func refuse(err error) (protocol.Result, error) {
	result := protocol.Result{Phase: api.PhaseFailed, Summary: err.Error()}
	return result, closeAs(result.Phase, result.Summary, result)
}
