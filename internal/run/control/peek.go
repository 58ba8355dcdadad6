package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	peekEvery = 500 * time.Millisecond
	// maxPeeks bounds the releases looked at in one round; the others get their turn.
	maxPeeks = 25
	// unserved is how long a task may lie in its queue before the follower says that no worker takes it.
	unserved = 10 * time.Second
)

// peek reads the heartbeats of releases that have been under way for a while.
// It needs no worker, as a query would.
func (f *follower) peek(ctx context.Context, limit int) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	c := f.run.client
	own, err := c.Temporal.DescribeWorkflowExecution(ctx, f.run.ID, "")
	if known, ok := errors.AsType[*serviceerror.FailedPrecondition](err); ok {
		f.setTrouble("waiting for Temporal: " + known.Message)
		return
	} else if err != nil {
		f.setTrouble("waiting for Temporal, which is out of reach")
		return
	}
	c.ReapOne(ctx, own.GetWorkflowExecutionInfo())
	trouble := cmp.Or(pausedIn(own), unservedBy(own))
	for place, workflowID := range f.underWay(limit) {
		described, err := c.Temporal.DescribeWorkflowExecution(ctx, workflowID, "")
		trouble = cmp.Or(pausedIn(described), trouble) // Also another run's, which this one waits for.
		if memo, _ := outcome.Memo(described.GetWorkflowExecutionInfo()); err != nil || memo.Run.ID != f.run.ID {
			continue
		}
		trouble = cmp.Or(pausedIn(described), unservedBy(described), trouble)
		var progress protocol.Progress
		for _, pending := range described.GetPendingActivities() {
			progress = outcome.Payload[protocol.Progress](pending.GetHeartbeatDetails())
		}
		if samples := c.samplesOf(ctx, described); samples != "" {
			progress = protocol.Progress{Step: protocol.SoakStep, Message: samples}
		}
		f.setLive(place, progress)
	}
	f.setTrouble(trouble)
}

// samplesOf returns the last samples of a workflow's soak, if it has one under way that has had its first round.
func (c *Client) samplesOf(ctx context.Context, parent *workflowservice.DescribeWorkflowExecutionResponse) (samples string) {
	for _, child := range parent.GetPendingChildren() {
		if child.GetWorkflowTypeName() == protocol.SoakWorkflow {
			soak, _ := c.Temporal.DescribeWorkflowExecution(ctx, child.GetWorkflowId(), "") // It may have just ended.
			samples = outcome.Remembered[string](soak.GetWorkflowExecutionInfo(), protocol.MemoSamples)
		}
	}
	return samples
}

// queuedSince returns when the workflow's oldest task that no worker has taken was due, or zero.
func queuedSince(described *workflowservice.DescribeWorkflowExecutionResponse) (since time.Time) {
	if task := described.GetPendingWorkflowTask(); task.GetState() == enums.PENDING_WORKFLOW_TASK_STATE_SCHEDULED {
		since = task.GetScheduledTime().AsTime()
	}
	for _, pending := range described.GetPendingActivities() {
		due := pending.GetScheduledTime().AsTime()
		if pending.GetState() == enums.PENDING_ACTIVITY_STATE_SCHEDULED && (since.IsZero() || due.Before(since)) {
			since = due
		}
	}
	return since
}

func pausedIn(described *workflowservice.DescribeWorkflowExecutionResponse) string {
	info := described.GetWorkflowExecutionInfo()
	switch id := info.GetExecution().GetWorkflowId(); {
	case info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_PAUSED:
		return fmt.Sprintf("the workflow %s is paused in Temporal; unpause it there", id)
	case slices.ContainsFunc(described.GetPendingActivities(), (*workflowpb.PendingActivityInfo).GetPaused):
		return fmt.Sprintf("a step of the workflow %s is paused in Temporal; unpause it there", id)
	}
	return ""
}

func unservedBy(described *workflowservice.DescribeWorkflowExecutionResponse) string {
	if since := queuedSince(described); since.IsZero() || time.Since(since) <= unserved {
		return ""
	}
	return fmt.Sprintf("waiting for a worker on the queue %s; the run goes on when one is back", described.GetExecutionConfig().GetTaskQueue().GetName())
}

// underWay returns the workflows of some soaking clusters, and of some releases that have been at work for a while.
// The order of a map gives each its turn.
func (f *follower) underWay(limit int) map[model.Place]string {
	f.mu.Lock()
	defer f.mu.Unlock()
	some := map[model.Place]string{}
	for place, status := range f.told.Open() {
		switch {
		case len(some) == limit, status.Phase == api.PhasePaused, time.Since(status.StartedAt).Abs() < time.Second:
		case place[1] == "":
			some[place] = protocol.ClusterWorkflowID(f.run.ID, place[0])
		default:
			some[place] = protocol.ReleaseWorkflowID(f.clusterOf(place[0]).ID, place[1])
		}
	}
	return some
}

func (f *follower) setLive(place model.Place, progress protocol.Progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if old := f.live[place]; progress.Step != "" && (old.Step != progress.Step || old.Message != progress.Message) {
		f.live[place] = progress
		f.changed.Store(true)
	}
}

func (f *follower) setTrouble(trouble string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if trouble != f.trouble && !f.told.Run.Phase.Final() {
		f.trouble = trouble
		f.changed.Store(true)
	}
}
