package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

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

// Child is one release of a Stack.
type Child struct {
	State ChildState
	// Execution is the release's workflow, or that of another run which it is behind.
	Execution protocol.Execution
	// Ran is the RunID of its own workflow once that has ended, if a table may have room for it.
	Ran string `json:",omitempty"`
	// Idle says that the release only waits, and Deadline when the step that it has last told of gives up.
	Idle     bool
	Deadline time.Time
	Finding  Finding
	Rivalry  Rivalry
	// Worked says that it has had a workflow, and Recalled that a pause has asked that one to come back.
	Worked, Recalled bool `json:",omitempty"`
	// Pass stands for the change of it that was approved, if one was.
	Pass        string      `json:",omitempty"`
	Reservation Reservation `json:",omitempty"`
	// Refusals counts the times that its lock has turned it away for a hold.
	Refusals int
	// Stopped is how an order wants it to end. That holds too if its lock has turned it away meanwhile.
	Stopped Ending `json:",omitzero"`
	// Undo is set if the Stack undoes its cluster, and the run has changed this release.
	Undo *protocol.Undoable
	// Status is its place in the Stack's Progress.
	Status *api.ReleaseStatus `json:"-"`

	position          int
	node              *protocol.Node
	needs, dependents []*Child
}

// ChildState is where a release stands in its Stack.
type ChildState string

// The states of a release.
const (
	// ChildQueued waits for its dependencies, a check, the gate or a slot.
	ChildQueued   ChildState = ""
	ChildStarting ChildState = "starting"
	// ChildMeeting asks the workflow that has the release's ID to give way, and ChildBehind waits for that one's end.
	ChildMeeting ChildState = "meeting"
	ChildBehind  ChildState = "behind"
	ChildRunning ChildState = "running"
	ChildDone    ChildState = "done"
)

// link makes the children if there are none, and what points at them. An undoing goes against the needs.
func (s *Stack) link() {
	for _, node := range s.Nodes[len(s.Children):] {
		s.Children, s.Releases = append(s.Children, &Child{}), append(s.Releases, node.Status())
	}
	if s.Detailed == nil {
		s.Detailed = map[api.Phase]int{}
	}
	s.position = make(map[string]int, len(s.Nodes))
	needs := make([][]int, len(s.Nodes))
	for i, c := range s.Children {
		c.position, c.node, c.Status = i, &s.Nodes[i], &s.Releases[i]
		s.position[c.node.ID], needs[i] = i, c.node.Needs
	}
	if s.Undo != nil {
		needs = dag.Reverse(needs)
	}
	for _, i := range dag.Order(needs) {
		c := s.Children[i]
		s.sorted = append(s.sorted, c)
		for _, j := range needs[i] {
			c.needs = append(c.needs, s.Children[j])
			s.Children[j].dependents = append(s.Children[j].dependents, c)
		}
	}
}

// child returns nil for a release that the Stack does not have.
func (s *Stack) child(id string) *Child {
	if i, found := s.position[id]; found {
		return s.Children[i]
	}
	return nil
}

func (s *Stack) in(states ...ChildState) []*Child {
	return filter(s.Children, func(c *Child) bool { return slices.Contains(states, c.State) })
}

func (c *Child) open() bool { return c.State != ChildDone }

func (s *Stack) allDone() bool { return !slices.ContainsFunc(s.Children, (*Child).open) }

// free reports whether a release waits for none of the others any more.
func (c *Child) free() bool {
	return c.State == ChildQueued && !slices.ContainsFunc(c.needs, (*Child).open)
}

func (s *Stack) operationOf(c *Child) api.Operation {
	if c.Undo != nil && c.Undo.Uninstalls {
		return api.OperationUninstall
	} else if s.Undo != nil {
		return api.OperationRollback
	}
	return cmp.Or(c.node.Operation, s.Operation)
}

// skip says why a release is left alone, if it is.
func (s *Stack) skip(c *Child) *string {
	switch {
	case s.Undo == nil:
		return c.node.Skip
	case c.Undo == nil:
		return new("")
	case c.Undo.Stays != "":
		return &c.Undo.Stays
	}
	return nil
}

// schedule gives each release its turn the moment that its own dependencies are done.
func (s *Stack) schedule() {
	var unchecked, startable []*Child
	for _, c := range s.sorted {
		switch {
		case !c.free():
		case s.skip(c) != nil:
			s.drop(Ending{Phase: api.PhaseSkipped, Message: *s.skip(c)}, c)
		case s.needsCheck(c):
			unchecked = append(unchecked, c)
		case s.Announcing:
		case c.Finding.State == FoundUnchanged && !c.Rivalry.Contested:
			s.endUnchanged(c)
		default:
			startable = append(startable, c)
		}
	}
	s.check(unchecked)
	s.leaveGateIfIdle()
	s.start(startable, s.passGate)
	s.reserve()
}

// start starts as many of the releases as there is room for, if the gate lets it.
func (s *Stack) start(children []*Child, gate func() bool) {
	if len(children) == 0 || s.Paused != "" || s.hasQueuedOrders() {
		return
	}
	open := s.in(ChildStarting, ChildMeeting, ChildBehind, ChildRunning)
	busy := filter(open, func(c *Child) bool { return !c.Idle })
	room := min(maxBusy-len(busy), maxOpen-len(open))
	if s.Concurrency > 0 {
		room = min(s.Concurrency, maxOpen) - len(open)
	}
	if room <= 0 || !gate() {
		return
	}
	for _, c := range children[:min(len(children), room)] {
		s.launch(c)
	}
}

// drop ends releases that have no outcome of their own. All get the ending, also those that need one of the others.
func (s *Stack) drop(ending Ending, children ...*Child) {
	for _, c := range children {
		s.end(c, s.ended(c, ending))
	}
	for _, c := range children {
		s.blockDependents(c)
	}
}

func (s *Stack) ended(c *Child, ending Ending) api.ReleaseStatus {
	status := c.node.Status()
	status.Phase, status.Message, status.Reason, status.FinishedAt = ending.Phase, ending.Message, ending.Reason, s.Now
	return status
}

func (s *Stack) end(c *Child, status api.ReleaseStatus) {
	if c.State == ChildRunning && s.Detailed[status.Phase] < MaxRows {
		c.Ran = c.Execution.RunID
	}
	c.State, c.Finding, c.Execution = ChildDone, Finding{}, protocol.Execution{}
	s.set(c, status)
}

// blockDependents ends all that needs a release, however indirectly, unless that has succeeded.
func (s *Stack) blockDependents(c *Child) {
	cause, operation := cmp.Or(c.Status.Cause, c.Status.Phase), s.operationOf(c)
	if cause == api.PhaseUninstalled && operation != api.OperationUninstall && operation != api.OperationRepair {
		cause = api.PhaseCancelled // An operator has removed what the others need.
	}
	if cause.Succeeded() {
		return
	}
	message := fmt.Sprintf("needs %s, which ended %s", c.node.ID, c.Status.Phase)
	for todo := slices.Clone(c.dependents); len(todo) > 0; todo = todo[1:] {
		if dependent := todo[0]; dependent.State == ChildQueued {
			status := s.ended(dependent, Ending{Phase: api.PhaseBlocked, Message: message})
			status.Cause = cause
			s.end(dependent, status)
			todo = append(todo, dependent.dependents...)
		}
	}
}

// forgo carries out what was ordered before the Stack's turn.
func (s *Stack) forgo(order protocol.Forgone) {
	s.Now = order.At
	for _, c := range s.in(ChildQueued) {
		switch order.Release {
		case c.node.ID:
			s.drop(Ending{Phase: order.Phase, Message: order.Message}, c)
		case "":
			status := s.ended(c, Ending{Phase: api.PhaseBlocked, Message: order.Message})
			status.Cause = order.Phase
			s.end(c, status)
		}
	}
}
