package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxForebears bounds the earlier runs whose work an undoing takes back too.
	maxForebears = 20
	// namedLeftovers bounds the releases that an undoing names as left alone.
	namedLeftovers       = 5
	stoppedBeforeItsTurn = "the run was stopped before its turn"
)

// Undoing is what a Rollout knows for taking its work back. Each cluster gets a second Stack for that.
type Undoing struct {
	// Policy is set once it has been set off.
	Policy api.RolloutFailure
	// Rejects says that the input must not ship again. Rejection is why, if an earlier run has found that out.
	Rejects   bool
	Rejection string
	// Forebears are the earlier runs whose work this one has taken up.
	Forebears []string
}

func (u *Undoing) learn(rejects bool, forebears []string) {
	u.Rejects = u.Rejects || rejects
	for _, run := range forebears {
		if !slices.Contains(u.Forebears, run) && len(u.Forebears) < maxForebears {
			u.Forebears = append(u.Forebears, run)
		}
	}
}

// findRejected asks a cluster for its word on the input. One that does not answer has none.
func (r *Rollout) findRejected(m *Member) Job {
	return newJob(protocol.FindRejected, "", r.call(m), func(found protocol.Rejected, _ Ending) {
		m.Due, m.input.Lifts = false, found.Lifts
		if len(found.Releases) > 0 {
			m.Rejected = &found
		}
	})
}

// refuseRejected keeps an input that a later wave has rejected from the earlier ones. The failure policy acts as if
// those clusters had failed now, which is how a retried job finishes an undoing that was cut short.
func (r *Rollout) refuseRejected() {
	rejecting := filter(r.Members, func(m *Member) bool { return m.Rejected != nil })
	for _, m := range rejecting {
		found := m.Rejected
		m.Rejected = nil
		if len(rejecting) <= r.MaxFailures || m.State == MemberDone {
			continue
		}
		r.Undoing.learn(true, found.Forebears)
		r.Undoing.Rejection = cmp.Or(r.Undoing.Rejection, found.Rejection)
		r.record(protocol.Journal{Releases: found.Releases})
		r.forgo([]*Member{m}, protocol.Forgone{Phase: api.PhaseFailed, Message: "the cluster has rejected this input"})
		r.end(m, Ending{Phase: api.PhaseFailed, Message: found.Releases[0].ID() + ": " + found.Releases[0].Message})
		if r.halted() {
			r.Wave = m.waveAt // The earlier run may have come to any wave up to the last that has rejected it.
		}
	}
}

// mayBeUndone reports whether a person may roll the run back: while it soaks or is paused.
func (r *Rollout) mayBeUndone() bool {
	soaks := slices.ContainsFunc(r.Members, func(m *Member) bool { return m.Standing.Soaks() })
	return r.Operation == api.OperationDeploy && (r.Undoing.Policy != "" || r.Cancel == nil && (soaks || r.pauseReason() != ""))
}

func (r *Rollout) orderUndoing(o *Order) (string, error) {
	if r.Undoing.Policy != "" {
		return "the run is being rolled back already", nil
	}
	if o.Cluster != "" {
		return "", fmt.Errorf("a run is rolled back as a whole: leave the cluster out, or name a release on %s", o.Cluster)
	}
	asked := "rolled back " + protocol.Asker(o.Signal)
	r.Budget.Cause, r.Undoing.Rejects = protocol.Joined("; ", asked, r.Budget.Cause), true
	r.stopForUndoing(api.RolloutRollback, api.Signal{By: o.By, Reason: "the run is rolled back"})
	return "the run is " + asked, nil
}

// stopForUndoing cancels the work under way: it would only have to be taken back, and a soak may last for hours.
func (r *Rollout) stopForUndoing(policy api.RolloutFailure, why api.Signal) {
	r.Undoing.Policy, r.Paused, r.Budget = policy, "", Budget{Cause: r.Budget.Cause}
	r.stopAll(why)
}

// beginUndoing first tells all the clusters of the rejection, so that none counts the input as good if the undoing is cut short.
func (r *Rollout) beginUndoing() {
	for _, m := range r.in(MemberPending) {
		r.drop(m, Ending{Phase: api.PhaseBlocked, Message: stoppedBeforeItsTurn})
	}
	if r.undo().Rejection != "" {
		r.visit(filter(r.Members, r.awaitsUndoing))
	}
	r.Question = Question{}
	r.goTo(StageRejecting)
}

func (r *Rollout) recordRejection(m *Member) Job {
	in := protocol.UndoInput{CheckInput: protocol.CheckInput{Call: r.call(m)}, Undo: r.undo()}
	return newJob(protocol.RecordRejection, "", in, func(protocol.None, Ending) { m.Due = false })
}

// undo returns what the clusters are told of the undoing.
func (r *Rollout) undo() protocol.Undo {
	undo := protocol.Undo{Forebears: r.Undoing.Forebears}
	if r.Undoing.Rejects {
		undo.Rejection = cmp.Or(r.Undoing.Rejection, r.Budget.Cause)
	}
	return undo
}

// awaitsUndoing reports whether the run may have changed a cluster, and has yet to begin taking that back.
func (r *Rollout) awaitsUndoing(m *Member) bool {
	_, unreachable := m.outage()
	untouched := m.Status.Phase == api.PhaseBlocked && r.Undoing.Rejection == "" ||
		m.Status.Phase == api.PhaseUnchanged && !m.Touched && len(r.Undoing.Forebears) == 0
	inScope := m.waveAt == r.Wave && r.Undoing.Policy != "" || m.waveAt < r.Wave && r.Undoing.Policy == api.RolloutRollback
	return inScope && m.State == MemberDone && m.input.Undo == nil && !unreachable && !untouched
}

func (r *Rollout) undoWave() {
	for _, m := range filter(r.ofWave(), r.awaitsUndoing) {
		undo := r.undo()
		undo.Phase, undo.Message = m.Status.Phase, m.Status.Message
		m.State, m.input.Undo, m.input.Orders = MemberPending, &undo, nil
		if m.input.Cancel != nil {
			r.stop(m, *m.input.Cancel)
		}
	}
	r.goTo(StageUndoing)
}

// leaveUndoneWave goes on to the wave before. A cluster that cannot be undone holds up no other.
func (r *Rollout) leaveUndoneWave() {
	if r.Wave > 0 && r.Undoing.Policy == api.RolloutRollback {
		r.Wave--
		r.undoWave()
		return
	}
	ending := Ending{Phase: api.PhaseFailed, Message: r.Budget.Cause}
	short := filter(r.Members, func(m *Member) bool { return m.input.Undo != nil && !m.Undone })
	switch {
	case len(short) > 0 && r.Cancel != nil:
		ending.Message += "; the undoing was " + cancelledBy(*r.Cancel)
	case len(short) > 0:
		ending.Message += fmt.Sprintf("; the undoing has NOT finished on %d of the clusters", len(short))
	case r.count(func(phase api.Phase) bool { return phase == api.PhaseRolledBack }) > 0:
		ending.Phase = api.PhaseRolledBack
	case r.Undoing.Rejection == "":
		ending.Message += "; nothing could be taken back"
	}
	r.finish(ending)
}

// findForebears finds the earlier runs whose work the Stack has taken up. If it fails, only the run's own is undone.
func (s *Stack) findForebears() Job {
	in := s.batch(func(c *Child) bool { return c.Status.Phase != api.PhaseBlocked })
	return newJob(protocol.FindForebears, "", in, func(runs []string, _ Ending) { s.Stage, s.Forebears = StageEnding, runs })
}

// findUndoable asks the cluster what the run has changed, so that no history need carry that.
func (s *Stack) findUndoable() Job {
	in := protocol.UndoInput{CheckInput: s.batch(func(c *Child) bool { return c.Undo == nil }), Undo: *s.Undo}
	return newJob(protocol.FindUndoable, "", in, s.foundUndoable)
}

func (s *Stack) foundUndoable(found []protocol.Undoable, failure Ending) {
	s.Stage, s.Outcome, s.Announcing = StageReleasing, failure, true
	for _, id := range s.Removed {
		found = append(found, protocol.Undoable{Release: id, Stays: "the run has uninstalled it; deploy it again"})
	}
	for _, undoable := range found {
		c := s.child(undoable.Release)
		c.Undo = &undoable
		if c.State == ChildDone || s.Restarted {
			s.set(c, *c.Status) // An order has ended it before it was known to matter, or followers have seen it start.
		}
	}
	for _, undoable := range found {
		if c := s.child(undoable.Release); undoable.Moved && c.State == ChildQueued {
			s.drop(Ending{Phase: api.PhaseSuperseded, Message: undoable.Stays}, c)
		}
	}
}

// undone returns the result of an undoing, which stands for the cluster's whole part in the run.
func (s *Stack) undone() protocol.Result {
	result := protocol.Result{Phase: s.Undo.Phase, Undone: s.Outcome.Phase == ""}
	taken, unproven := 0, ""
	var left []string
	for _, c := range s.Children {
		switch phase := cmp.Or(c.Status.Cause, c.Status.Phase); {
		case c.Undo == nil || phase == api.PhaseUnchanged:
		case phase == api.PhaseDeployed:
			taken++
			if c.Undo.Unproven {
				unproven = fmt.Sprintf(", %s to revision %d, which no soak has verified", c.node.ID, c.Undo.Revision)
			}
		default:
			left = append(left, fmt.Sprintf("%s (%s)", c.node.ID, clause(c.Status.Message, 300)))
			result.Undone = result.Undone && (phase == api.PhaseSkipped || phase == api.PhaseSuperseded)
		}
	}
	if more := len(left) - namedLeftovers; more > 0 {
		left = append(left[:namedLeftovers], fmt.Sprintf("and %d more", more))
	}
	parts := []string{
		protocol.Labelled("it could not be undone: ", s.Outcome.Message), protocol.Labelled("not undone: ", strings.Join(left, ", ")),
	}
	if taken > 0 {
		result.Phase, parts = api.PhaseRolledBack, append(parts, fmt.Sprintf("%d taken back%s", taken, unproven))
	}
	if !result.Undone {
		result.Phase = api.PhaseFailed
	}
	if taken == 0 || !s.Undo.Phase.Succeeded() {
		parts = append(parts, s.Undo.Message)
	}
	result.Summary = protocol.Joined("; ", parts...)
	return result
}
