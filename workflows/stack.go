package workflows

import (
	"cmp"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxBusy bounds the releases at work. One that says it only waits does not count.
	maxBusy = 64
	// maxOpen bounds all open releases, well inside Temporal's 2,000 pending children.
	maxOpen = 500
)

// stackWorkflow starts each release the moment that its own dependencies are done.
func stackWorkflow(root workflow.Context, in protocol.StackInput) (protocol.Result, error) {
	if err := admit(root, in.Version, in.Run); err != nil {
		result := protocol.Result{Phase: api.PhaseFailed, Summary: err.Error()}
		return result, closeAs(result.Phase, result.Summary, result)
	}
	ctx, _ := workflow.NewDisconnectedContext(root)
	s := newStack(ctx, in)
	s.listen(root, ctx)
	if workflow.GetInfo(ctx).ParentWorkflowExecution == nil {
		s.herald.begin(ctx, &s.desk, in.Audience, s.in.Run, in.Operation, in.Restraint, in.Carried != nil)
	}
	if in.Carried != nil {
		s.rejoin(ctx)
	}
	if in.Undo != nil {
		s.findUndoable(ctx)
	} else if in.Carried == nil || s.revised {
		s.announce(ctx)
	}
	for {
		if s.due(ctx) && s.starting == 0 && s.left > 0 {
			return protocol.Result{}, s.continueAsNew(ctx)
		}
		if !s.due(ctx) {
			s.dispatch(ctx)
		}
		done := s.left == 0 && !s.announcing && s.concluded(ctx)
		if s.publish(ctx, done); done {
			s.desk.close(ctx)
			return s.result(ctx)
		}
		s.changed = false
		_ = workflow.Await(ctx, func() bool { return s.changed }) // The context is never cancelled.
	}
}

type stage int

const (
	// queued releases wait for dependencies, a check or a slot.
	queued stage = iota
	// behind ones wait for another run's workflow to give up the release's ID.
	behind
	starting
	running
	done
)

type node struct {
	protocol.Node
	status api.ReleaseStatus
	stage  stage
	// unmet counts the dependencies that are not done; afterChange says that one of them changed something.
	unmet       int
	afterChange bool
	finding
	// contested says that an older run may yet change the release, and lostTo names a newer one that has claimed it.
	contested bool
	lostTo    string
	// idle says that the release has reported that it only waits.
	idle bool
	// other is the child, or the holder that the release is behind.
	other protocol.Execution
	// stopWaiting ends the wait for a holder; held has the signals for a child that is still starting.
	stopWaiting workflow.CancelFunc
	held        []namedSignal
	// deadline is that of the step that it has last told of.
	deadline time.Time
	// changedHere says that an undoing has found something of its run's in the release, and unproven is as in protocol.Undoable.
	changedHere, unproven bool
	// refusals counts the times that the lock has turned the release away.
	refusals int
}

type stack struct {
	in         protocol.StackInput
	nodes      []node
	byID       map[string]int
	dependents [][]int
	desk       desk
	revised    bool

	// toCheck and toStart hold releases whose dependencies are done.
	toCheck, toStart []int
	// toForesee holds releases to check before their dependencies are done, and foreseeing says that a batch of them is out.
	toForesee                []int
	foreseeing, fetchedAhead bool
	// ended counts the releases that have ended in a way that may have changed the cluster.
	ended                              int
	left, open, busy, starting, checks int
	announcing, changed                bool
	cancel                             *api.Signal
	// news holds the releases that followers have yet to hear of, and notice is about the last order.
	news   []int
	notice string
	// listed is the phase that lists of runs have.
	listed api.Phase
	// journaled is the state that followers have last heard of, and noted what the rollout has.
	journaled protocol.Journal
	noted     protocol.ClusterNote
	notes     int
	closing
	gate
	herald herald
	// stuck says that the audience has been told of a pause.
	stuck bool
}

func newStack(ctx workflow.Context, in protocol.StackInput) *stack {
	if in.Run.StartedAt.IsZero() {
		in.Run.StartedAt = workflow.GetInfo(ctx).WorkflowStartTime
	}
	s := &stack{in: in, nodes: make([]node, len(in.Nodes)), byID: map[string]int{}, left: len(in.Nodes), revised: revised(ctx)}
	needs := make([][]int, len(in.Nodes))
	for i, n := range in.Nodes {
		s.byID[n.ID], needs[i] = i, n.Needs
	}
	if s.dependents = dag.Reverse(needs); in.Undo != nil {
		needs, s.dependents = s.dependents, needs
	}
	for i, n := range in.Nodes {
		n.Needs = needs[i]
		s.nodes[i] = node{Node: n, status: n.Status(), unmet: len(n.Needs)}
	}
	if s.restore(); in.Undo != nil {
		return s
	}
	if s.enqueueFree(); s.revised {
		s.toForesee = slices.DeleteFunc(dag.Order(needs), func(i int) bool { return s.nodes[i].unmet == 0 })
	}
	return s
}

func (s *stack) enqueueFree() {
	for i := range s.nodes {
		if s.nodes[i].stage == queued && s.nodes[i].unmet == 0 {
			s.enqueue(i)
		}
	}
}

func (s *stack) operation(i int) api.Operation {
	if s.in.Undo != nil {
		return api.OperationRollback
	}
	return cmp.Or(s.nodes[i].Operation, s.in.Operation)
}

func (s *stack) dispatch(ctx workflow.Context) {
	s.dispatchChecks(ctx)
	for len(s.toStart) > 0 && s.hasRoom() && s.knowsRivals() && s.in.Paused == "" {
		i := s.toStart[0]
		if s.nodes[i].stage == queued && !s.mayLaunch(ctx) {
			return
		}
		if s.toStart = s.toStart[1:]; s.nodes[i].stage == queued {
			s.launch(ctx, i)
		}
	}
}

func (s *stack) hasRoom() bool {
	if s.in.Concurrency > 0 {
		return s.open < min(s.in.Concurrency, maxOpen)
	}
	return s.busy < maxBusy && s.open < maxOpen
}

func (s *stack) call() protocol.Call {
	return protocol.Call{Bundle: s.in.Bundle, Cluster: s.in.Cluster.Name, Context: s.in.Cluster.Context, Run: s.in.Run}
}

// move is the one place that changes a release's stage, and so keeps the counts.
func (s *stack) move(i int, to stage, idle bool) {
	n := &s.nodes[i]
	s.count(n, -1)
	n.stage, n.idle = to, idle
	s.count(n, +1)
	s.changed = true
}

func (s *stack) count(n *node, by int) {
	switch n.stage {
	case starting:
		s.starting += by
	case done:
		s.left -= by
		return
	case queued:
		return
	}
	s.open += by
	if !n.idle {
		s.busy += by
	}
}

// report changes what followers are told of a release that is still open.
func (s *stack) report(i int, phase api.Phase, step, message string) {
	status := &s.nodes[i].status
	status.Phase, status.Step, status.Message = phase, step, message
	s.news, s.changed = append(s.news, i), true
}

func (s *stack) end(ctx workflow.Context, i int, phase api.Phase, message string) {
	status := s.nodes[i].status
	status.Phase, status.Step, status.Message, status.FinishedAt = phase, "", message, workflow.Now(ctx)
	s.finish(ctx, i, status)
}

// finish ends a release, and lets its dependents go on or blocks them.
func (s *stack) finish(ctx workflow.Context, i int, status api.ReleaseStatus) {
	if s.nodes[i].stage == done {
		return
	}
	s.markDone(i, status)
	cause := status.Phase
	if cause == api.PhaseUninstalled && s.operation(i) != api.OperationUninstall && s.operation(i) != api.OperationRepair {
		cause = api.PhaseCancelled // An operator has removed what the others need.
	}
	if cause != api.PhaseUnchanged && s.nodes[i].Skip == nil || s.nodes[i].other.RunID != "" {
		s.ended++
		s.nodes[i].after = s.ended
	}
	if cause.Succeeded() {
		for _, d := range s.dependents[i] {
			n := &s.nodes[d]
			n.after = max(n.after, s.nodes[i].after)
			n.afterChange = n.afterChange || status.Phase == api.PhaseDeployed
			if n.unmet--; n.unmet == 0 && n.stage == queued {
				s.enqueue(d)
			}
		}
		return
	}
	for todo := slices.Clone(s.dependents[i]); len(todo) > 0; todo = todo[1:] {
		if d := todo[0]; s.nodes[d].stage != done {
			blocked := s.nodes[d].status
			blocked.Phase, blocked.Cause, blocked.FinishedAt = api.PhaseBlocked, cause, workflow.Now(ctx)
			blocked.Message = protocol.BlockedBy(status.ID(), status.Phase)
			s.markDone(d, blocked)
			todo = append(todo, s.dependents[d]...)
		}
	}
}

func (s *stack) markDone(i int, status api.ReleaseStatus) {
	n := &s.nodes[i]
	if n.stopWaiting != nil {
		n.stopWaiting()
	}
	s.move(i, done, false)
	n.status = status
	s.news = append(s.news, i)
}
