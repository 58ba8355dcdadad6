package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Run is a handle on a run.
type Run struct {
	ID string
	// Attached says that Start found the run open.
	Attached bool

	client *Client
	// firstRunID is where the run's history begins, before any continue-as-new.
	firstRunID  string
	terminated  atomic.Bool
	handingOver sync.WaitGroup
	// grant is set for a run that Start has returned, and shown has, by cluster, what Showing has last found.
	grant string
	shown map[string]protocol.ClusterPreview
}

// Grant names what the clusters have admitted for a run that Start has returned.
func (r *Run) Grant() string { return r.grant }

// AwaitHandOver returns once the run needs nothing more of this process. Start does not wait for clusters that are slow to answer.
func (r *Run) AwaitHandOver() { r.handingOver.Wait() }

// Terminated reports whether Status or Follow has seen the run ended from outside.
func (r *Run) Terminated() bool { return r.terminated.Load() }

// Run finds a run by its ID.
func (c *Client) Run(ctx context.Context, id string) (*Run, error) {
	described, err := c.Temporal.DescribeWorkflowExecution(ctx, id, "")
	info := described.GetWorkflowExecutionInfo()
	switch kind := info.GetType().GetName(); {
	case notFound(err), err == nil && kind != protocol.StackWorkflow && kind != protocol.RolloutWorkflow:
		return nil, Inputf("there is no run %q here; to list them: helmflow runs; for what other machines have changed: helmflow history -A", id)
	case err != nil:
		return nil, Unreachablef("look up the run: %w", err)
	}
	c.ReapOne(ctx, info)
	first := c.original(ctx, info)
	for first != info.GetExecution().GetRunId() {
		earlier, _ := c.Temporal.DescribeWorkflowExecution(ctx, id, first) // Then its end stands.
		reset := earlier.GetWorkflowExtendedInfo().GetResetRunId()
		if reset == "" {
			break
		}
		first = reset
	}
	return &Run{ID: id, client: c, firstRunID: first}, nil
}

// original returns the first execution of the first workflow with that one's ID. The Web UI offers to start another like it.
func (c *Client) original(ctx context.Context, latest *workflowpb.WorkflowExecutionInfo) string {
	id := latest.GetExecution().GetWorkflowId()
	if notInRunID.MatchString(id) {
		return latest.GetFirstRunId()
	}
	all, _ := outcome.List(ctx, c.Temporal, outcome.RunsQuery+" AND WorkflowId = '"+id+"'", 0, nil) // The latest will do otherwise.
	first := slices.MinFunc(append(all, latest), func(a, b *workflowpb.WorkflowExecutionInfo) int {
		return a.GetStartTime().AsTime().Compare(b.GetStartTime().AsTime())
	})
	oldest, origin := first.GetExecution().GetRunId(), latest.GetFirstRunId()
	if oldest != latest.GetExecution().GetRunId() {
		if described, err := c.Temporal.DescribeWorkflowExecution(ctx, id, oldest); err == nil {
			origin = described.GetWorkflowExecutionInfo().GetFirstRunId()
		}
	}
	if origin != oldest {
		if _, err := c.Temporal.DescribeWorkflowExecution(ctx, id, origin); notFound(err) {
			return oldest // The first has outlived the namespace's retention.
		}
	}
	return origin
}

func notFound(err error) bool {
	_, ok := errors.AsType[*serviceerror.NotFound](err)
	return ok
}

// Stacks returns what the run's clusters were asked to do, by wave.
func (r *Run) Stacks(ctx context.Context) ([]protocol.Wave, error) {
	rollout, err := outcome.Input[protocol.RolloutInput](ctx, r.client.Temporal, r.ID, r.firstRunID)
	if err == nil && len(rollout.Waves) == 0 {
		var stack protocol.StackInput
		stack, err = outcome.Input[protocol.StackInput](ctx, r.client.Temporal, r.ID, r.firstRunID)
		rollout.Waves = []protocol.Wave{{Stacks: []protocol.StackInput{stack}}}
	}
	if err != nil {
		return nil, Unreachablef("read the run: %w", err)
	}
	return rollout.Waves, nil
}

// Filter narrows a list of runs. Its empty fields match all.
type Filter struct {
	Stack, Environment string
	// Phases are the outcomes to list.
	Phases []api.Phase
	Open   bool
	Limit  int
	Since  time.Time
	// Release is a NAMESPACE/NAME or a name, and Cluster a name or a context, that the run has selected.
	Release, Cluster string
}

func (f Filter) admits(memo protocol.Memo, phase func() api.Phase) bool {
	stack, environment := memo.Stack()
	return cmp.Or(f.Stack, stack) == stack && cmp.Or(f.Environment, environment) == environment &&
		!memo.Run.StartedAt.Before(f.Since) && (len(f.Phases) == 0 || slices.Contains(f.Phases, phase()))
}

// selects reads a run's input, if the filter names a release or a cluster. One that cannot be read is left in.
func (c *Client) selects(ctx context.Context, f Filter, info *workflowpb.WorkflowExecutionInfo) bool {
	if f.Release == "" && f.Cluster == "" {
		return true
	}
	run := Run{ID: info.GetExecution().GetWorkflowId(), client: c, firstRunID: info.GetExecution().GetRunId()}
	waves, err := run.Stacks(ctx)
	return err != nil || slices.ContainsFunc(waves, func(wave protocol.Wave) bool {
		return slices.ContainsFunc(wave.Stacks, func(stack protocol.StackInput) bool {
			named := func(id string) bool {
				return f.Release == "" || id == f.Release || strings.HasSuffix(id, "/"+f.Release)
			}
			there := f.Cluster == "" || f.Cluster == stack.Cluster.Name || f.Cluster == stack.Cluster.Context
			return there && slices.ContainsFunc(stack.Selected(), named)
		})
	})
}

// recentStacks bounds those in which a cluster's name is looked for.
const recentStacks = 200

// ContextsOf returns the kubeconfig contexts that a cluster's name has stood for in recent runs.
func (c *Client) ContextsOf(ctx context.Context, name string) (contexts []string) {
	recent, _ := outcome.List(ctx, c.Temporal, outcome.RunsQuery, recentStacks, nil) // Then none is known.
	for _, info := range recent {
		if memo, _ := outcome.Memo(info); memo.Cluster.Name == name {
			contexts = append(contexts, memo.Cluster.Context)
		}
	}
	return contexts
}

// Runs lists runs, the open ones and then the newest first, without their releases.
func (c *Client) Runs(ctx context.Context, filter Filter) ([]api.RunStatus, error) {
	query := outcome.RunsQuery + " AND ExecutionStatus != 'ContinuedAsNew'"
	if filter.Open {
		query = outcome.OpenRunsQuery
	}
	if !filter.Since.IsZero() {
		query += " AND StartTime >= '" + filter.Since.UTC().Format(time.RFC3339) + "'"
	}
	listed := map[[2]string]bool{}
	phaseOf := func(info *workflowpb.WorkflowExecutionInfo, ended api.Phase) api.Phase {
		switch {
		case !outcome.Open(info):
			return cmp.Or(ended, api.PhaseInterrupted)
		case c.ReapOne(ctx, info):
			return api.PhaseInterrupted
		}
		return cmp.Or(outcome.Remembered[api.Phase](info, protocol.MemoOpenPhase), api.PhaseProgressing)
	}
	found, err := outcome.List(ctx, c.Temporal, query, filter.Limit, func(info *workflowpb.WorkflowExecutionInfo) bool {
		memo, phase := outcome.Memo(info)
		key := [2]string{info.GetExecution().GetWorkflowId(), memo.Input}
		replaced := listed[key] // By a reset.
		listed[key] = true
		// A rollout's stacks carry the rollout's ID.
		return !replaced && memo.Run.ID == key[0] && filter.admits(memo, func() api.Phase { return phaseOf(info, phase) }) &&
			c.selects(ctx, filter, info)
	})
	if err != nil {
		return nil, Unreachablef("%w", err)
	}
	runs := []api.RunStatus{}
	for _, info := range found {
		memo, phase := outcome.Memo(info)
		run := api.RunStatus{
			ID: memo.Run.ID, Operation: memo.Operation, Cluster: memo.Cluster.Name,
			Origin: memo.Run.Origin, StartedAt: memo.Run.StartedAt, Phase: phaseOf(info, phase),
		}
		run.Stack, run.Environment = memo.Stack()
		if !outcome.Open(info) {
			run.FinishedAt = info.GetCloseTime().AsTime()
		} else if run.Phase.Final() {
			run.FinishedAt = time.Now()
		}
		runs = append(runs, run)
	}
	return slices.DeleteFunc(runs, func(run api.RunStatus) bool { return filter.Open && run.Phase.Final() }), nil
}

// Engagement is an open run that is not done with a release.
type Engagement struct {
	Run     *Run
	Cluster protocol.Cluster
	Release api.ReleaseStatus
}

// Engagements finds the open runs that are not done with a release, on one cluster or, with no ID, on any.
func (c *Client) Engagements(ctx context.Context, clusterID, releaseID string) ([]Engagement, error) {
	open, err := c.Runs(ctx, Filter{Open: true})
	if err != nil {
		return nil, err
	}
	var found []Engagement
	for _, listed := range open {
		run, err := c.Run(ctx, listed.ID)
		if err != nil {
			return nil, err
		}
		f, err := run.snapshot(ctx)
		if err != nil {
			return nil, err
		}
		for _, release := range f.current().Releases {
			if cluster := f.clusterOf(release.Cluster); f.isCalled(release, releaseID) && !release.Phase.Final() && (clusterID == "" || clusterID == cluster.ID) {
				found = append(found, Engagement{run, cluster, release})
			}
		}
	}
	return found, nil
}
