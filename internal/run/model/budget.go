package model

import (
	"time"

	"github.com/helmflow/helmflow/api"
)

// Budget is what failed clusters have made of a Rollout.
type Budget struct {
	State BudgetState
	// Cause is that of the failure which has been one too many.
	Cause string
	// Until ends a pause.
	Until time.Time
	// Excused is the number of failures that a person has let pass.
	Excused int
}

// BudgetState is where the policy pause stands. It is empty until that is set off.
type BudgetState string

// The states of a budget.
const (
	BudgetPaused     BudgetState = "paused"
	BudgetUnanswered BudgetState = "unanswered"
)

// atFault reports whether the phase is that of a cluster whose releases have said no. Only such a one sets an undoing off.
func atFault(phase api.Phase) bool { return phase == api.PhaseFailed || phase == api.PhaseRolledBack }

// Counts reports whether a cluster with that phase counts against maxFailures.
func Counts(phase api.Phase) bool { return atFault(phase) || phase == api.PhaseInterrupted }

func (r *Rollout) count(is func(api.Phase) bool) int {
	return len(filter(r.Members, func(m *Member) bool { return is(m.Status.Phase) }))
}

func (r *Rollout) overBudget() bool { return r.count(Counts) > r.MaxFailures+r.Budget.Excused }

// halted reports whether no more clusters are deployed, whatever happens.
func (r *Rollout) halted() bool {
	if r.Stage == StageUndoing {
		return false
	}
	return r.Undoing.Policy != "" || r.Question.Refusal != "" || r.overBudget() && r.Budget.State != BudgetPaused
}

// heedFailure lets the failure policy act on a cluster that counts.
func (r *Rollout) heedFailure(m *Member) {
	if r.Undoing.Policy != "" || !r.overBudget() {
		return
	}
	faults := r.count(atFault)
	if r.Budget.Cause == "" || atFault(m.Status.Phase) && faults == r.MaxFailures+1 {
		r.Budget.Cause = "on " + m.Status.Name + ", " + m.Status.Message
	}
	undoes := r.OnFailure == api.RolloutRollback || r.OnFailure == api.RolloutRollbackWave
	switch {
	case r.Cancel != nil:
	case r.OnFailure == api.RolloutPause && r.Budget.State == "":
		r.Budget.State, r.Budget.Until = BudgetPaused, r.Now.Add(r.approvalTimeout())
	case undoes && faults > r.MaxFailures:
		r.stopForUndoing(r.OnFailure, api.Signal{By: "the rollout", Reason: m.Status.Name + " has failed"})
	}
}

func (r *Rollout) endUnansweredPause() {
	if r.due(r.Budget.Until) {
		r.Budget.State, r.Budget.Until = BudgetUnanswered, time.Time{}
	}
}
