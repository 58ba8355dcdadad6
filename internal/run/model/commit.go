package model

import (
	"cmp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// A run that is undoable leaves its entries open, and commits them once it has succeeded everywhere. Only then is
// anything deleted that holds data.

// touched reports whether the Stack may have begun or inherited an entry.
func (s *Stack) touched() bool {
	return s.Restarted || slices.ContainsFunc(s.Children, func(c *Child) bool { return c.Worked && !untried(c.Status) })
}

func (s *Stack) commitInput() protocol.CheckInput {
	return protocol.CheckInput{Call: s.batchCall(), Exempt: s.Exempt()}
}

func (s *Stack) commit() Job {
	return newJob(protocol.Commit, "", s.commitInput(), func(done protocol.Committed, failure Ending) {
		s.Stage, s.Outcome = StageEnding, Committed(done, failure)
	})
}

// Committed returns how a commit has ended. It has no phase if all is well, and may have a message even then.
func Committed(done protocol.Committed, failure Ending) Ending {
	switch {
	case failure.Phase != "":
		const open = "all has passed, but is not committed; the next run does that: "
		return Ending{Phase: api.PhaseInterrupted, Message: open + failure.Message}
	case done.Lost != "":
		return Ending{Phase: api.PhaseSuperseded, Message: done.Lost}
	}
	return Ending{Message: clause(strings.Join(done.Warnings, "\n"), causeText)}
}

func uncommitted(cancel api.Signal) Ending {
	return Ending{Phase: api.PhaseCancelled, Message: cancelledBy(cancel) + ", before all was committed"}
}

func (r *Rollout) toCommit() []*Member {
	return filter(r.Members, func(m *Member) bool { return m.input.Undoable && m.Touched && m.Status.Phase.Succeeded() })
}

// beginCommit follows the last wave. It waits in a pause, so that the run can still be taken back. No cluster is
// committed until all have confirmed that they still hold what the run has given them.
func (r *Rollout) beginCommit() {
	open := r.toCommit()
	switch {
	case len(open) == 0:
		r.finish(Ending{})
	case r.Paused == "" || r.Cancel != nil:
		r.Confirming = len(open) > 1
		r.visit(open)
		r.goTo(StageCommitting)
	}
}

func (r *Rollout) commit(m *Member) Job {
	in := (&Stack{StackInput: r.childInput(m)}).commitInput()
	in.Confirms = r.Confirming
	job := newJob(protocol.Commit, "", in, func(done protocol.Committed, failure Ending) {
		ending := Committed(done, failure)
		if ending.Phase != "" && r.Ending.Phase == "" {
			r.Ending = Ending{Phase: ending.Phase, Message: "on " + m.Status.Name + ", " + ending.Message}
		}
		m.Due = false
		r.move(m, cmp.Or(ending.Phase, m.Status.Phase), protocol.Joined("; ", m.Status.Message, ending.Message))
	})
	job.Queued = m.patience()
	return job
}

func (r *Rollout) watchCommit() {
	switch {
	case !r.visiting() && (!r.Confirming || r.Ending.Phase != ""):
		r.finish(r.Ending)
	case r.Cancel != nil:
		r.finish(uncommitted(*r.Cancel))
	case !r.visiting():
		r.Confirming = false
		r.visit(r.toCommit())
	}
}
