package workflows

import (
	"cmp"
	"fmt"
	"slices"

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
	// checkBatch is the number of releases that one activity checks for changes.
	checkBatch, maxChecks = 100, 2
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
	if in.Carried != nil {
		s.rejoin(ctx)
	}
	if in.Carried == nil || s.revised {
		s.announce(ctx)
	}
	for {
		if s.due(ctx) && s.starting == 0 && s.left > 0 {
			return protocol.Result{}, s.continueAsNew(ctx)
		}
		if !s.due(ctx) {
			s.dispatch(ctx)
		}
		s.publish(ctx)
		if s.left == 0 && !s.announcing {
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
	// changed says that the check has found work to do.
	changed bool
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
}

type stack struct {
	in         protocol.StackInput
	nodes      []node
	byID       map[string]int
	dependents [][]int
	desk       desk
	revised    bool

	// toCheck and toStart hold releases whose dependencies are done.
	toCheck, toStart                   []int
	left, open, busy, starting, checks int
	announcing, changed                bool
	cancel                             *api.Signal
	// news holds the releases, and notice the message, that followers have yet to hear of.
	news            []int
	notice, noticed string
}

func newStack(ctx workflow.Context, in protocol.StackInput) *stack {
	if in.Run.StartedAt.IsZero() {
		in.Run.StartedAt = workflow.GetInfo(ctx).WorkflowStartTime
	}
	s := &stack{in: in, nodes: make([]node, len(in.Nodes)), byID: map[string]int{}, left: len(in.Nodes), revised: revised(ctx)}
	needs := make([][]int, len(in.Nodes))
	for i, n := range in.Nodes {
		s.nodes[i] = node{Node: n, status: n.Status(), unmet: len(n.Needs)}
		s.byID[n.ID], needs[i] = i, n.Needs
	}
	s.dependents = dag.Reverse(needs)
	s.restore()
	for i := range s.nodes {
		if s.nodes[i].stage == queued && s.nodes[i].unmet == 0 {
			s.enqueue(i)
		}
	}
	return s
}

func (s *stack) operation(i int) api.Operation { return cmp.Or(s.nodes[i].Operation, s.in.Operation) }

// enqueue skips the check for changes where one is likely: the child checks too.
func (s *stack) enqueue(i int) {
	if n := s.nodes[i]; n.Skip != nil || s.operation(i) == api.OperationDeploy && !s.in.Redeploy && !n.afterChange {
		s.toCheck = append(s.toCheck, i)
	} else {
		s.toStart = append(s.toStart, i)
	}
}

func (s *stack) dispatch(ctx workflow.Context) {
	for len(s.toCheck) > 0 && s.checks < maxChecks {
		var batch []int
		for len(s.toCheck) > 0 && len(batch) < checkBatch {
			i := s.toCheck[0]
			switch s.toCheck = s.toCheck[1:]; {
			case s.nodes[i].stage != queued:
			case s.nodes[i].Skip != nil:
				s.end(ctx, i, api.PhaseSkipped, *s.nodes[i].Skip)
			default:
				batch = append(batch, i)
			}
		}
		if len(batch) > 0 {
			s.check(ctx, batch)
		}
	}
	for len(s.toStart) > 0 && s.hasRoom() && s.knowsRivals() {
		i := s.toStart[0]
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

// check ends the unchanged releases of a batch, with no child and no lock.
func (s *stack) check(ctx workflow.Context, batch []int) {
	in := protocol.CheckInput{Call: s.call()}
	for _, i := range batch {
		in.Releases = append(in.Releases, s.nodes[i].ID)
	}
	s.checks++
	workflow.Go(ctx, func(ctx workflow.Context) {
		// Whatever the check cannot tell, for whatever reason, the child finds out.
		result, _ := execute(ctx, protocol.FindUnchanged, fmt.Sprintf("check %d of %d releases for changes", len(batch), len(s.nodes)), in)
		_ = workflow.Await(ctx, s.knowsRivals) // The context is never cancelled.
		// The release's own workflow waits for the older run's, and looks then.
		result.Unchanged = slices.DeleteFunc(result.Unchanged, func(status api.ReleaseStatus) bool { return s.nodes[s.byID[status.ID()]].contested })
		for _, status := range result.Unchanged {
			status.StartedAt, status.FinishedAt = workflow.Now(ctx), workflow.Now(ctx)
			s.finish(ctx, s.byID[status.ID()], status)
		}
		for _, id := range result.Changed {
			s.nodes[s.byID[id]].changed = true
		}
		countOutcome(ctx, api.PhaseUnchanged, len(result.Unchanged))
		s.toStart = append(s.toStart, batch...)
		s.checks--
		s.changed = true
	})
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
	if cause.Succeeded() {
		for _, d := range s.dependents[i] {
			n := &s.nodes[d]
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
			blocked.Message = blockedBy(status.ID(), status.Phase)
			s.markDone(d, blocked)
			todo = append(todo, s.dependents[d]...)
		}
	}
}

func blockedBy(id string, phase api.Phase) string {
	return fmt.Sprintf("needs %s, which ended %s", id, phase)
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
