package model

import (
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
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

func atFault(phase api.Phase) bool { return phase == api.PhaseFailed || phase == api.PhaseRolledBack }

// untried reports whether a release has failed on its way to its chart or its lock. That says nothing of its input.
func untried(status *api.ReleaseStatus) bool {
	early := status.Step == protocol.FetchChart.Name || status.Step == protocol.AcquireLock.Name || status.Reason == api.ReasonRequires
	return status.Phase == api.PhaseFailed && early && status.Revision == 0 && status.Reason != api.ReasonRejected
}

// Counts reports whether a cluster with that phase counts against maxFailures.
func Counts(phase api.Phase) bool { return atFault(phase) || phase == api.PhaseInterrupted }

// saysNo reports whether the cluster's releases or its soak have said no. Only such a one sets an undoing off.
// One that has gone down after that need not have ended.
func (m *Member) saysNo() bool {
	return atFault(m.Status.Phase) && !m.Untried || m.Stalled && m.Failure != ""
}

func (r *Rollout) count(is func(api.Phase) bool) int {
	return len(filter(r.Members, func(m *Member) bool { return is(m.Status.Phase) }))
}

func (r *Rollout) faults() int { return len(filter(r.Members, (*Member).saysNo)) }

func (r *Rollout) overBudget() bool {
	return max(r.count(Counts), r.faults()) > r.MaxFailures+r.Budget.Excused
}

// halted reports whether no more clusters are deployed, whatever happens.
func (r *Rollout) halted() bool {
	if r.Stage == StageUndoing {
		return false
	}
	return r.Undoing.Policy != "" || r.Question.Refusal != "" || r.overBudget() && r.Budget.State != BudgetPaused
}

func (r *Rollout) undoesByPolicy() bool {
	return r.OnFailure == api.RolloutRollback || r.OnFailure == api.RolloutRollbackWave
}

// heedFailure lets the failure policy act on a cluster that counts.
func (r *Rollout) heedFailure(m *Member, cause string) {
	if r.Undoing.Policy != "" || !r.overBudget() {
		return
	}
	faults := r.faults()
	if r.Budget.Cause == "" || m.saysNo() && faults == r.MaxFailures+1 {
		r.Budget.Cause = "on " + m.Status.Name + ", " + cause
	}
	switch {
	case r.Cancel != nil:
	case r.OnFailure == api.RolloutPause && r.Budget.State == "" && !r.Undoing.Repeats:
		r.Budget.State, r.Budget.Until = BudgetPaused, r.Now.Add(r.approvalTimeout())
	case r.undoesByPolicy() && faults > r.MaxFailures:
		r.stopForUndoing(r.OnFailure, api.Signal{By: "the rollout", Reason: m.Status.Name + " has failed"})
	}
}

func (r *Rollout) endUnansweredPause() {
	if r.due(r.Budget.Until) {
		r.Budget.State, r.Budget.Until = BudgetUnanswered, time.Time{}
	}
}
