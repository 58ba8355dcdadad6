package model

import (
	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Rivalry is how other runs stand to one release.
type Rivalry struct {
	// Contested says that an older run may yet change it, so that only its own workflow can find it unchanged.
	Contested bool
	// LostTo names a newer run that has claimed it.
	LostTo string
	// Displaces says that a person has asked to take it from the workflow that has it.
	Displaces bool
}

// Announcement returns the input of the task that tells older runs of this one, and learns of newer ones.
func (s *Stack) Announcement() protocol.Announcement {
	return protocol.Announcement{Since: s.Run.StartedAt, RunAge: api.Duration(max(s.Now.Sub(s.Run.StartedAt), 0))}
}

// Announced is the event of that task's result. If it has failed, the records and the releases' IDs keep order.
func (s *Stack) Announced(met protocol.Overtaken) {
	s.Announcing = false
	for _, id := range met.Contested {
		if c := s.child(id); c != nil {
			c.Rivalry.Contested = true
		}
	}
	s.Overtaken(met)
}

// Overtaken is the event of a newer run's claim.
func (s *Stack) Overtaken(claim protocol.Overtaken) {
	var unstarted []*Child
	for _, id := range claim.Releases {
		c := s.child(id)
		if c == nil || s.Undo != nil && c.Undo == nil {
			continue
		}
		c.Rivalry.LostTo = claim.By
		s.stopEarly(c)
		if c.State == ChildQueued || c.State == ChildMeeting || c.State == ChildBehind {
			unstarted = append(unstarted, c)
		}
	}
	s.drop(unstarted, lostTo(claim.By))
}

func lostTo(run string) Ending {
	return Ending{Phase: api.PhaseSuperseded, Message: "the newer run " + run + " has this release"}
}

// stopEarly keeps a release that a newer run has claimed from getting a revision, if it has none yet.
func (s *Stack) stopEarly(c *Child) {
	if c.State == ChildRunning && c.Rivalry.LostTo != "" {
		s.send(c.Execution, protocol.Yield{To: c.Rivalry.LostTo, Early: true})
	}
}

func (s *Stack) queueBehind(c *Child) {
	c.State, c.Idle = ChildMeeting, true
	if c.Rivalry.LostTo != "" {
		s.drop([]*Child{c}, lostTo(c.Rivalry.LostTo))
	} else if s.Cancel != nil {
		s.dropCancelled()
	}
}

// HolderInput returns the input of the task that asks the holder of a release's ID to give way.
func (s *Stack) HolderInput(i int) protocol.HolderInput {
	release := s.ChildInput(i)
	in := protocol.HolderInput{Call: s.Call(), Operation: s.OperationOf(i), Work: s.Work, Heed: release.Heeds()}
	in.Call.Release, in.WorkflowID = release.Release, s.Children[i].Execution.WorkflowID
	return in
}

// MetHolder is the event of that task's result, which is empty if the holder has ended.
func (s *Stack) MetHolder(i int, holder protocol.Holder) {
	c := s.Children[i]
	switch {
	case c.State != ChildMeeting:
	case holder.Newer:
		s.drop([]*Child{c}, lostTo(holder.Run))
	case holder.RunID == "":
		s.requeue(c)
	default:
		c.State, c.Execution = ChildBehind, holder.Execution
		status := c.node.Status()
		status.Step, status.Message = protocol.AcquireLock.Name, "waiting for run "+holder.Run+", which has this release"
		s.set(c, status)
	}
}

// requeue lets a release start again. The workflow that had its ID may have done the work.
func (s *Stack) requeue(c *Child) {
	c.State, c.Finding, c.Rivalry.Displaces = ChildQueued, Finding{State: FoundUnsure}, false
	s.set(c, c.node.Status())
}

// displace makes the holder that a release is behind give way now, also if its command is suspended.
func (s *Stack) displace(c *Child) {
	c.Rivalry.Displaces = true
	s.send(c.Execution, protocol.Yield{To: s.Run.ID, Now: true})
}

// Evicted is the event of the end of the task that sees to the latter.
func (s *Stack) Evicted(i int) { s.Children[i].Rivalry.Displaces = false }
