package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// handOverTime outlasts a starter's tries at a late cluster, and so ends the wait for one that has died.
	handOverTime = 5 * time.Minute
)

// rolloutWorkflow runs a Stack on each cluster, wave after wave.
func rolloutWorkflow(root workflow.Context, in protocol.RolloutInput) (protocol.Result, error) {
	ctx, _ := workflow.NewDisconnectedContext(root)
	in, err := packing.Unpack(in) //workflowcheck:ignore Decoding is deterministic.
	if in.Carried == nil {
		in.Run.StartedAt = workflow.GetInfo(ctx).WorkflowStartTime
	}
	r := newRollout(ctx, in)
	r.listen(root, ctx)
	workflow.Go(ctx, r.keepShowing)

	var stop *ending
	if err := cmp.Or(err, admit(ctx, in.Version, in.Run)); err != nil {
		stop = &ending{phase: api.PhaseFailed, message: err.Error()}
	}
	if r.keepPauseDeadline(ctx); stop == nil {
		r.herald.begin(ctx, &r.desk, in.Audience, in.Run, in.Operation, in.Restraint, in.Carried != nil)
	}
	if stop == nil && in.Vets && in.Carried == nil {
		stop = r.vet(ctx)
	}
	for w := r.Wave; w < len(in.Waves) && stop == nil && !r.Undoing; w++ {
		wave := in.Waves[w]
		if r.Wave = w; wave.NeedsApproval && r.Asked == 0 && (!r.fleet || !r.approved[wave.Number] && len(r.open(wave)) > 0) {
			stop = r.awaitApproval(ctx, wave)
		}
		if stop == nil {
			stop = r.runWave(ctx, wave)
		}
		if stop == nil {
			stop = r.judgeWave(ctx, wave)
		}
		if stop != &historyFull {
			r.forgetConsent(wave)
		}
	}
	if r.Undoes != "" && stop != &historyFull {
		stop = r.undo(ctx)
	}
	if stop == &historyFull {
		return protocol.Result{}, r.continueAsNew(ctx)
	}
	return r.result(ctx, stop)
}

type rollout struct {
	in       protocol.RolloutInput
	clusters []*member
	cancel   *api.Signal
	// waiting is the wave that awaits approval, and previewing the one that is about to.
	previewing            *protocol.Wave
	waiting               *protocol.Wave
	approved              map[int]bool
	approvedAt, approveBy time.Time
	// shownAt is when the wave was last found to do what it has shown.
	shownAt     time.Time
	asksMidWave bool
	desk        desk
	lateBundles []string
	pace
	protocol.Course
	// failed counts the clusters that are against the budget, and soaking those that only soak.
	failed, soaking int
	// news is where the rollout stands, and notice what has come of the last order.
	news, notice string
	// stale says that the page lags behind.
	stale  bool
	herald herald
}

// member is one cluster of a rollout.
type member struct {
	api.ClusterStatus
	stack protocol.StackInput
	// unreachable says why the stack has no bundle, and late that the starter may yet send one.
	unreachable *string
	late        bool
	// child is set if this execution has asked for the Stack.
	child workflow.ChildWorkflowFuture
	// execution is that child's, once it has started.
	execution protocol.Execution
	cancel    *api.Signal
	// soaking says that the Stack only soaks, and undone that its undoing has done all that it can.
	soaking, undone bool
	// holds counts the orders to pause or resume that have been passed on, and held those that have arrived.
	holds, held int
	// restrained says that the Stack waits for a freeze or a window.
	restrained bool
	// troubles and moreTroubles are those of its result.
	troubles     []protocol.Trouble
	moreTroubles int
}

func newRollout(ctx workflow.Context, in protocol.RolloutInput) *rollout {
	r := &rollout{in: in, approved: map[int]bool{}}
	for _, wave := range in.Waves {
		for _, stack := range wave.Stacks {
			stack.Run = in.Run
			m := &member{stack: stack, ClusterStatus: api.ClusterStatus{Name: stack.Cluster.Name, Wave: wave.Number, Phase: api.PhaseWaiting}}
			if why, unreachable := wave.Unreachable[m.Name]; unreachable {
				m.unreachable, m.late = &why, slices.Contains(wave.Late, m.Name) && revised(ctx)
			}
			r.clusters = append(r.clusters, m)
		}
	}
	r.fleet = len(r.clusters) > smallRollout && revised(ctx)
	for _, m := range r.clusters {
		r.set(m, m.Phase, r.outlook(m))
	}
	r.restore()
	return r
}

// outlook is the message of a cluster ahead of its wave. It tells of one that never got its input, so that nobody approves in vain.
func (r *rollout) outlook(m *member) string {
	var parts []string
	if r.waiting != nil && r.waiting.Number == m.Wave {
		parts = append(parts, protocol.AwaitingApproval+": helmflow approve "+r.in.Run.ID)
	}
	if m.late {
		parts = append(parts, *m.unreachable)
	} else if m.unreachable != nil {
		parts = append(parts, "it was out of reach at the start, and will not be deployed: "+*m.unreachable)
	}
	return strings.Join(parts, "; ")
}

// handOver takes the starter's last word on a cluster that was slow to answer.
func (r *rollout) handOver(ctx workflow.Context, sent protocol.HandOver) {
	i := slices.IndexFunc(r.clusters, func(m *member) bool { return m.Name == sent.Cluster && m.late && !m.Phase.Final() })
	if i < 0 {
		return
	}
	m := r.clusters[i]
	if m.late, m.unreachable, m.stack.Bundle, m.stack.Work = false, sent.GaveUp, sent.Bundle, sent.Work; sent.Bundle != "" {
		r.lateBundles = append(r.lateBundles, sent.Bundle)
		_ = workflow.UpsertMemo(ctx, map[string]any{protocol.MemoLateBundles: r.lateBundles}) // Fails only on an empty memo.
	}
	r.move(ctx, m, m.Phase, r.outlook(m))
}

func (r *rollout) members(wave protocol.Wave) []*member {
	return slices.DeleteFunc(slices.Clone(r.clusters), func(m *member) bool { return m.Wave != wave.Number })
}

// open returns the wave's clusters that have not ended. An order may end one before its wave.
func (r *rollout) open(wave protocol.Wave) []*member {
	return slices.DeleteFunc(r.members(wave), func(m *member) bool { return m.Phase.Final() })
}

// runWave returns once no cluster of the wave is under way, or with the reason why it is not run to its end.
func (r *rollout) runWave(ctx workflow.Context, wave protocol.Wave) *ending {
	open, running := r.open(wave), 0
	if r.cancel != nil && (len(open) > 0 || r.in.Carried == nil) && !slices.ContainsFunc(open, (*member).begun) {
		return &ending{phase: api.PhaseCancelled, message: "cancelled " + protocol.Asker(*r.cancel)}
	}
	run := func(m *member, cluster func(workflow.Context, *member) ending, done func()) {
		running++
		workflow.Go(ctx, func(ctx workflow.Context) {
			end := cluster(ctx, m)
			r.setSoaking(m, false)
			r.move(ctx, m, end.phase, end.message)
			r.ended(ctx, m)
			running--
			done()
		})
	}
	r.askMidWave(ctx)
	for _, m := range open {
		if m.begun() {
			run(m, r.rejoin, func() {})
		}
	}
	for _, m := range slices.DeleteFunc(open, (*member).begun) {
		if !r.awaitRoom(ctx, func() int { return running }, func() bool { return m.Phase.Final() || r.mayStart(wave, running) }) {
			return &historyFull
		}
		if shown := m.stack.Shown; shown != nil {
			shown.Stale = !workflow.Now(ctx).Equal(r.shownAt)
		}
		if !m.Phase.Final() && !r.halted() {
			run(m, r.runCluster, r.admitOne())
		}
	}
	over := func() bool { return running == 0 && !r.asksMidWave }
	if _ = workflow.Await(ctx, func() bool { return over() || r.mayContinue() }); !over() { // The context is never cancelled.
		return &historyFull
	}
	return nil
}

func (r *rollout) runCluster(ctx workflow.Context, m *member) ending {
	if m.late {
		r.tellOf(ctx, m)
		_, _ = workflow.AwaitWithTimeout(ctx, r.in.Run.StartedAt.Add(handOverTime).Sub(workflow.Now(ctx)), func() bool { return !m.late || m.cancel != nil }) // The context is never cancelled.
	}
	if m.cancel != nil && (m.late || r.fleet) {
		return m.cancelled()
	}
	if m.unreachable != nil {
		return ending{phase: api.PhaseInterrupted, message: *m.unreachable}
	}
	if end := r.findWorker(ctx, m); end != nil {
		return *end
	}
	started := r.awaitBudget(ctx, m)
	if m.cancel != nil {
		started()
		return m.cancelled()
	}
	operation, summary := r.in.Operation, "cluster "
	if m.stack.Undo != nil {
		operation, summary = api.OperationRollback, "undo cluster "
	}
	if m.stack.Notes, m.stack.Paused = clusterNotes, ""; r.fleet {
		m.stack.Notes = fleetNotes
	}
	if r.PausedUntil.IsZero() {
		m.stack.Paused = r.Paused
	}
	m.stack.Restraint, m.stack.Orders = r.in.Restraint, nil
	if approval, given := r.Verdicts[m.Wave]; given && m.stack.Undo == nil {
		m.stack.Orders = []api.Order{approval}
	}
	options := workflow.ChildWorkflowOptions{
		WorkflowID: protocol.ClusterWorkflowID(r.in.Run.ID, m.Name), TaskQueue: m.stack.Cluster.Queue,
		ParentClosePolicy: enums.PARENT_CLOSE_POLICY_TERMINATE, StaticSummary: summary + escape(m.Name),
		StaticDetails: childDetails(ctx, m.stack.Cluster, [2]string{"Wave", strconv.Itoa(m.Wave)}),
		Memo:          map[string]any{protocol.MemoRun: r.memoOf(m, operation)},
	}
	if r.continues() {
		options.ParentClosePolicy = enums.PARENT_CLOSE_POLICY_ABANDON // Continuing as new must not end the children.
	}
	if r.in.Run.Indexed {
		options.TypedSearchAttributes = attributes(r.in.Run, m.stack.Cluster)
	}
	m.child = workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), protocol.StackWorkflow, m.stack)
	r.move(ctx, m, api.PhaseProgressing, "")
	var execution workflow.Execution
	err := m.child.GetChildWorkflowExecution().Get(ctx, &execution)
	if err == nil {
		m.execution = protocol.Execution{WorkflowID: execution.ID, RunID: execution.RunID}
		r.stale = true
	}
	started()
	if _, taken := errors.AsType[*temporal.ChildWorkflowExecutionAlreadyStartedError](err); taken && revised(ctx) {
		m.child = nil // It was started before this rollout was reset.
		return r.rejoin(ctx, m)
	}
	var result protocol.Result
	if err := m.child.Get(ctx, &result); !outcome.Of(err, &result) {
		result = protocol.Result{}
	}
	return r.take(m, result)
}

func (r *rollout) memoOf(m *member, operation api.Operation) protocol.Memo {
	return protocol.Memo{Run: r.in.Run, Operation: operation, Cluster: m.stack.Cluster, Bundles: bundles(m.stack.Bundle), Work: m.stack.Work}
}

// begun reports whether the cluster's Stack has been asked for, and is not known to have ended.
func (m *member) begun() bool { return m.Phase == api.PhaseProgressing || m.Phase == api.PhasePaused }

func (m *member) cancelled() ending {
	return ending{phase: api.PhaseCancelled, message: "cancelled " + protocol.Asker(*m.cancel)}
}

// findWorker keeps a Stack from being started on a queue that nobody serves,
// where it could be neither finished nor cancelled.
func (r *rollout) findWorker(ctx workflow.Context, m *member) *ending {
	options := policies[protocol.FindWorker.Name].options("find a worker for " + escape(m.Name))
	options.TaskQueue, options.ScheduleToCloseTimeout = m.stack.Cluster.Queue, time.Minute
	for _, policy := range m.stack.Policies {
		options.ScheduleToCloseTimeout = max(options.ScheduleToCloseTimeout, time.Duration(policy.WithDefaults().TransientTimeout))
	}
	probeCtx, stop := workflow.WithCancel(workflow.WithActivityOptions(ctx, options))
	defer stop()
	r.move(ctx, m, m.Phase, "waiting for a worker")
	probe := workflow.ExecuteActivity(probeCtx, protocol.FindWorker.Name, protocol.None{})
	_ = workflow.Await(ctx, func() bool { return probe.IsReady() || m.cancel != nil }) // The context is never cancelled.
	switch {
	case m.cancel != nil:
		return new(m.cancelled())
	case probe.Get(ctx, nil) != nil:
		return &ending{phase: api.PhaseInterrupted, message: fmt.Sprintf("no worker answered within %s", options.ScheduleToCloseTimeout)}
	}
	return nil
}
