package model

import (
	"cmp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxRefusals is how often the lock may turn a release away for a hold that its Stack does not find.
const maxRefusals = 3

// Gate keeps a Stack's releases from starting in a freeze, outside a window, or beyond what was approved.
// Each release's lock looks at all three once more, and sends it back here.
type Gate struct {
	State GateState
	// Hold is what the gate is held by, and Heed what the releases' locks are to look at.
	Hold protocol.Hold
	Heed protocol.Heed
}

// GateState is where a Gate stands.
type GateState string

// The states of a gate.
const (
	GateUnknown GateState = ""
	GateLooking GateState = "looking"
	GateHeld    GateState = "held"
	// GateComparing plans the releases that have not started. If they would do more than was shown, it is GateAsking.
	GateComparing GateState = "comparing"
	GateAsking    GateState = "asking"
	GateOpen      GateState = "open"
)

// passGate reports whether releases may start, and else sets about finding out. It lets the checks for changes
// end first: they mostly settle the question, and a release that they find unchanged is never held.
func (s *Stack) passGate() bool {
	if s.Gate.State == GateUnknown && s.Exempt() {
		s.Gate.State = GateOpen
	}
	switch {
	case s.Gate.State == GateOpen && (s.Shown == nil || !s.Shown.Stale):
		return true
	case len(s.Checks.Out) > 0:
	case s.Gate.State == GateUnknown:
		s.Gate.State = GateLooking
	case s.Gate.State == GateOpen:
		s.Gate.State = GateComparing
	}
	return false
}

func (s *Stack) unstarted() []*Child {
	return filter(s.Children, func(c *Child) bool { return c.State == ChildQueued && s.skip(c) == nil })
}

func (s *Stack) leaveGateIfIdle() {
	if s.Gate.State != GateOpen && len(s.unstarted()) == 0 {
		s.Gate.State, s.Gate.Hold = GateUnknown, protocol.Hold{}
	}
}

func (s *Stack) gateTasks() []Task {
	switch s.Gate.State {
	case GateLooking, GateHeld:
		return s.outwait(s.Gate.Hold, newTask(protocol.FindHold.Name, s.findHold))
	case GateComparing:
		return []Task{newTask(protocol.Preview.Name, s.compare)}
	}
	return nil
}

// outwait sleeps through a closed window. A freeze may be lifted at any time, so one activity watches it.
func (c *Core) outwait(hold protocol.Hold, watch Task) []Task {
	if !hold.Frozen && hold.Until.After(c.Now) {
		return c.sleep(nil, hold.Until)
	}
	return []Task{watch}
}

// holdInput asks what holds the releases which have not started.
func (s *Stack) holdInput() protocol.HoldInput {
	in := protocol.HoldInput{Call: s.call(), Besides: s.Besides, Redeploy: s.Redeploy, Known: s.Gate.Hold}
	for _, c := range s.unstarted() {
		in.Nodes = append(in.Nodes, protocol.Node{ID: c.node.ID, Storage: c.node.Storage, Operation: s.operationOf(c)})
		if c.Refusals > 0 && s.Gate.State == GateLooking {
			in.Refused = append(in.Refused, c.node.ID)
		}
	}
	return in
}

func (s *Stack) findHold() Job {
	return newJob(protocol.FindHold, s.Gate.Hold.Why, s.holdInput(), s.foundHold)
}

// foundHold takes a failure for a hold with no end.
func (s *Stack) foundHold(found protocol.HoldResult, failure Ending) {
	hasWaited := s.Gate.State == GateHeld
	found.Why = cmp.Or(failure.Message, found.Why)
	if found.Why == "" {
		s.Gate = Gate{State: GateOpen, Heed: found.Heed}
		if hasWaited {
			s.wake()
		}
		return
	}
	s.Gate = Gate{State: GateHeld, Hold: found.Hold, Heed: found.Heed}
	begun := filter(s.Children, func(c *Child) bool { return c.free() && slices.Contains(found.Resumes, c.node.ID) })
	s.start(begun, func() bool { return true })
	if found.Ends(s.Restraint) {
		s.drop(Ending{Phase: api.PhaseCancelled, Message: heldBy(found.Hold), Reason: api.ReasonHeld}, s.unstarted()...)
	}
}

// heldBy says why a run waits or has ended, and the way out.
func heldBy(hold protocol.Hold) string {
	if hold.Release != "" {
		hold.Why = hold.Release + " is " + hold.Why
	}
	if hold.Frozen {
		return hold.Why + "; it takes an unfreeze, or --override REASON"
	}
	return hold.Why + "; --override REASON goes through"
}

// heldReason says what the gate waits for, if it does.
func (s *Stack) heldReason() string {
	switch s.Gate.State {
	case GateHeld:
		return heldBy(s.Gate.Hold)
	case GateAsking:
		return "waiting for approval again: helmflow approve " + s.Run.ID
	}
	return ""
}

// wake forgets what the Stack had found out before it waited.
func (s *Stack) wake() {
	s.Announcing = true
	s.doubtApproval()
	for _, c := range s.unstarted() {
		c.Finding, c.Refusals = Finding{}, 0
	}
}

func (s *Stack) mayTryAgain(c *Child) bool {
	return s.Cancel == nil && (c.Recalled || c.Refusals < maxRefusals)
}

func (s *Stack) sendBackToGate(c *Child) {
	if !c.Recalled {
		c.Refusals++
	}
	s.requeue(c)
	s.doubtApproval()
	if s.Gate.State == GateOpen || s.Gate.State == GateComparing {
		s.Gate.State = GateUnknown
	}
}

// doubtApproval is for a Stack that starts or has waited: its cluster may no longer be as the approver has seen it.
func (s *Stack) doubtApproval() {
	if s.Shown != nil {
		s.Shown.Stale = true
	}
}

func (s *Stack) previewInput() protocol.PreviewInput {
	in := protocol.PreviewInput{Call: s.call(), Besides: s.Besides, Redeploy: s.Redeploy, Shown: *s.Shown}
	in.Except = idsOf(filter(s.Children, func(c *Child) bool { return c.State != ChildQueued }))
	return in
}

// compare plans what is left to do, and asks the rollout for whatever its approver was not shown.
// Each release's lock then makes sure that its change is still the one that was planned.
func (s *Stack) compare() Job {
	in := s.previewInput()
	in.Passes, in.Refused = true, idsOf(filter(s.unstarted(), func(c *Child) bool { return c.Refusals > 0 }))
	return newJob(protocol.Preview, "", in, func(seen protocol.ClusterPreview, failure Ending) {
		if failure.Phase != "" {
			seen = unknownPreview()
		}
		switch {
		case s.Gate.State != GateComparing:
		case s.Shown.Covers(seen.Marks):
			s.Gate.State, s.Shown.Stale = GateOpen, false
			for _, c := range s.unstarted() {
				c.Pass = seen.Passes[c.node.ID]
			}
		default:
			s.Gate.State, seen.Passes = GateAsking, nil
			s.send(protocol.ClusterSignal.To(s.parent, protocol.ClusterNote{Cluster: s.name, Unshown: &seen}))
		}
	})
}

// Consented is the event of the rollout's answer.
func (s *Stack) Consented(consent protocol.Consent) {
	switch {
	case s.Gate.State != GateAsking:
	case consent.Refusal != "":
		s.drop(Ending{Phase: api.PhaseCancelled, Message: consent.Refusal}, s.unstarted()...)
	default:
		s.Gate.State, s.Shown.Marks = GateUnknown, consent.Marks
		s.Orders = append(s.Orders[max(len(s.Orders)+1-KeptOrders, 0):], consent.Order)
		s.wake()
	}
}
