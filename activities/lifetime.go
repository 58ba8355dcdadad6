package activities

import (
	"cmp"
	"context"
	"time"

	"go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// openFor is how long a workflow that was seen to be open counts as that.
const openFor = 200 * time.Millisecond

var errSpent = fault.Refusedf("the run that its request was signed for has ended, or was reset: run the helmflow command again")

// serves returns an error unless a grant's time has come and is not over. It goes only by what Temporal's server says:
// times, statuses and the succession of executions, none of which a client can write. It needs held.mu.
func (g *guard) serves(ctx context.Context, held *heldGrant, finishes bool) error {
	switch {
	case held.grant.Reads() && time.Now().Before(held.grant.Lasts()):
		return nil
	case held.grant.Reads():
		return errSpent
	case held.grant.Schedule != nil:
		return g.scheduled(ctx, held.grant)
	case time.Since(held.open) < openFor:
		return nil
	}
	if err := g.follow(ctx, held); err != nil || held.closed.IsZero() {
		return err
	}
	if !finishes {
		return errSpent
	}
	own := activity.GetInfo(ctx).WorkflowExecution
	caller, err := g.describe(ctx, own.ID, own.RunID)
	if err == nil && (caller == nil || caller.GetStartTime().AsTime().After(held.closed)) {
		return errSpent
	}
	return err
}

func (g *guard) scheduled(ctx context.Context, granted *grant.Grant) error {
	schedule, err := g.config.Client.ScheduleClient().GetHandle(ctx, granted.Workflow).Describe(ctx)
	switch {
	case unlessGone(err) != nil:
		return fault.Transientf(fault.CauseTemporal, "look for the schedule: %w", err)
	case err != nil, schedule.Info.CreatedAt.After(granted.Expires):
		return errSpent
	}
	return nil
}

// describe returns nil for an execution that Temporal does not know.
func (g *guard) describe(ctx context.Context, workflow, run string) (*workflowpb.WorkflowExecutionInfo, error) {
	described, err := g.config.Client.DescribeWorkflowExecution(ctx, workflow, run)
	if unlessGone(err) != nil {
		return nil, fault.Transientf(fault.CauseTemporal, "look for the run: %w", err)
	}
	return described.GetWorkflowExecutionInfo(), nil
}

// follow binds a grant at its first use, and then goes from each execution to the one that it has continued as.
// A reset ends the chain, and so does a second start under the same ID.
func (g *guard) follow(ctx context.Context, held *heldGrant) error {
	asked, was := time.Now(), held.grant
	bound, last, err := g.chainOf(ctx, was)
	if err != nil {
		return err
	}
	if bound != was.Binding {
		stored, err := g.editGrant(ctx, was.Run.Grant, func(old *grant.Grant) (*grant.Grant, error) {
			if old == nil || old.Binding != was.Binding {
				return old, nil // Another worker has come first.
			}
			next := *old
			if next.Binding = bound; bound.First != old.First && old.First != "" {
				next.Format = protocol.Version // Each upgrade restarts it once.
			}
			return &next, nil
		})
		if err != nil || stored == nil {
			return cmp.Or(err, grant.ErrNone)
		}
		if held.grant = stored; stored.Latest != bound.Latest {
			return g.follow(ctx, held)
		}
	}
	if held.closed = (time.Time{}); outcome.Open(last) {
		held.open = asked
	} else {
		held.closed = last.GetCloseTime().AsTime()
	}
	return nil
}

// chainOf returns a grant's binding as it is now, and the last execution of that.
func (g *guard) chainOf(ctx context.Context, granted *grant.Grant) (bound grant.Binding, last *workflowpb.WorkflowExecutionInfo, err error) {
	bound = granted.Binding
	if bound.First == "" {
		if last, err = g.describe(ctx, granted.Workflow, ""); last != nil && last.GetFirstRunId() != last.GetExecution().GetRunId() {
			last, err = g.describe(ctx, granted.Workflow, last.GetFirstRunId())
		}
		if last == nil || last.GetStartTime().AsTime().After(granted.Expires) {
			return bound, nil, cmp.Or(err, errSpent)
		}
		bound = grant.Binding{First: last.GetFirstRunId(), Started: last.GetStartTime().AsTime()}
	} else if last, err = g.describe(ctx, granted.Workflow, bound.Latest); last == nil && err == nil {
		// The history of an execution that has continued as new may expire while the run goes on.
		if last, err = g.describe(ctx, granted.Workflow, ""); last.GetFirstRunId() != bound.First {
			last = nil
		}
	}
	for err == nil && last.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW {
		last, err = g.successor(ctx, last)
	}
	if err == nil && granted.Format < protocol.Version && last.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_TERMINATED {
		var restarted *workflowpb.WorkflowExecutionInfo
		if restarted, err = g.describe(ctx, granted.Workflow, ""); restarted != nil && outcome.Open(restarted) {
			last, bound.First, bound.Restarted = restarted, restarted.GetFirstRunId(), true
		}
	}
	if last == nil || err != nil {
		return bound, nil, cmp.Or(err, errSpent)
	}
	bound.Latest = last.GetExecution().GetRunId()
	return bound, last, nil
}

func (g *guard) successor(ctx context.Context, of *workflowpb.WorkflowExecutionInfo) (*workflowpb.WorkflowExecutionInfo, error) {
	id := of.GetExecution().GetWorkflowId()
	events := g.config.Client.GetWorkflowHistory(ctx, id, of.GetExecution().GetRunId(), false, enums.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT)
	if !events.HasNext() {
		return nil, errSpent
	}
	closing, err := events.Next()
	if err != nil {
		return nil, fault.Transientf(fault.CauseTemporal, "follow the run: %w", err)
	}
	return g.describe(ctx, id, closing.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId())
}
