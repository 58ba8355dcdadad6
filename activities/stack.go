package activities

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// checkTime bounds how long one slow repository can hold up a batch.
	checkTime = 3 * time.Second
	// announceTime bounds the wait for Temporal's lists to catch up.
	announceTime = 3 * time.Second
)

func (a *activities) findUnchanged(ctx context.Context, in protocol.CheckInput) (protocol.CheckResult, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	var releases []*inspect.Inspection
	for _, id := range in.Releases {
		call := in.Call
		call.Release.Namespace, call.Release.Name, _ = strings.Cut(id, "/")
		// The release's own workflow reports what is wrong with it.
		if release, err := a.inspection(ctx, call); err == nil {
			releases = append(releases, release)
		}
	}
	return inspect.FindUnchanged(ctx, a.engine.Driver, releases), nil
}

// announce finds out with the other open runs on the cluster which of them is
// newer. It looks until it sees its own run listed, so that of two runs that
// start together at least one sees the other.
func (a *activities) announce(ctx context.Context, _ protocol.None) (protocol.Overtaken, error) {
	ctx, cancel := context.WithTimeout(ctx, announceTime)
	defer cancel()
	me := activity.GetInfo(ctx).WorkflowExecution.ID
	for pause := 5 * time.Millisecond; ctx.Err() == nil; pause *= 2 {
		open, err := outcome.List(ctx, a.config.Client, outcome.OpenRunsQuery, 0, nil)
		if i := slices.IndexFunc(open, func(run *workflowpb.WorkflowExecutionInfo) bool { return run.GetExecution().GetWorkflowId() == me }); err == nil && i >= 0 {
			return a.meetRuns(ctx, open[i], open), nil
		}
		time.Sleep(pause)
	}
	return protocol.Overtaken{}, nil
}

func (a *activities) meetRuns(ctx context.Context, me *workflowpb.WorkflowExecutionInfo, open []*workflowpb.WorkflowExecutionInfo) (lost protocol.Overtaken) {
	mine, _ := outcome.Memo(me)
	for _, run := range open {
		theirs, phase := outcome.Memo(run)
		switch {
		case run == me, theirs.Cluster.ID != mine.Cluster.ID, phase != "", !a.alive(run.GetTaskQueue()), sameWork(mine, theirs):
		case newer(theirs.Run, mine.Run):
			lost.By, lost.Releases = theirs.Run.ID, append(lost.Releases, a.selected(ctx, run)...)
		default:
			// That run may have just ended.
			_ = a.config.Client.SignalWorkflow(ctx, run.GetExecution().GetWorkflowId(), "", protocol.OvertakeSignal,
				protocol.Overtaken{By: mine.Run.ID, Releases: a.selected(ctx, me)})
		}
	}
	return lost
}

func (a *activities) selected(ctx context.Context, run *workflowpb.WorkflowExecutionInfo) (releases []string) {
	in, _ := outcome.Input[protocol.StackInput](ctx, a.config.Client, run.GetExecution().GetWorkflowId(), run.GetExecution().GetRunId()) // It may be gone.
	for _, node := range in.Nodes {
		if node.Skip == nil {
			releases = append(releases, node.ID)
		}
	}
	return releases
}

func sameWork(a, b protocol.Memo) bool {
	return a.Operation == b.Operation && len(a.Bundles) > 0 && slices.Equal(a.Bundles, b.Bundles)
}

func newer(a, b protocol.Run) bool {
	return a.StartedAt.After(b.StartedAt) || a.StartedAt.Equal(b.StartedAt) && a.ID > b.ID
}

func (a *activities) alive(queue string) bool {
	return a.config.Local == nil || a.config.Local.Alive(queue)
}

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
	if sameWork(theirs, protocol.Memo{Operation: in.Operation, Bundles: []string{in.Call.Bundle}}) {
		return holder, nil
	}
	if holder.Newer = newer(theirs.Run, in.Call.Run); holder.Newer {
		return holder, nil
	}
	yield := protocol.Yield{To: in.Call.Run.ID}
	if in.Operation == api.OperationDeploy {
		// A run that may never get its chart must not make another leave a revision half done.
		same, err := a.sameInput(ctx, in.Call)
		yield.Early = same || err != nil
	}
	return holder, unlessGone(a.config.Client.SignalWorkflow(ctx, holder.WorkflowID, holder.RunID, protocol.YieldSignal, yield))
}

func (a *activities) sameInput(ctx context.Context, call protocol.Call) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	release, err := a.inspection(ctx, call)
	if err != nil {
		return false, err
	}
	return release.SameInput(ctx)
}

// awaitRelease returns the status that a release's workflow ends with, or an
// empty one if it was ended from outside.
func (a *activities) awaitRelease(ctx context.Context, execution protocol.Execution) (status api.ReleaseStatus, err error) {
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
