package statedir

import (
	"context"
	"errors"
	"fmt"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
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
	settled := c.askHost(ctx, Host.Settle) == nil
	orphans, err := c.orphans(ctx)
	if err != nil {
		return fmt.Errorf("list open workflows: %w", err)
	}
	var group errgroup.Group
	group.SetLimit(reapWorkers)
	for _, orphan := range orphans {
		group.Go(func() error {
			err := c.Client.TerminateWorkflow(ctx, orphan.GetWorkflowId(), orphan.GetRunId(), reapReason)
			if _, gone := errors.AsType[*serviceerror.NotFound](err); err != nil && !gone {
				return fmt.Errorf("terminate %s: %w", orphan.GetWorkflowId(), err)
			}
			return nil
		})
	}
	// An orphan may have been starting a child, so only an empty pass is the last.
	if settled && len(orphans) == 0 {
		c.dir.forget(dead)
	}
	return group.Wait()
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
