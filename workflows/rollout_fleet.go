package workflows

import (
	"encoding/json"
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// smallRollout is the most clusters that are all listed in each entry of the journal. Any more are a fleet.
	smallRollout = 20
	// A fleet starts up to rampClusters more each rampTime, besides one for each that ends.
	rampClusters, rampTime = 100, 20 * time.Second
	// maxOpenClusters is well inside Temporal's 2,000 pending children, activities and signals.
	maxOpenClusters = 1000
	// startBudget bounds the inputs of the Stacks that one workflow task starts, which must stay below 4 MB in all.
	startBudget = 1 << 20
	// historySize is where a fleet continues as new, unless historyLength comes first.
	historySize = 12 << 20
	// rejoinTime bounds one try at AwaitStack, which sends no heartbeats: those of a fleet would all queue for one workflow.
	rejoinTime = 2 * time.Minute
)

// historyFull stops a rollout's execution, for the next to go on.
var historyFull ending

// pace keeps a fleet inside Temporal's limits. It does nothing to a smaller rollout.
type pace struct {
	fleet bool
	// fresh counts the open clusters that were started in this round of the ramp.
	fresh, round int
	ramping      bool
	// starting is the size of the Stacks that have been asked for and have not started, and signalling the number of orders on their way.
	starting, signalling int
	due                  bool
}

// continues reports whether the rollout may continue as new. The Stacks of one that may not end with it if it is terminated.
func (r *rollout) continues() bool { return r.fleet && len(r.clusters) > rampClusters }

func (r *rollout) checkDue(ctx workflow.Context) {
	info := workflow.GetInfo(ctx)
	r.due = r.continues() && (info.GetCurrentHistoryLength() > historyLength || info.GetCurrentHistorySize() > historySize)
}

// mayContinue turns true only by the work of another coroutine, so never before the task's signals have been taken.
func (r *rollout) mayContinue() bool { return r.due && r.starting == 0 && r.signalling == 0 }

// awaitRoom waits until another cluster may start. It reports false if that is for the next execution.
func (r *rollout) awaitRoom(ctx workflow.Context, running func() int, allowed func() bool) bool {
	if r.fresh >= rampClusters && r.fleet && !r.ramping {
		r.ramping = true
		workflow.Go(ctx, func(ctx workflow.Context) {
			_ = workflow.Sleep(ctx, rampTime) // The context is never cancelled.
			r.fresh, r.round, r.ramping = 0, r.round+1, false
		})
	}
	_ = workflow.Await(ctx, func() bool { // The context is never cancelled.
		return r.mayContinue() || allowed() && (!r.fleet || !r.due && r.fresh < rampClusters && running() < maxOpenClusters)
	})
	return !r.due
}

func (r *rollout) admitOne() (ended func()) {
	round := r.round
	r.fresh++
	return func() {
		if round == r.round {
			r.fresh--
		}
	}
}

// awaitBudget waits until a Stack's input fits the workflow task.
func (r *rollout) awaitBudget(ctx workflow.Context, m *member) (started func()) {
	if !r.fleet {
		return func() {}
	}
	encoded, _ := json.Marshal(m.stack)                                                //workflowcheck:ignore Encoding is deterministic, and cannot fail for what has been decoded.
	_ = workflow.Await(ctx, func() bool { return !r.due && r.starting < startBudget }) // The context is never cancelled.
	r.starting += len(encoded)
	return func() { r.starting -= len(encoded) }
}

// continueAsNew waits for no cluster: the next execution rejoins the open ones.
func (r *rollout) continueAsNew(ctx workflow.Context) error {
	r.herald.flush(ctx)
	r.desk.close(ctx)
	rememberStart(ctx, r.in.Run)
	in, members := r.in, r.clusters
	in.Carried = &protocol.RolloutState{Cancel: r.cancel, ApprovedAt: r.approvedAt, ApproveBy: r.approveBy, News: r.news, LateBundles: r.lateBundles, Course: r.Course}
	in.Waves = slices.Clone(in.Waves)
	for w := range in.Waves {
		wave := &in.Waves[w]
		own := members[:len(wave.Stacks)]
		wave.Stacks, wave.Unreachable, wave.Late, members = nil, map[string]string{}, nil, members[len(own):]
		for _, m := range own {
			stack := m.stack
			stack.Run = protocol.Run{}
			if m.unreachable != nil {
				wave.Unreachable[m.Name] = *m.unreachable
			}
			if m.soaking {
				in.Carried.Soaking = append(in.Carried.Soaking, m.Name)
			}
			if m.late {
				wave.Late = append(wave.Late, m.Name)
			}
			wave.Stacks, in.Carried.Clusters = append(wave.Stacks, stack), append(in.Carried.Clusters, m.ClusterStatus)
		}
		in.Carried.Approved = append(in.Carried.Approved, r.approved[wave.Number])
	}
	packed, err := packing.Pack(in) //workflowcheck:ignore Encoding is deterministic.
	if err != nil {
		return err
	}
	return workflow.NewContinueAsNewError(ctx, protocol.RolloutWorkflow, packed)
}

func (r *rollout) restore() {
	state := r.in.Carried
	if state == nil {
		return
	}
	r.cancel, r.approvedAt, r.approveBy, r.news, r.lateBundles = state.Cancel, state.ApprovedAt, state.ApproveBy, state.News, state.LateBundles
	for w, wave := range r.in.Waves {
		r.approved[wave.Number] = state.Approved[w]
	}
	for i, m := range r.clusters {
		m.ClusterStatus, m.cancel = state.Clusters[i], state.Cancel
		r.setSoaking(m, slices.Contains(state.Soaking, m.Name))
	}
	r.Course, r.failed = state.Course, r.count(counts)
}

// rejoin waits for a Stack of an earlier execution, whose result no longer arrives as an event.
func (r *rollout) rejoin(ctx workflow.Context, m *member) ending {
	return r.take(m, awaitStack(ctx, m.stack.Cluster.Queue, m.Name, protocol.ClusterWorkflowID(r.in.Run.ID, m.Name), rejoinTime))
}

func awaitStack(ctx workflow.Context, queue, name, workflowID string, try time.Duration) (result protocol.Result) {
	_ = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{ // An empty result tells of the error.
		Summary: "of " + escape(name), TaskQueue: queue, StartToCloseTimeout: try,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: quick, MaximumInterval: time.Second},
	}), protocol.AwaitStack.Name, workflowID).Get(ctx, &result)
	return result
}
