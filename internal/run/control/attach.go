package control

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Masterminds/semver/v3"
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
		return startOf(a).Compare(startOf(b))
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

func startOf(run *workflowpb.WorkflowExecutionInfo) time.Time {
	memo, _ := outcome.Memo(run)
	return memo.Run.StartedAt
}

// place is a release on a cluster.
type place struct{ cluster, release string }

// pasts tells what has become of the run's releases, which are those of the stacks.
func (r *Run) pasts(ctx context.Context, stacks []*Stack) ([]precedence.Past, error) {
	f, err := r.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	status := f.current()
	claimed, err := r.claimedSince(ctx, status, stacks)
	if err != nil {
		return nil, err
	}
	left, begun := map[place]int{}, map[place]api.Phase{}
	for _, release := range status.Releases {
		switch at := (place{f.clusterOf(release.Cluster).ID, release.ID()}); {
		case release.Phase == api.PhaseUninstalled:
			left[at] = 0
		case release.Phase == api.PhaseDeployed, release.Phase == api.PhaseUnchanged:
			left[at], begun[at] = release.Revision, release.Phase
		case !release.StartedAt.IsZero():
			begun[at] = release.Phase
		}
	}
	moved, err := r.client.movedOn(ctx, stacks, left)
	if err != nil {
		return nil, err
	}
	outdated, err := r.client.outdated(ctx, stacks, begun)
	unselected := unselectedIn(stacks)
	pasts := make([]precedence.Past, len(status.Releases))
	for i, release := range status.Releases {
		at := place{f.clusterOf(release.Cluster).ID, release.ID()}
		pasts[i] = precedence.Past{Phase: release.Phase, Claimed: claimed[at], Moved: moved[at] || outdated[at], Unselected: unselected[at]}
	}
	return pasts, err
}

// claimedSince finds what newer runs have selected, also rollouts that have not come to a cluster yet.
func (r *Run) claimedSince(ctx context.Context, status api.RunStatus, stacks []*Stack) (map[place]bool, error) {
	others, err := outcome.StacksSince(ctx, r.client.Temporal, status.StartedAt, "")
	claimed := map[place]bool{}
	claim := func(cluster protocol.Cluster, releases func() []string) {
		for _, stack := range stacks {
			if stack.Target.Same(cluster) {
				for _, id := range releases() {
					claimed[place{stack.Target.ID, id}] = true
				}
			}
		}
	}
	for _, other := range others {
		memo, _ := outcome.Memo(other)
		if memo.Run.ID != r.ID && memo.Run.StartedAt.After(status.StartedAt) {
			claim(memo.Cluster, sync.OnceValue(func() []string { return outcome.Selected(ctx, r.client.Temporal, other) }))
		}
	}
	rollouts, listErr := outcome.List(ctx, r.client.Temporal, outcome.OpenRunsQuery, 0, func(info *workflowpb.WorkflowExecutionInfo) bool {
		return info.GetType().GetName() == protocol.RolloutWorkflow && startOf(info).After(status.StartedAt) && info.GetExecution().GetWorkflowId() != r.ID
	})
	for _, rollout := range rollouts {
		in, _ := outcome.Input[protocol.RolloutInput](ctx, r.client.Temporal, rollout.GetExecution().GetWorkflowId(), rollout.GetExecution().GetRunId()) // It may be gone.
		for _, wave := range in.Waves {
			for _, stack := range wave.Stacks {
				claim(stack.Cluster, sync.OnceValue(stack.Selected))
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

// outdated finds the releases that were begun with other input than they would get now, from a Secret, a ConfigMap or a range of versions.
func (c *Client) outdated(ctx context.Context, stacks []*Stack, begun map[place]api.Phase) (map[place]bool, error) {
	var mu sync.Mutex
	outdated := map[place]bool{}
	return outdated, sideBySide(stacks, func(stack *Stack) error {
		open := *stack
		open.Releases = slices.DeleteFunc(slices.Clone(stack.Releases), func(r api.Release) bool { return begun[place{stack.Target.ID, r.ID()}] == "" || !floats(r) })
		if len(open.Releases) == 0 {
			return nil
		}
		findings, err := c.Inspect(ctx, &open, protocol.QuestionInput)
		mu.Lock()
		defer mu.Unlock()
		for _, finding := range findings {
			at := place{stack.Target.ID, finding.ID()}
			// Until the run has recorded its revision, the newest is an earlier one.
			outdated[at] = finding.Failed() || finding.Answer == protocol.AnswerRepair || finding.Answer == protocol.AnswerUpgrade && begun[at].Final()
		}
		return err
	})
}

// floats reports whether a release's input can change while the stack stays the same.
func floats(r api.Release) bool {
	_, inexact := semver.StrictNewVersion(strings.TrimPrefix(r.Chart.Version, "v"))
	fromCluster := slices.ContainsFunc(r.Values, func(layer api.Values) bool { return layer.From != nil })
	return r.State != api.StateAbsent && (fromCluster || r.Chart.Ref != "" && r.Chart.Digest == "" && inexact != nil)
}

func unselectedIn(stacks []*Stack) map[place]bool {
	unselected := map[place]bool{}
	for _, stack := range stacks {
		for _, release := range stack.Releases {
			if _, skipped := stack.Skips[release.ID()]; skipped || release.State == api.StateIgnored {
				unselected[place{stack.Target.ID, release.ID()}] = true
			}
		}
	}
	return unselected
}
