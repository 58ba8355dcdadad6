package workflows

import (
	"encoding/json"
	"strconv"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// rejoinTime bounds one try at AwaitStack, which sends no heartbeats: those of a fleet would all queue for one workflow.
const rejoinTime = 2 * time.Minute

// rollout turns the tasks of a model.Rollout into calls of Temporal, and their results into events.
type rollout struct {
	*model.Rollout
	driver *driver
}

func rolloutWorkflow(root workflow.Context, input json.RawMessage) (protocol.Result, error) {
	ctx, _ := workflow.NewDisconnectedContext(root)
	opened, err := open(ctx, input, func(r *model.Rollout) *protocol.Run { return &r.Run })
	if err != nil {
		return refuse(err)
	}
	r := &rollout{Rollout: opened}
	r.Open(workflow.Now(ctx))
	d := newDriver(r, &r.Core, r.Run)
	r.driver = d
	d.listen(root, ctx, rolloutOrders, r.Unread)
	r.Unread = nil
	onEvent(ctx, d, protocol.NoteSignal, r.ChildNoted)
	onEvent(ctx, d, protocol.HandOverSignal, func(sent protocol.HandOver) {
		r.HandedOver(sent)
		remember(ctx, protocol.MemoLateBundles, r.LateBundles)
	})
	return d.drive(ctx)
}

func (r *rollout) perform(ctx workflow.Context, task model.Task) (event func()) {
	i := task.Of
	cluster, call := r.ChildInput(i).Cluster, r.Call(i)
	switch task.Kind {
	case model.FindWorker:
		worker, err := visit(ctx, protocol.FindWorker, cluster, limits{end: r.WorkerTimeout(i)}, &protocol.None{}, &call)
		return func() { r.FoundWorker(i, worker, failure(err)) }
	case model.StartChild:
		execution := r.startStack(ctx, i)
		return func() { r.Started(i, execution) }
	case model.AwaitChild:
		result := awaitChild(ctx, r.driver, i, func() protocol.Result {
			return awaitStack(ctx, cluster.Queue, cluster.Name, r.Members[i].Execution.WorkflowID, rejoinTime)
		})
		return func() { r.ChildEnded(i, result) }
	case model.FindRejected:
		found, _ := visit(ctx, protocol.FindRejected, cluster, briefly, &call, &call)
		return func() { r.FoundRejected(i, found) }
	case model.RecordRejection:
		in := protocol.UndoInput{CheckInput: protocol.CheckInput{Call: call}, Undo: r.Undo()}
		_, _ = visit(ctx, protocol.RecordRejection, cluster, briefly, &in, &in.Call)
		return func() { r.Visited(i) }
	case model.Preview:
		in := r.PreviewInput(i)
		seen, err := visit(ctx, protocol.Preview, cluster, previewTime, &in, &in.Call)
		return func() { r.Previewed(i, seen, failure(err)) }
	}
	in := r.HoldInput()
	_, _ = visit(ctx, protocol.FindHold, r.ChildInput(r.Question.HeldOn).Cluster, patiently, &in, &in.Call)
	return r.FoundHold
}

func (r *rollout) startStack(ctx workflow.Context, i int) protocol.Execution {
	in, operation, summary := r.ChildInput(i), r.Operation, "cluster "
	if in.Undo != nil {
		operation, summary = api.OperationRollback, "undo cluster "
	}
	input, _ := packing.Pack(in) //workflowcheck:ignore Encoding is deterministic, and cannot fail for what has been decoded.
	return startChild(ctx, r.driver, i, protocol.StackWorkflow, workflow.ChildWorkflowOptions{
		WorkflowID:            protocol.ClusterWorkflowID(r.Run.ID, in.Cluster.Name),
		TaskQueue:             in.Cluster.Queue,
		StaticSummary:         summary + escape(in.Cluster.Name),
		StaticDetails:         childDetails(ctx, in.Cluster, "Wave", strconv.Itoa(r.Clusters[i].Wave)),
		Memo:                  map[string]any{protocol.MemoRun: in.Memo(operation)},
		TypedSearchAttributes: attributes(r.Run, in.Cluster),
	}, input)
}

// awaitStack returns an empty result for a workflow that was ended from outside.
func awaitStack(ctx workflow.Context, queue, name, workflowID string, try time.Duration) (result protocol.Result) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		Summary: "of " + escape(name), TaskQueue: queue, StartToCloseTimeout: try,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: quick, MaximumInterval: time.Second},
	})
	_ = workflow.ExecuteActivity(ctx, protocol.AwaitStack.Name, workflowID).Get(ctx, &result)
	return result
}

func (r *rollout) page(ctx workflow.Context) page {
	p := page{headline: "Rollout of " + r.Run.Stack, columns: []string{"Wave", "Cluster", "Phase", "Detail"}}
	p.links, p.linked = map[int]string{}, 1
	if r.Awaited != 0 {
		p.approval = r.Approval
	}
	for i, m := range r.WorthALook() {
		if m.Execution.RunID != "" {
			p.links[i] = pageOf(ctx, m.Execution)
		}
		p.rows = append(p.rows, []string{strconv.Itoa(m.Status.Wave), m.Status.Name, string(m.Status.Phase), m.Status.Message})
	}
	p.more, p.signals = len(r.Members)-len(p.rows), signalsHelp(rolloutOrders, "cluster or release")
	return p
}
