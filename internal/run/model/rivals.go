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

// announce tells older runs of this one, and learns of newer ones. If it fails, the records and the releases' IDs keep order.
func (s *Stack) announce() Job {
	in := protocol.Announcement{Since: s.Run.StartedAt, RunAge: api.Duration(max(s.Now.Sub(s.Run.StartedAt), 0))}
	in.Call.Run.Grant = s.Run.Grant
	return newJob(protocol.Announce, "look for other runs on this cluster", in, func(met protocol.Overtaken, _ Ending) {
		s.Announcing = false
		for _, id := range met.Contested {
			if c := s.child(id); c != nil {
				c.Rivalry.Contested = true
			}
		}
		s.Overtaken(met)
	})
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
	s.drop(lostTo(claim.By), unstarted...)
}

func lostTo(run string) Ending {
	return Ending{Phase: api.PhaseSuperseded, Message: "the newer run " + run + " has this release"}
}

// stopEarly keeps a release that a newer run has claimed from getting a revision, if it has none yet.
func (s *Stack) stopEarly(c *Child) {
	if c.State == ChildRunning && c.Rivalry.LostTo != "" {
		s.send(protocol.YieldSignal.To(c.Execution, protocol.Yield{To: c.Rivalry.LostTo, Early: true}))
	}
}

func (s *Stack) queueBehind(c *Child) {
	c.State, c.Idle = ChildMeeting, true
	if c.Rivalry.LostTo != "" {
		s.drop(lostTo(c.Rivalry.LostTo), c)
	} else if s.Cancel != nil {
		s.dropCancelled()
	}
}

// meetHolder asks the workflow that has a release's ID to give way.
func (s *Stack) meetHolder(c *Child) Job {
	release := s.childInput(c)
	in := protocol.HolderInput{Call: s.call(), Operation: s.operationOf(c), Work: s.Work, Heed: release.Heeds()}
	in.Call.Release, in.WorkflowID = release.Release, c.Execution.WorkflowID
	return newJob(protocol.MeetHolder, "find who has "+c.node.ID, in, func(holder protocol.Holder, _ Ending) {
		switch {
		case c.State != ChildMeeting:
		case holder.Newer:
			s.drop(lostTo(holder.Run), c)
		case holder.RunID == "":
			s.requeue(c)
		default:
			c.State, c.Execution = ChildBehind, holder.Execution
			status := c.node.Status()
			status.Step, status.Message = protocol.AcquireLock.Name, "waiting for run "+holder.Run+", which has this release"
			s.set(c, status)
		}
	})
}

// requeue lets a release start again. The workflow that had its ID may have done the work.
func (s *Stack) requeue(c *Child) {
	c.State, c.Finding, c.Rivalry.Displaces = ChildQueued, Finding{State: FoundUnsure}, false
	s.set(c, c.node.Status())
}

// displace makes the holder that a release is behind give way now, also if its command is suspended.
func (s *Stack) displace(c *Child) {
	c.Rivalry.Displaces = true
	s.send(protocol.YieldSignal.To(c.Execution, protocol.Yield{To: s.Run.ID, Now: true}))
}

func (s *Stack) evictHolder(c *Child) Job {
	done := func(protocol.None, Ending) { c.Rivalry.Displaces = false }
	return newJob(protocol.EvictHolder, "if the holder's command is suspended", c.Execution, done)
}
