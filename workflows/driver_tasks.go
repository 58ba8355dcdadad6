package workflows

import (
	"cmp"
	"errors"
	"slices"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/markdown"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (d *driver) keepTasksRunning(ctx workflow.Context) {
	tasks, wanted := d.state.Tasks(), map[model.Key]bool{}
	for _, task := range tasks {
		wanted[task.Key] = true
	}
	for _, task := range slices.Clone(d.started) {
		if !wanted[task] {
			d.drop(task)
		}
	}
	for _, task := range tasks {
		if d.running[task.Key] == nil && !d.leaving {
			d.begin(ctx, task)
		}
	}
}

func (d *driver) begin(ctx workflow.Context, task model.Task) {
	ctx, d.running[task.Key] = workflow.WithCancel(ctx)
	d.started = append(d.started, task.Key)
	job := task.Job()
	workflow.Go(ctx, func(ctx workflow.Context) {
		err := d.perform(ctx, task.Of, job)
		if ctx.Err() == nil {
			d.drop(task.Key)
			d.happen(ctx, func() { job.End(failure(err)) })
		}
	})
}

// perform needs no activity to await a child that this execution has started.
func (d *driver) perform(ctx workflow.Context, of int, job model.Job) error {
	start, starts := job.Input.(model.Start)
	child, awaits := d.children[of], job.Name == protocol.AwaitRelease.Name || job.Name == protocol.AwaitStack.Name
	switch {
	case starts:
		*job.Output.(*protocol.Execution) = d.startChild(ctx, of, job, start)
	case awaits && child != nil:
		delete(d.children, of)
		outcome.Of(child.Get(ctx, job.Output), job.Output)
	case job.Name == model.RunSoak.Name:
		d.sampling = true
		defer func() { d.sampling = false }()
		return perform(ctx, job)
	case job.Name == protocol.RemoveJobs.Name:
		await(ctx, func() bool { return !d.sampling })
		return perform(ctx, job)
	default:
		return perform(ctx, job)
	}
	return nil
}

func (d *driver) startChild(ctx workflow.Context, of int, job model.Job, start model.Start) protocol.Execution {
	own := workflow.GetInfo(ctx).WorkflowExecution
	var facts markdown.Facts
	facts.Link("Part of", own.ID, pageOf(ctx, protocol.Execution{WorkflowID: own.ID, RunID: own.RunID}))
	facts.Add("Cluster", start.Memo.Cluster.Name)
	facts.Add(start.Label, start.Fact)
	facts.Add("In a terminal:", "helmflow status "+d.run.ID)
	facts.Add(markdown.IfEmpty, markdown.NoWorker)
	options := workflow.ChildWorkflowOptions{
		WorkflowID: start.ID, TaskQueue: job.Queue, StaticSummary: escape(job.Summary), StaticDetails: facts.String(),
		Memo: map[string]any{protocol.MemoRun: start.Memo}, TypedSearchAttributes: outcome.Attributes(start.ID, start.Memo, start.Release),
		ParentClosePolicy: enums.PARENT_CLOSE_POLICY_TERMINATE, // A cancellation would set the failure policy off.
	}
	if d.state.Large() {
		options.ParentClosePolicy = enums.PARENT_CLOSE_POLICY_ABANDON // Continuing as new must not end the children.
	}
	if start.Workflow == protocol.StackWorkflow {
		start.Input, _ = packing.Pack(start.Input) //workflowcheck:ignore Encoding is deterministic, and cannot fail for what has been decoded.
	}
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	d.children[of] = workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), start.Workflow, start.Input)
	var started workflow.Execution
	err := d.children[of].GetChildWorkflowExecution().Get(ctx, &started)
	if _, taken := errors.AsType[*temporal.ChildWorkflowExecutionAlreadyStartedError](err); taken {
		delete(d.children, of)
		return protocol.Execution{WorkflowID: start.ID}
	}
	return protocol.Execution{WorkflowID: start.ID, RunID: cmp.Or(started.RunID, "none")} // Any other error is its end.
}

func (d *driver) drop(task model.Key) {
	d.running[task]()
	delete(d.running, task)
	d.started = slices.DeleteFunc(d.started, func(other model.Key) bool { return other == task })
}
