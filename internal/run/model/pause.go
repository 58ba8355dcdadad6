package model

import (
	"fmt"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (s *Stack) pause(o *Order) (string, error) {
	if s.Paused != "" {
		return s.Paused, nil
	}
	s.Paused = "paused " + protocol.Asker(o.Signal)
	for _, c := range s.in(ChildRunning) {
		s.recallForPause(c)
	}
	return s.Paused + "; what has started finishes", nil
}

// recallForPause has a release come back that has not begun its revision, whatever it has been waiting for.
func (s *Stack) recallForPause(c *Child) {
	if s.Paused != "" {
		c.Recalled = true
		s.send(protocol.YieldSignal.To(c.Execution, protocol.Yield{Early: true, Paused: true}))
	}
}

func (s *Stack) resume(o *Order) (string, error) {
	soaks := filter(s.in(ChildRunning), func(c *Child) bool {
		return c.Status.Phase == api.PhasePaused && c.Status.Step == protocol.SoakStep
	})
	if s.Paused == "" && len(soaks) == 0 && s.Soak.Stage != SoakPaused {
		return "nothing is paused here; a release that has paused after a failure takes force-remediate", nil
	}
	s.Paused = ""
	s.doubtApproval()
	s.Soak.Resume()
	s.passOn(soaks, o.Order, 0)
	return "resumed " + protocol.Asker(o.Signal), nil
}

func (r *Rollout) pause(o *Order) (string, error) {
	r.passOn(r.Members, o.Order, 0)
	if r.Paused != "" {
		return "the run is paused already", nil
	}
	r.Paused = "paused " + protocol.Asker(o.Signal)
	return r.Paused + "; what has started finishes", nil
}

func (r *Rollout) resume(o *Order) (string, error) {
	r.passOn(r.Members, o.Order, 0)
	if r.pauseReason() == "" {
		return "the run itself is not paused; any soak that has paused goes on", nil
	}
	r.Paused = ""
	if r.Budget.State == BudgetPaused {
		r.Budget = Budget{Excused: r.count(Counts) - r.MaxFailures}
	}
	return "resumed " + protocol.Asker(o.Signal), nil
}

// pauseReason says why no cluster may start until a person answers, if that is so.
func (r *Rollout) pauseReason() string {
	if r.Budget.State != BudgetPaused {
		return r.Paused
	}
	return "paused until " + r.Budget.Until.UTC().Format(time.RFC3339) + ", as " + r.Budget.Cause +
		fmt.Sprintf("; to go on: helmflow resume %s; to stop: helmflow cancel %[1]s; to undo it: helmflow remediate %[1]s --action rollback", r.Run.ID)
}
