package model

import (
	"fmt"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (s *Stack) releaseTasks() []Task {
	tasks := s.checkTasks()
	if s.Announcing {
		tasks = append(tasks, newTask(protocol.Announce.Name, s.announce))
	}
	for _, c := range s.Children {
		switch c.State {
		case ChildStarting:
			tasks = append(tasks, c.task(StartChild.Name, s.startChild))
		case ChildMeeting:
			tasks = append(tasks, c.task(protocol.MeetHolder.Name, s.meetHolder))
		case ChildBehind, ChildRunning:
			tasks = append(tasks, c.task(protocol.AwaitRelease.Name, s.awaitChild))
		}
		if c.State == ChildBehind && c.Rivalry.Displaces {
			tasks = append(tasks, c.task(protocol.EvictHolder.Name, s.evictHolder))
		}
	}
	return tasks
}

func (s *Stack) launch(c *Child) {
	c.State, c.Idle, c.Worked, c.Recalled = ChildStarting, false, true, false
	status := c.node.Status()
	status.Phase, status.StartedAt = api.PhaseProgressing, s.Now
	s.set(c, status)
}

func (s *Stack) childInput(c *Child) protocol.ReleaseInput {
	call := s.call()
	in := protocol.ReleaseInput{
		Version: protocol.Version, Release: c.node.Release(), Bundle: s.Bundle, Cluster: s.Cluster, Run: call.Run,
		Redeploy: s.Redeploy, Asked: s.Asked, Target: c.node.Target, Packed: c.node.Packed, Rules: call.Rules,
		Changed: c.Finding.State == FoundChanged, Exempt: s.Exempt(), Heed: s.Gate.Heed, Resumed: s.Resumed[c.node.ID],
		Orders: append(overrides(s.Run, s.Restraint), s.Orders...), Reset: s.Reset,
	}
	in.Policy, in.Heed.Besides = s.Policies[c.node.Policy], s.Besides
	if c.Undo != nil {
		in.Target = c.Undo.Target
		in.Rules.Provisional, in.Rules.Remedies = s.Undoable && !c.Undo.Uninstalls, c.Undo.Uninstalls
	} else if s.Shown != nil {
		in.Approved = new(c.Pass)
	}
	return in
}

func (s *Stack) startChild(c *Child) Job {
	in, operation := s.childInput(c), s.operationOf(c)
	const terms = "timeout %s, onUpgradeFailure %s, onInstallFailure %s"
	policy := in.WithDefaults()
	start := Start{
		Workflow: protocol.WorkflowFor(operation), ID: protocol.ReleaseWorkflowID(s.Cluster.ID, c.node.ID),
		Input: in, Memo: s.Memo(operation), Release: in.Release,
		Label: "Policy", Fact: fmt.Sprintf(terms, policy.Timeout, policy.OnUpgradeFailure, policy.OnInstallFailure),
	}
	return newJob(StartChild, fmt.Sprint(operation, " ", c.node.ID), start, func(started protocol.Execution, _ Ending) {
		c.Execution = started
		if started.RunID == "" {
			s.queueBehind(c)
			return
		}
		c.State = ChildRunning
		delete(s.Resumed, c.node.ID)
		s.stopEarly(c)
		s.recallForPause(c)
		if s.Cancel != nil {
			s.passOn([]*Child{c}, s.cancelOrder(*s.Cancel), 0)
		}
	})
}

// ChildNoted is the event of a word from a release, or from the Stack's own soak.
func (s *Stack) ChildNoted(note protocol.Note) {
	c := s.child(note.Release)
	if c == nil {
		s.Soak.Samples = note.Message
	} else if c.State == ChildRunning || c.State == ChildStarting {
		c.Idle, c.Deadline = note.Waits, note.Deadline
		if note.Rejected && s.Rejected == "" {
			s.Rejected, s.RejectedIn = c.node.ID+": "+note.Message, c.node.ID
		}
		status := *c.Status
		status.Phase, status.Step, status.Message = note.Phase, note.Step, note.Message
		s.set(c, status)
	}
}

func (s *Stack) awaitChild(c *Child) Job {
	return newJob(protocol.AwaitRelease, "wait for "+c.node.ID, c.Execution, func(status api.ReleaseStatus, _ Ending) {
		switch c.State {
		case ChildBehind:
			s.requeue(c)
		case ChildRunning:
			s.childEnded(c, status)
		}
	})
}

// childEnded takes an empty status for a workflow that was ended from outside.
func (s *Stack) childEnded(c *Child, status api.ReleaseStatus) {
	s.forget(c.node.ID)
	s.outdate(c)
	switch {
	case status.Reason == api.ReasonHeld && c.Stopped.Phase != "":
		s.drop(c.Stopped, c)
	case status.Reason == api.ReasonHeld && c.Rivalry.LostTo != "":
		s.drop(lostTo(c.Rivalry.LostTo), c)
	case status.Reason == api.ReasonHeld && s.Cancel != nil && c.Recalled:
		s.drop(Ending{Phase: api.PhaseCancelled, Message: cancelledBy(*s.Cancel)}, c)
	case status.Reason == api.ReasonHeld && s.mayTryAgain(c):
		s.sendBackToGate(c)
	case status.Phase.Final():
		s.end(c, status)
		s.blockDependents(c)
	case c.Rivalry.LostTo != "":
		s.drop(lostTo(c.Rivalry.LostTo), c)
	default:
		s.drop(Ending{Phase: api.PhaseInterrupted, Message: "its workflow was terminated; the next run resumes it"}, c)
	}
}
