package control

import (
	"context"
	"errors"
	"slices"
	"sync"

	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// attach returns nil unless it finds a run to attach to. Whatever cannot be looked up only costs a second run, which takes turns.
func (c *Client) attach(ctx context.Context, memo protocol.Memo, stacks []*Stack) *Run {
	open, _ := outcome.List(ctx, c.Temporal, outcome.OpenRunsQuery, 0, func(info *workflowpb.WorkflowExecutionInfo) bool {
		other, _ := outcome.Memo(info)
		sameStack := other.Run.Stack == memo.Run.Stack && other.Run.Environment == memo.Run.Environment && other.Cluster.ID == memo.Cluster.ID
		return sameStack && other.Input != "" && c.Alive(info.GetTaskQueue())
	})
	if len(open) == 0 {
		return nil
	}
	newest := slices.MaxFunc(open, func(a, b *workflowpb.WorkflowExecutionInfo) int {
		return a.GetStartTime().AsTime().Compare(b.GetStartTime().AsTime())
	})
	described, err := c.Temporal.DescribeWorkflowExecution(ctx, newest.GetExecution().GetWorkflowId(), "")
	info := described.GetWorkflowExecutionInfo()
	other, phase := outcome.Memo(info)
	if err != nil || !outcome.Open(info) || phase != "" || other.Input != memo.Input {
		return nil
	}
	run := &Run{ID: other.Run.ID, Attached: true, client: c, firstRunID: info.GetFirstRunId()}
	if pasts, err := run.pasts(ctx, stacks); err != nil || !precedence.Attaches(pasts) {
		return nil
	}
	return run
}

// place is a release on a cluster.
type place struct{ cluster, release string }

// pasts tells what has become of the run's releases, which are those of the stacks.
func (r *Run) pasts(ctx context.Context, stacks []*Stack) ([]precedence.Past, error) {
	f, err := r.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	claimed, err := r.claimedSince(ctx, f.status, stacks)
	if err != nil {
		return nil, err
	}
	left := map[place]int{}
	for i, release := range f.status.Releases {
		if release.Phase == api.PhaseDeployed || release.Phase == api.PhaseUnchanged {
			left[place{f.clusterOf[i].ID, release.ID()}] = release.Revision
		} else if release.Phase == api.PhaseUninstalled {
			left[place{f.clusterOf[i].ID, release.ID()}] = 0
		}
	}
	moved, err := r.client.movedOn(ctx, stacks, left)
	pasts := make([]precedence.Past, len(f.status.Releases))
	for i, release := range f.status.Releases {
		at := place{f.clusterOf[i].ID, release.ID()}
		pasts[i] = precedence.Past{Phase: release.Phase, Claimed: claimed[at], Moved: moved[at]}
	}
	return pasts, err
}

// claimedSince finds what newer runs have selected, also rollouts that have not come to a cluster yet.
func (r *Run) claimedSince(ctx context.Context, status api.RunStatus, stacks []*Stack) (map[place]bool, error) {
	others, err := outcome.StacksSince(ctx, r.client.Temporal, status.StartedAt, "")
	claimed := map[place]bool{}
	for _, other := range others {
		memo, _ := outcome.Memo(other)
		if memo.Run.ID != r.ID && memo.Run.StartedAt.After(status.StartedAt) && slices.ContainsFunc(stacks, func(s *Stack) bool { return s.Target.ID == memo.Cluster.ID }) {
			for _, id := range outcome.Selected(ctx, r.client.Temporal, other) {
				claimed[place{memo.Cluster.ID, id}] = true
			}
		}
	}
	rollouts, listErr := outcome.List(ctx, r.client.Temporal, outcome.OpenRunsQuery, 0, func(info *workflowpb.WorkflowExecutionInfo) bool {
		return info.GetType().GetName() == protocol.RolloutWorkflow && info.GetStartTime().AsTime().After(status.StartedAt) && info.GetExecution().GetWorkflowId() != r.ID
	})
	for _, rollout := range rollouts {
		in, _ := outcome.RolloutInput(ctx, r.client.Temporal, rollout.GetExecution().GetWorkflowId(), rollout.GetExecution().GetRunId()) // It may be gone.
		for _, wave := range in.Waves {
			for _, stack := range wave.Stacks {
				for _, id := range stack.Selected() {
					claimed[place{stack.Cluster.ID, id}] = true
				}
			}
		}
	}
	return claimed, errors.Join(err, listErr)
}

// movedOn asks the clusters, since Helm and other machines change releases too. left has the revisions that are expected.
func (c *Client) movedOn(ctx context.Context, stacks []*Stack, left map[place]int) (map[place]bool, error) {
	var mu sync.Mutex
	moved := map[place]bool{}
	return moved, sideBySide(stacks, func(stack *Stack) error {
		done := stack.Names()
		done.Releases = slices.DeleteFunc(done.Releases, func(r api.Release) bool { _, ok := left[place{stack.Target.ID, r.ID()}]; return !ok })
		if len(done.Releases) == 0 {
			return nil
		}
		findings, err := c.Inspect(ctx, done, protocol.QuestionNotes)
		mu.Lock()
		defer mu.Unlock()
		for _, finding := range findings {
			at := place{stack.Target.ID, finding.ID()}
			moved[at] = finding.Failed() || finding.Revision != left[at]
		}
		return err
	})
}
