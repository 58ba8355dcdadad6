package activities

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// How long a local command must have stood still before another takes a release from it: as long as its Lease
// would have held on another machine, or, once a person has asked, long enough to be sure.
const (
	stillUnasked = 15 * time.Second
	stillIfAsked = 3 * time.Second
)

// holder describes an open workflow, or returns nil. One whose command has died is ended here.
func (a *activities) holder(ctx context.Context, execution protocol.Execution) (*workflowpb.WorkflowExecutionInfo, error) {
	described, err := a.config.Client.DescribeWorkflowExecution(ctx, execution.WorkflowID, execution.RunID)
	info := described.GetWorkflowExecutionInfo()
	if err == nil && a.config.Local != nil && a.config.Local.Reap(ctx, info) {
		return nil, nil
	}
	if err != nil || !outcome.Open(info) {
		return nil, unlessGone(err)
	}
	return info, nil
}

func unlessGone(err error) error {
	if _, gone := errors.AsType[*serviceerror.NotFound](err); gone {
		return nil
	}
	return err
}

// meetHolder asks the workflow that has a release's ID to give way, unless it is newer or does the same.
func (a *activities) meetHolder(ctx context.Context, in protocol.HolderInput) (protocol.Holder, error) {
	info, err := a.holder(ctx, protocol.Execution{WorkflowID: in.WorkflowID})
	if info == nil {
		return protocol.Holder{}, err
	}
	theirs, _ := outcome.Memo(info)
	holder := protocol.Holder{Execution: protocol.Execution{WorkflowID: in.WorkflowID, RunID: info.GetExecution().GetRunId()}, Run: theirs.Run.ID}
	me := precedence.Party{ID: in.Call.Run.ID, StartedAt: in.Call.Run.StartedAt, Operation: in.Operation, Work: cmp.Or(in.Work, in.Call.Bundle)}
	if course := precedence.Meet(me.Rank(precedence.Of(theirs), attemptOf(ctx).clock.now()), true); course != precedence.Displace {
		holder.Newer = course == precedence.GiveUp
		return holder, nil
	}
	if in.Heed != nil && batchOf(ctx).Held(ctx, in.Call, *in.Heed) != "" {
		return holder, nil // It could not finish what the holder would leave.
	}
	yield := protocol.Yield{To: in.Call.Run.ID}
	if in.Operation == api.OperationDeploy {
		// A run that may never get its chart must not make another leave a revision half done.
		soon, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		same, err := batchOf(ctx).SameInput(soon, in.Call)
		yield.Early = same || err != nil
	}
	return holder, unlessGone(a.config.Client.SignalWorkflow(ctx, holder.WorkflowID, holder.RunID, string(protocol.YieldSignal), yield))
}

// awaitRelease returns the status that a release's workflow ends with, or an
// empty one if it was ended from outside.
func (a *activities) awaitRelease(ctx context.Context, execution protocol.Execution) (status api.ReleaseStatus, err error) {
	if a.config.Local != nil {
		go func() { _ = a.evict(ctx, execution, stillUnasked) }() // A Temporal that fails it also fails the wait.
	}
	for {
		if _, err := a.holder(ctx, execution); err != nil {
			return status, err
		}
		pollCtx, cancel := ctx, context.CancelFunc(func() {})
		if a.config.Local != nil {
			pollCtx, cancel = context.WithTimeout(ctx, 5*time.Second) // Its command may die meanwhile.
		}
		err := outcome.Await(pollCtx, a.config.Client, execution.WorkflowID, execution.RunID, &status)
		timedOut := pollCtx.Err() != nil
		cancel()
		_, ended := errors.AsType[*temporal.WorkflowExecutionError](err)
		switch {
		case outcome.Of(err, &status), ended, unlessGone(err) == nil:
			return status, nil
		case ctx.Err() != nil || !timedOut:
			return status, err
		}
	}
}

// awaitStack is awaitRelease for a rollout's Stack. It ends in time for Temporal to try it again.
func (a *activities) awaitStack(ctx context.Context, workflowID string) (result protocol.Result, err error) {
	deadline := activity.GetInfo(ctx).Deadline
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(-10*time.Second))
	defer cancel()
	go func() {
		select {
		case <-activity.GetWorkerStopChannel(ctx):
			cancel()
		case <-ctx.Done():
		}
	}()
	err = outcome.Await(ctx, a.config.Client, workflowID, "", &result)
	if outcome.Of(err, &result) || unlessGone(err) == nil {
		return result, nil
	}
	// One that was ended from outside may have been restarted, and has then still to end, or has a result.
	latest, unknown := a.config.Client.DescribeWorkflowExecution(ctx, workflowID, "")
	if status := latest.GetWorkflowExecutionInfo().GetStatus(); unknown == nil && status == enums.WORKFLOW_EXECUTION_STATUS_TERMINATED {
		return result, nil
	}
	return result, temporal.NewApplicationErrorWithOptions("the Stack is still open", protocol.ErrorRetrying, temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
}

// evictHolder ends a workflow that cannot be asked to give way, as its command is suspended.
func (a *activities) evictHolder(ctx context.Context, execution protocol.Execution) (protocol.None, error) {
	if a.config.Local == nil {
		return protocol.None{}, nil // Another worker takes up the steps of one that is frozen.
	}
	ctx, cancel := context.WithTimeout(ctx, 2*stillIfAsked)
	defer cancel()
	return protocol.None{}, a.evict(ctx, execution, stillIfAsked)
}

// evict terminates a workflow once its command has stood still for a time. The record's fence stops that command when it wakes.
func (a *activities) evict(ctx context.Context, execution protocol.Execution, still time.Duration) error {
	info, err := a.holder(ctx, execution)
	if info == nil || !a.config.Local.AwaitStandstill(ctx, info.GetTaskQueue(), still) {
		return err
	}
	return unlessGone(a.config.Client.TerminateWorkflow(ctx, execution.WorkflowID, info.GetExecution().GetRunId(), "its command is suspended, and another run has taken the release"))
}
