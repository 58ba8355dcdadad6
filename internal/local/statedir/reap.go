package statedir

import (
	"context"
	"errors"
	"fmt"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"golang.org/x/sync/errgroup"
)

const (
	reapInterval = 2 * time.Second
	reapWorkers  = 4
	reapReason   = "the helmflow command that ran this workflow has ended; the next run resumes from the cluster"
)

// Reap terminates the open workflows on the task queues of dead sessions, so
// that their IDs are free and nothing can wake them with stale input.
func (c *Connection) Reap(ctx context.Context) error {
	dead := c.dir.deadSessions()
	// A host that was killed leaves its last workflows unlisted for a moment.
	flushed := c.askHost(ctx, Host.Flush) == nil
	orphans, err := c.orphans(ctx)
	if err != nil {
		return fmt.Errorf("list open workflows: %w", err)
	}
	var group errgroup.Group
	group.SetLimit(reapWorkers)
	for _, orphan := range orphans {
		group.Go(func() error { return c.terminate(ctx, orphan) })
	}
	// An orphan may have been starting a child, so only an empty pass is the last.
	if flushed && len(orphans) == 0 {
		c.dir.forget(dead)
	}
	return group.Wait()
}

// ReapOne is Reap for one workflow, for whoever cannot wait for the next pass. It reports whether it has ended the workflow.
func (c *Connection) ReapOne(ctx context.Context, info *workflowpb.WorkflowExecutionInfo) bool {
	if info.GetStatus() != enums.WORKFLOW_EXECUTION_STATUS_RUNNING || c.dir.Alive(info.GetTaskQueue()) {
		return false
	}
	return c.terminate(ctx, info.GetExecution()) == nil // The next pass tries again.
}

func (c *Connection) terminate(ctx context.Context, orphan *commonpb.WorkflowExecution) error {
	err := c.Client.TerminateWorkflow(ctx, orphan.GetWorkflowId(), orphan.GetRunId(), reapReason)
	if _, gone := errors.AsType[*serviceerror.NotFound](err); err != nil && !gone {
		return fmt.Errorf("terminate %s: %w", orphan.GetWorkflowId(), err)
	}
	return nil
}

func (c *Connection) orphans(ctx context.Context) (orphans []*commonpb.WorkflowExecution, err error) {
	request := &workflowservice.ListWorkflowExecutionsRequest{Query: "ExecutionStatus = 'Running'"}
	for {
		page, err := c.Client.ListWorkflow(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, info := range page.GetExecutions() {
			if !c.dir.Alive(info.GetTaskQueue()) {
				orphans = append(orphans, info.GetExecution())
			}
		}
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			return orphans, nil
		}
	}
}

// keepReaping reaps at once, and then while there are signs of a dead session.
// One more pass follows the last sign, for workflows that were listed late.
func (c *Connection) keepReaping(ctx context.Context) {
	for again := true; ; {
		if signs := len(c.dir.deadSessions()) > 0; signs || again {
			err := c.Reap(ctx)
			if err != nil && ctx.Err() == nil {
				c.options.Logger.Debug("reap the workflows of dead commands", "error", err)
			}
			again = signs || err != nil
		}
		if !sleep(ctx, reapInterval) {
			return
		}
	}
}
