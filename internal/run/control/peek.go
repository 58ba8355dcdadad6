package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"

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

func (f *follower) keepPeeking(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(peekEvery):
			f.peek(ctx, maxPeeks)
		}
	}
}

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
	for _, target := range f.underWay(limit) {
		described, err := c.Temporal.DescribeWorkflowExecution(ctx, target.workflowID, "")
		trouble = cmp.Or(pausedIn(described), trouble) // Also another run's, which this one waits for.
		if memo, _ := outcome.Memo(described.GetWorkflowExecutionInfo()); err != nil || memo.Run.ID != f.run.ID {
			continue
		}
		trouble = cmp.Or(pausedIn(described), unservedBy(described), trouble)
		var progress protocol.Progress
		for _, pending := range described.GetPendingActivities() {
			_ = converter.GetDefaultDataConverter().FromPayloads(pending.GetHeartbeatDetails(), &progress) // A quick step has none.
		}
		if samples := c.samplesOf(ctx, described); samples != "" {
			progress = protocol.Progress{Step: protocol.SoakStep, Message: samples}
		}
		f.setLive(target.place, progress)
	}
	for _, cluster := range f.soaking(limit) {
		described, _ := c.Temporal.DescribeWorkflowExecution(ctx, protocol.ClusterWorkflowID(f.run.ID, cluster), "") // Then the history's word stands.
		f.setSamples(cluster, c.samplesOf(ctx, described))
	}
	f.setTrouble(trouble)
}

// samplesOf returns the last samples of a workflow's soak, if it has one under way.
func (c *Client) samplesOf(ctx context.Context, parent *workflowservice.DescribeWorkflowExecutionResponse) (samples string) {
	for _, child := range parent.GetPendingChildren() {
		if child.GetWorkflowTypeName() == protocol.SoakWorkflow {
			soak, _ := c.Temporal.DescribeWorkflowExecution(ctx, child.GetWorkflowId(), "")                                                            // It may have just ended.
			_ = converter.GetDefaultDataConverter().FromPayload(soak.GetWorkflowExecutionInfo().GetMemo().GetFields()[protocol.MemoSamples], &samples) // It has none before its first round.
		}
	}
	return samples
}

// soaking returns some of the clusters whose own soak is under way. Chance gives each its turn.
func (f *follower) soaking(limit int) (clusters []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, i := range rand.Perm(len(f.told.Own.Clusters)) {
		if cluster := f.told.Own.Clusters[i]; f.told.Stacks[i].Standing.Soaks() && !cluster.Phase.Final() && len(clusters) < limit {
			clusters = append(clusters, cluster.Name)
		}
	}
	return clusters
}

func (f *follower) setSamples(cluster, samples string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.live.Samples[cluster] != samples {
		f.live.Samples[cluster] = samples
		f.changed.Store(true)
	}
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

type peekTarget struct {
	place      model.Place
	workflowID string
}

// underWay returns some of the releases that have been at work for a while. Chance gives each its turn.
func (f *follower) underWay(limit int) (targets []peekTarget) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for place, release := range f.told.Open() {
		if release.Phase != api.PhasePaused && time.Since(release.StartedAt).Abs() >= time.Second {
			targets = append(targets, peekTarget{place, protocol.ReleaseWorkflowID(f.clusterOf(place[0]).ID, place[1])})
		}
	}
	rand.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	return targets[:min(len(targets), limit)]
}

func (f *follower) setLive(place model.Place, progress protocol.Progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if old := f.live.Steps[place]; progress.Step != "" && (old.Step != progress.Step || old.Message != progress.Message) {
		f.live.Steps[place] = progress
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
