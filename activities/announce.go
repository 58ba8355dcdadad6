package activities

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// announceTime bounds the wait for Temporal's lists to catch up.
	announceTime = 3 * time.Second
	// lateAnnounceTime is that of a Stack that starts long after its run, and so may have many runs to catch up on.
	lateAnnounceTime = time.Minute
)

// announce finds out with the other runs on the cluster which of them is newer. It looks
// until it sees its own run listed, so that of two runs that start together at least one sees the other.
// That only lets the older give way early: a list may lag, and the ledgers have the last word.
func (a *activities) announce(ctx context.Context, in protocol.Announcement) (protocol.Overtaken, error) {
	ctx, cancel := context.WithTimeout(ctx, min(max(time.Duration(in.RunAge), announceTime), lateAnnounceTime))
	defer cancel()
	info := activity.GetInfo(ctx)
	for pause := 5 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, time.Second) {
		stacks, err := outcome.StacksSince(ctx, a.config.Client, in.Since, a.rivals(info))
		if i := slices.IndexFunc(stacks, func(stack *workflowpb.WorkflowExecutionInfo) bool {
			return stack.GetExecution().GetRunId() == info.WorkflowExecution.RunID
		}); err == nil && i >= 0 {
			return a.meetRuns(ctx, stacks[i], in.Since, stacks), nil
		}
		time.Sleep(pause)
	}
	return protocol.Overtaken{}, nil
}

// rivals keeps the other Stacks of a fleet out of the list. In shared mode a queue is one cluster's, and in local mode one run's.
func (a *activities) rivals(info activity.Info) string {
	if a.config.Local == nil {
		return outcome.OnQueue(info.TaskQueue)
	}
	return fmt.Sprintf("(TaskQueue != '%s' OR RunId = '%s')", info.TaskQueue, info.WorkflowExecution.RunID)
}

func (a *activities) meetRuns(ctx context.Context, me *workflowpb.WorkflowExecutionInfo, since time.Time, stacks []*workflowpb.WorkflowExecutionInfo) (met protocol.Overtaken) {
	mine, _ := outcome.Memo(me)
	if since.Before(mine.Run.StartedAt) {
		mine.Run.StartedAt = since // The execution may have continued as new.
	}
	own := sync.OnceValue(func() protocol.StackInput { return outcome.StackInput(ctx, a.config.Client, me) })
	lost, contested := map[string]bool{}, map[string]bool{}
	for _, stack := range stacks {
		theirs, ended := outcome.Memo(stack)
		if theirs.Run.ID == mine.Run.ID || !theirs.Cluster.Same(mine.Cluster) {
			continue
		}
		alive := a.config.Local == nil || a.config.Local.Alive(stack.GetTaskQueue())
		course := precedence.Meet(precedence.Of(mine).Rank(precedence.Of(theirs), attemptOf(ctx).clock.now()), outcome.Open(stack) && alive)
		if course != precedence.GiveUp && course != precedence.Displace {
			continue
		}
		other := outcome.StackInput(ctx, a.config.Client, stack)
		shared := common(own().Selected(), other.Selected())
		if course == precedence.GiveUp && (outcome.Open(stack) || ended == api.PhaseCancelled) {
			shared = batchOf(ctx).Taken(ctx, own(), other, shared)
		}
		for _, id := range shared {
			lost[id], contested[id] = lost[id] || course == precedence.GiveUp, true
		}
		if course == precedence.Displace {
			shared = batchOf(ctx).Taken(ctx, other, own(), shared)
		}
		switch {
		case len(shared) == 0:
		case course == precedence.GiveUp:
			met.By = theirs.Run.ID
		default:
			// That run may have just ended.
			_ = a.config.Client.SignalWorkflow(ctx, stack.GetExecution().GetWorkflowId(), "", string(protocol.OvertakeSignal), protocol.Overtaken{By: mine.Run.ID, Releases: shared})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(contested)) {
		if lost[id] {
			met.Releases = append(met.Releases, id)
		} else {
			met.Contested = append(met.Contested, id)
		}
	}
	return met
}

// unlessOvertaken is announce for one release. Its records do not tell of a newer run that has uninstalled it or found it unchanged.
func (a *activities) unlessOvertaken(ctx context.Context, call protocol.Call) error {
	info := activity.GetInfo(ctx)
	described, err := a.config.Client.DescribeWorkflowExecution(ctx, info.WorkflowExecution.ID, info.WorkflowExecution.RunID)
	var lost map[string]string
	if err == nil {
		mine, _ := outcome.Memo(described.GetWorkflowExecutionInfo())
		mine.Run.StartedAt = call.Run.StartedAt
		lost, err = a.lostBy(ctx, mine)
	}
	if err != nil {
		return fault.Transientf(fault.CauseWorker, "look for newer runs: %w", err)
	} else if winner := lost[call.Release.ID()]; winner != "" {
		return fault.Supersededf("the newer run %s has this release", winner)
	}
	return nil
}

// lostBy returns the releases that newer runs have selected on a run's cluster, each with such a run.
func (a *activities) lostBy(ctx context.Context, mine protocol.Memo) (map[string]string, error) {
	stacks, err := outcome.StacksSince(ctx, a.config.Client, mine.Run.StartedAt, a.rivals(activity.GetInfo(ctx)))
	lost := map[string]string{}
	for _, stack := range stacks {
		theirs, _ := outcome.Memo(stack)
		rank := precedence.Of(mine).Rank(precedence.Of(theirs), attemptOf(ctx).clock.now())
		if theirs.Run.ID != mine.Run.ID && theirs.Cluster.Same(mine.Cluster) && rank == precedence.Newer {
			for _, id := range outcome.StackInput(ctx, a.config.Client, stack).Selected() {
				lost[id] = theirs.Run.ID
			}
		}
	}
	return lost, err
}

func common(mine, theirs []string) []string {
	slices.Sort(theirs)
	return slices.DeleteFunc(slices.Clone(mine), func(id string) bool { _, both := slices.BinarySearch(theirs, id); return !both })
}
