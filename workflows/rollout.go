package workflows

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	defaultApprovalTimeout = 24 * time.Hour
	// approvalRepeatWindow is how long an approval that names no wave counts as the last one sent twice.
	approvalRepeatWindow = 5 * time.Second
)

// rolloutWorkflow runs a Stack on each cluster, wave after wave.
func rolloutWorkflow(root workflow.Context, in protocol.RolloutInput) (protocol.Result, error) {
	ctx, _ := workflow.NewDisconnectedContext(root)
	in.Run.StartedAt = workflow.GetInfo(ctx).WorkflowStartTime
	r := newRollout(in)
	r.listen(root, ctx)

	var stop *ending
	if err := admit(ctx, in.Version, in.Run); err != nil {
		stop = &ending{phase: api.PhaseFailed, message: err.Error()}
	}
	for _, wave := range in.Waves {
		if stop == nil && wave.NeedsApproval {
			stop = r.awaitApproval(ctx, wave)
		}
		if stop == nil {
			stop = r.runWave(ctx, wave)
		}
	}
	return r.result(ctx, stop)
}

type rollout struct {
	in       protocol.RolloutInput
	clusters []*member
	cancel   *api.Signal
	// waiting is the wave that awaits approval, if any.
	waiting    *protocol.Wave
	approved   map[int]bool
	approvedAt time.Time
	desk       desk
	// news is where the rollout stands, and notice what has come of the last order.
	news, notice string
}

// member is one cluster of a rollout.
type member struct {
	api.ClusterStatus
	stack protocol.StackInput
	// child is set once the Stack has been asked for.
	child workflow.ChildWorkflowFuture
	// execution is that child's, once it has started.
	execution protocol.Execution
	cancel    *api.Signal
}

func newRollout(in protocol.RolloutInput) *rollout {
	r := &rollout{in: in, approved: map[int]bool{}}
	for _, wave := range in.Waves {
		for _, stack := range wave.Stacks {
			stack.Run = in.Run
			r.clusters = append(r.clusters, &member{stack: stack, ClusterStatus: api.ClusterStatus{
				Name: stack.Cluster.Name, Wave: wave.Number, Phase: api.PhaseWaiting, Message: unreachableNotice(wave, stack.Cluster.Name),
			}})
		}
	}
	return r
}

// unreachableNotice tells ahead of its wave that a cluster never got its input, so that nobody approves in vain.
func unreachableNotice(wave protocol.Wave, cluster string) string {
	if why, unreachable := wave.Unreachable[cluster]; unreachable {
		return "it was out of reach at the start, and will not be deployed: " + why
	}
	return ""
}

func (r *rollout) awaitApproval(ctx workflow.Context, wave protocol.Wave) *ending {
	timeout := cmp.Or(time.Duration(r.in.ApprovalTimeout), defaultApprovalTimeout)
	r.waiting = &wave
	defer func() { r.waiting = nil }()
	for _, m := range r.members(wave) {
		if !m.Phase.Final() {
			m.Message = strings.TrimSuffix(protocol.AwaitingApproval+": helmflow approve "+r.in.Run.ID+"; "+unreachableNotice(wave, m.Name), "; ")
		}
	}
	r.publish(ctx, fmt.Sprintf("wave %d waits for approval until %s", wave.Number, workflow.Now(ctx).Add(timeout).UTC().Format(time.RFC3339)))
	index(ctx, r.in.Run, api.PhaseWaiting)
	answered, _ := workflow.AwaitWithTimeout(ctx, timeout, func() bool {
		return r.approved[wave.Number] || r.cancel != nil || len(r.open(wave)) == 0
	}) // The context is never cancelled.
	if !answered {
		return &ending{phase: api.PhaseCancelled, message: fmt.Sprintf("wave %d was not approved within %s", wave.Number, timeout)}
	}
	index(ctx, r.in.Run, api.PhaseProgressing)
	return nil
}

func (r *rollout) members(wave protocol.Wave) []*member {
	return slices.DeleteFunc(slices.Clone(r.clusters), func(m *member) bool { return m.Wave != wave.Number })
}

// open returns the wave's clusters that have not ended. An order may end one before its wave.
func (r *rollout) open(wave protocol.Wave) []*member {
	return slices.DeleteFunc(r.members(wave), func(m *member) bool { return m.Phase.Final() })
}

// runWave returns the reason to stop the later waves, if there is one.
func (r *rollout) runWave(ctx workflow.Context, wave protocol.Wave) *ending {
	if r.cancel != nil {
		return &ending{phase: api.PhaseCancelled, message: "cancelled " + protocol.Asker(*r.cancel)}
	}
	running := workflow.NewWaitGroup(ctx)
	for _, m := range r.open(wave) {
		running.Go(ctx, func(ctx workflow.Context) {
			end := r.runCluster(ctx, m, wave)
			m.Phase, m.Message = end.phase, end.message
			r.publish(ctx, r.news)
		})
	}
	running.Wait(ctx)
	var worst api.Phase
	for _, m := range r.members(wave) {
		worst = protocol.Worst(worst, m.Phase)
	}
	if worst.Succeeded() {
		return nil
	}
	return &ending{phase: worst, message: fmt.Sprintf("wave %d ended %s", wave.Number, worst)}
}

func (r *rollout) runCluster(ctx workflow.Context, m *member, wave protocol.Wave) ending {
	if why, unreachable := wave.Unreachable[m.Name]; unreachable {
		return ending{phase: api.PhaseInterrupted, message: why}
	}
	if end := r.findWorker(ctx, m); end != nil {
		return *end
	}
	options := workflow.ChildWorkflowOptions{
		WorkflowID: protocol.ClusterWorkflowID(r.in.Run.ID, m.Name), TaskQueue: m.stack.Cluster.Queue,
		ParentClosePolicy: enums.PARENT_CLOSE_POLICY_TERMINATE, StaticSummary: "cluster " + escape(m.Name),
		Memo: map[string]any{protocol.MemoRun: protocol.Memo{Run: r.in.Run, Operation: r.in.Operation, Cluster: m.stack.Cluster, Bundles: bundles(m.stack.Bundle), Work: m.stack.Work}},
	}
	if r.in.Run.Indexed {
		options.TypedSearchAttributes = attributes(r.in.Run, m.stack.Cluster)
	}
	m.child = workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), protocol.StackWorkflow, m.stack)
	m.Phase, m.Message = api.PhaseProgressing, ""
	r.publish(ctx, r.news)
	var started workflow.Execution
	if m.child.GetChildWorkflowExecution().Get(ctx, &started) == nil {
		m.execution = protocol.Execution{WorkflowID: started.ID, RunID: started.RunID}
		r.show(ctx)
	}
	var result protocol.Result
	if err := m.child.Get(ctx, &result); !outcome.Of(err, &result) {
		return ending{phase: api.PhaseInterrupted, message: "its workflow was terminated"}
	}
	return ending{phase: result.Phase, message: result.Summary}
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
	m.Message = "waiting for a worker"
	r.publish(ctx, r.news)
	probe := workflow.ExecuteActivity(probeCtx, protocol.FindWorker.Name, protocol.None{})
	_ = workflow.Await(ctx, func() bool { return probe.IsReady() || m.cancel != nil }) // The context is never cancelled.
	switch {
	case m.cancel != nil:
		return &ending{phase: api.PhaseCancelled, message: "cancelled " + protocol.Asker(*m.cancel)}
	case probe.Get(ctx, nil) != nil:
		return &ending{phase: api.PhaseInterrupted, message: fmt.Sprintf("no worker answered within %s", options.ScheduleToCloseTimeout)}
	}
	return nil
}

func (r *rollout) publish(ctx workflow.Context, news string) {
	r.news = news
	entry := r.entry()
	var summary []string
	for _, m := range r.clusters {
		entry.Clusters = append(entry.Clusters, m.ClusterStatus)
		summary = append(summary, escape(m.Name)+" "+string(m.Phase))
	}
	journal(ctx, strings.Join(summary, ", "), entry)
	r.show(ctx)
}

// entry returns what each entry of the journal has.
func (r *rollout) entry() protocol.Journal {
	entry := protocol.Journal{Message: strings.Trim(r.news+"; "+r.notice, "; ")}
	if r.waiting != nil {
		entry.Awaited = r.waiting.Number
	}
	return entry
}

func (r *rollout) show(ctx workflow.Context) {
	p := page{
		headline: "Rollout of " + r.in.Run.Stack, notice: r.entry().Message, origin: r.in.Run.Origin,
		columns: []string{"Wave", "Cluster", "Phase", "Detail"}, links: map[int]string{}, linked: 1, signals: rolloutSignals, ended: true,
	}
	for i, m := range r.clusters {
		p.rows = append(p.rows, []string{strconv.Itoa(m.Wave), m.Name, string(m.Phase), m.Message})
		if p.ended = p.ended && m.Phase.Final(); m.Phase == api.PhaseProgressing && m.execution.RunID != "" {
			p.links[i] = pageOf(ctx, m.execution)
		}
	}
	workflow.SetCurrentDetails(ctx, p.markdown())
}

func (r *rollout) result(ctx workflow.Context, stop *ending) (protocol.Result, error) {
	result := protocol.Result{Summary: fmt.Sprintf("%d clusters done", len(r.clusters))}
	notice := ""
	if stop != nil {
		result.Phase, result.Summary, notice = stop.phase, stop.message, stop.message
	}
	for _, m := range r.clusters {
		switch {
		case m.Phase.Final():
		case stop.phase == api.PhaseCancelled:
			m.Phase, m.Message = stop.phase, stop.message
		default:
			m.Phase, m.Message = api.PhaseBlocked, stop.message
		}
		result.Phase = protocol.Worst(result.Phase, m.Phase)
		result.Releases = append(result.Releases, fmt.Sprintf("%s %s: %s", m.Name, m.Phase, m.Message))
	}
	r.desk.close(ctx)
	r.notice = ""
	r.publish(ctx, notice)
	return endRun(ctx, r.in.Run, result)
}
