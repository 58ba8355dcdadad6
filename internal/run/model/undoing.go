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
	// namedLeftovers bounds the releases that an undoing names as left alone.
	namedLeftovers       = 5
	stoppedBeforeItsTurn = "the run was stopped before its turn"
	// finishRemedies is the policy of a run that refuses its input, and only finishes what was begun to take that back.
	finishRemedies api.RolloutFailure = "finish"
)

// Undoing is what a Rollout knows for taking its work back. Each cluster gets a second Stack for that.
type Undoing struct {
	// Policy is set once it has been set off, in the wave at the position Wave.
	Policy api.RolloutFailure
	Wave   int
	// Rejects says that the input must not ship again. The Condemnation is set if an earlier run has found that out.
	Rejects bool
	protocol.Condemnation
	// Orders has the one that has set it off, if a person has.
	Orders []api.Order `json:",omitempty"`
}

// MayBeUndone reports whether a person may roll the run back: while it soaks or is paused.
func (r *Rollout) MayBeUndone() bool {
	soaks := slices.ContainsFunc(r.Members, func(m *Member) bool { return m.Standing.Soaks() })
	concludes := r.Stage == StageCommitting || r.Stage == StageRejecting
	waits := r.Cancel == nil && !concludes && (soaks || r.pauseReason() != "")
	return r.Operation == api.OperationDeploy && (r.Undoing.Policy != "" || waits)
}

func (r *Rollout) orderUndoing(o *Order) (string, error) {
	if r.Undoing.Policy != "" {
		return "the run is being rolled back already", nil
	}
	if o.Cluster != "" {
		return "", fmt.Errorf("a run is rolled back as a whole: leave the cluster out, or name a release on %s", o.Cluster)
	}
	asked := "rolled back " + protocol.Asker(o.Signal)
	r.Budget.Cause = protocol.Joined("; ", asked, r.Budget.Cause)
	r.Undoing.Rejects, r.Undoing.Asked, r.Undoing.Culprit = true, true, ""
	r.Undoing.Orders = []api.Order{OnRecord(o.Order)}
	// It counts as failed on the last wave that has had it. The others get a copy.
	reached := filter(r.Members, func(m *Member) bool { return m.Touched || m.State == MemberRunning })
	for _, m := range reached {
		m.Rejects = m.Rejects || m.waveAt == reached[len(reached)-1].waveAt
	}
	r.stopForUndoing(api.RolloutRollback, api.Signal{By: o.By, Reason: "the run is rolled back"})
	return "the run is " + asked, nil
}

// stopForUndoing cancels the work under way: it would only have to be taken back, and a soak may last for hours.
func (r *Rollout) stopForUndoing(policy api.RolloutFailure, why api.Signal) {
	r.Undoing.Policy, r.Undoing.Wave, r.Paused, r.Budget = policy, r.Wave, "", Budget{Cause: r.Budget.Cause}
	r.stopAll(why)
}

func (r *Rollout) beginUndoing() {
	for _, m := range r.in(MemberPending) {
		r.drop(m, Ending{Phase: api.PhaseBlocked, Message: stoppedBeforeItsTurn})
	}
	r.spreadRejection(Ending{})
}

// scope says which entries of a cluster are taken back. An undoable run takes back all that is open, and so leaves
// each release as it was last committed. Any other has committed its own work, and a refused one has only inherited.
func (r *Rollout) scope(m *Member) protocol.Scope {
	return protocol.Scope{
		Run: r.Run.ID, Committed: !m.input.Undoable, Open: m.input.Undoable && !r.Undoing.Repeats,
		Owed: r.Undoing.Policy == finishRemedies,
	}
}

func (r *Rollout) inScope(m *Member) bool {
	policy := r.Undoing.Policy
	return policy == api.RolloutRollback || policy == api.RolloutRollbackWave && m.waveAt == r.Undoing.Wave || policy != "" && m.Owes
}

// awaitsUndoing reports whether a cluster may have something to take back, and has yet to begin with that.
func (r *Rollout) awaitsUndoing(m *Member) bool {
	_, unreachable := m.outage()
	return r.inScope(m) && m.State == MemberDone && m.input.Undo == nil && !unreachable && (m.Touched || m.Open || m.Owes)
}

// undoWaves begins with the last wave that has something to take back.
func (r *Rollout) undoWaves() {
	for _, m := range filter(r.Members, r.awaitsUndoing) {
		r.Wave = max(r.Wave, m.waveAt)
	}
	r.goTo(StageUndoing)
}

// admitUndoings gives their turn to the wave's clusters, and to those of later waves that it has not waited for.
func (r *Rollout) admitUndoings() {
	for _, m := range r.Members {
		if m.waveAt < r.Wave || !r.awaitsUndoing(m) {
			continue
		}
		undo := protocol.Undo{Phase: m.Status.Phase, Message: m.Status.Message, Scope: r.scope(m), Condemnation: r.condemnation(m)}
		undo.Deploy = m.Execution
		m.State, m.input.Undo, m.input.Orders, m.input.Shown = MemberPending, &undo, r.Undoing.Orders, nil
		if m.input.Cancel != nil {
			r.stop(m, *m.input.Cancel)
		}
	}
}

// leaveUndoneWave goes on to the wave before. A cluster that cannot be undone holds up no other.
func (r *Rollout) leaveUndoneWave() {
	if slices.ContainsFunc(r.Members, r.awaitsUndoing) {
		r.Wave, r.moved = max(r.Wave-1, 0), true
		return
	}
	if len(r.underWay()) > 0 {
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
	case !r.Undoing.Repeats:
		ending.Message += "; nothing could be taken back"
	}
	r.finish(ending)
}

// findUndoable asks the cluster what the run has changed, so that no history need carry that.
func (s *Stack) findUndoable() Job {
	in := protocol.UndoInput{CheckInput: s.batch(func(c *Child) bool { return c.Undo == nil }), Remedy: protocol.GoalRollback}
	in.Condemnation = s.Undo.Condemnation
	in.Scope = cmp.Or(s.Undo.Scope, protocol.Scope{Run: s.Run.ID, Committed: !s.Undoable, Open: s.Undoable}) // Format 2 has none.
	return newJob(protocol.FindUndoable, "", in, s.foundUndoable)
}

func (s *Stack) foundUndoable(found []protocol.Undoable, failure Ending) {
	s.Stage, s.Outcome, s.Announcing = StageReleasing, failure, len(found) > 0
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
	var taken, left []string
	unproven := ""
	for _, c := range s.Children {
		switch phase := cmp.Or(c.Status.Cause, c.Status.Phase); {
		case c.Undo == nil || phase == api.PhaseUnchanged:
		case phase == api.PhaseDeployed, phase == api.PhaseUninstalled:
			taken = append(taken, c.node.ID)
			if c.Undo.Unproven {
				unproven = fmt.Sprintf(", %s to revision %d, which no soak has verified", c.node.ID, c.Undo.Revision)
			}
		default:
			left = append(left, fmt.Sprintf("%s: %s", c.node.ID, clause(c.Status.Message, 300)))
			result.Undone = result.Undone && (phase == api.PhaseSkipped || phase == api.PhaseSuperseded)
		}
	}
	if more := len(left) - namedLeftovers; more > 0 {
		left = append(left[:namedLeftovers], fmt.Sprintf("and %d more", more))
	}
	parts := []string{
		protocol.Labelled("it could not be undone: ", s.Outcome.Message), protocol.Labelled("not undone: ", strings.Join(left, "; ")),
	}
	if len(taken) > 0 {
		names := strings.Join(taken[:min(len(taken), namedLeftovers)], ", ")
		if len(taken) > namedLeftovers {
			names += ", …"
		}
		result.Phase, parts = api.PhaseRolledBack, append(parts, fmt.Sprintf("%d taken back (%s)%s", len(taken), names, unproven))
	}
	if !result.Undone {
		result.Phase = api.PhaseFailed
	}
	if len(taken) == 0 || !s.Undo.Phase.Succeeded() {
		parts = append(parts, s.Undo.Message)
	}
	result.Summary = protocol.Joined("; ", parts...)
	return result
}
