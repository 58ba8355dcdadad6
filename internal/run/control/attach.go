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
	if err != nil || !outcome.Open(info) || phase != "" || other.Input != memo.Input || memo.Run.Guarded && !sameStarter(other.Run, memo.Run) {
		return nil
	}
	run := &Run{ID: other.Run.ID, Attached: true, client: c, firstRunID: info.GetFirstRunId(), grant: other.Run.Grant}
	if pasts, err := run.pasts(ctx, stacks); err != nil || !precedence.Attaches(pasts) {
		return nil
	}
	return run
}

// sameStarter reports whether one identity has started two runs. Another's may act as another account.
func sameStarter(a, b protocol.Run) bool {
	first, _, _ := strings.Cut(a.Origin.Actor, " ")
	second, _, _ := strings.Cut(b.Origin.Actor, " ")
	return a.Guarded && first == second
}

func startOf(run *workflowpb.WorkflowExecutionInfo) time.Time {
	memo, _ := outcome.Memo(run)
	return memo.Run.StartedAt
}

// place is a release on a cluster.
type place struct{ cluster, release string }

// pasts tells what has become of the run's releases, which are those of the stacks, in their order.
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
	outcomes := map[place]api.ReleaseStatus{}
	for _, release := range status.Releases {
		outcomes[place{f.clusterOf(release.Cluster).ID, release.ID()}] = release
	}
	return slices.Concat(sideBySide(stacks, func(stack *Stack) (pasts []precedence.Past) {
		moved := r.client.moved(ctx, stack, func(id string) api.ReleaseStatus { return outcomes[place{stack.Target.ID, id}] })
		for _, release := range stack.Releases {
			at := place{stack.Target.ID, release.ID()}
			_, skipped := stack.Skips[at.release]
			pasts = append(pasts, precedence.Past{
				Phase: outcomes[at].Phase, Claimed: claimed[at], Moved: moved[at.release],
				Unselected: skipped || release.State == api.StateIgnored,
			})
		}
		return pasts
	})...), nil
}

// moved finds the releases that Helm or another machine has changed since the run was done with them, and those that it
// has begun with other input than they would get now. Any that the cluster does not tell of counts as moved.
func (c *Client) moved(ctx context.Context, stack *Stack, outcome func(id string) api.ReleaseStatus) map[string]bool {
	moved := map[string]bool{}
	ask := func(of Stack, question protocol.Question, about func(api.Release) bool, has func(protocol.Finding) bool) {
		of.Releases = slices.DeleteFunc(slices.Clone(of.Releases), func(r api.Release) bool { return !about(r) })
		if len(of.Releases) == 0 {
			return
		}
		findings, err := c.Inspect(ctx, &of, question)
		for i, release := range of.Releases {
			moved[release.ID()] = moved[release.ID()] || err != nil || findings[i].Failed() || has(findings[i])
		}
	}
	done := func(r api.Release) bool {
		return slices.Contains([]api.Phase{api.PhaseDeployed, api.PhaseUnchanged, api.PhaseUninstalled}, outcome(r.ID()).Phase)
	}
	ask(*stack.Names(), protocol.QuestionNotes, done, func(f protocol.Finding) bool {
		was := outcome(f.ID())
		return was.Phase == api.PhaseUninstalled && f.Revision != 0 || was.Phase != api.PhaseUninstalled && f.Revision != was.Revision
	})
	begun := func(r api.Release) bool {
		was := outcome(r.ID())
		return floats(r) && !was.StartedAt.IsZero() && was.Phase != api.PhaseUninstalled
	}
	ask(*stack, protocol.QuestionInput, begun, func(f protocol.Finding) bool {
		// Until the run has recorded its revision, the newest is an earlier one.
		return f.Answer == protocol.AnswerRepair || f.Answer == protocol.AnswerUpgrade && outcome(f.ID()).Phase.Final()
	})
	return moved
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
			claim(memo.Cluster, sync.OnceValue(func() []string { return outcome.StackInput(ctx, r.client.Temporal, other).Selected() }))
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

// floats reports whether a release's input can change while the stack stays the same.
func floats(r api.Release) bool {
	_, inexact := semver.StrictNewVersion(strings.TrimPrefix(r.Chart.Version, "v"))
	fromCluster := slices.ContainsFunc(r.Values, func(layer api.Values) bool { return layer.From != nil })
	return r.State != api.StateAbsent && (fromCluster || r.Chart.Ref != "" && r.Chart.Digest == "" && inexact != nil)
}
