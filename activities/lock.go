package activities

import (
	"context"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"

	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// acquireLock goes on to record the revision where its workflow would do just that next.
func (a *activities) acquireLock(ctx context.Context, step *steps.Attempt, in protocol.LockStep) (protocol.Decision, error) {
	if in.Reset {
		if err := a.unlessOvertaken(ctx, in.Call); err != nil {
			return protocol.Decision{}, err
		}
	}
	var decision protocol.Decision
	var err error
	if a.guard != nil {
		decision, err = a.guard.lock(ctx, step, &in)
	} else {
		decision, err = steps.AcquireLock(ctx, step, in)
	}
	if err == nil && decision.Work == protocol.WorkCreate && !decision.NeedsCRDs(in.Release.Policy) && a.undisturbed(ctx) {
		attemptOf(ctx).moveOn(protocol.RecordPending.Name)
		decision.Recorded = steps.FollowThrough(ctx, step, protocol.DecisionStep{Call: in.Call, Chart: decision.Chart, Decision: decision, Asked: in.Asked})
	}
	return decision, err
}

// undisturbed reports whether no order can have reached the activity's workflow. Heartbeats would tell that seconds later.
func (a *activities) undisturbed(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	info := activity.GetInfo(ctx)
	described, err := a.config.Client.DescribeWorkflowExecution(ctx, info.WorkflowExecution.ID, info.WorkflowExecution.RunID)
	return err == nil && described.GetPendingWorkflowTask() == nil && slices.ContainsFunc(described.GetPendingActivities(), func(pending *workflowpb.PendingActivityInfo) bool {
		return pending.GetActivityId() == info.ActivityID && pending.GetAttempt() == info.Attempt && pending.GetState() == enums.PENDING_ACTIVITY_STATE_STARTED
	}) && described.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING
}
