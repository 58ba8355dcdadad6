package protocol

import (
	"github.com/helmflow/helmflow/api"
)

// Goal is what a lock is taken for.
type Goal string

// The goals.
const (
	GoalDeploy    Goal = "deploy"
	GoalRollback  Goal = "rollback"
	GoalUninstall Goal = "uninstall"
	// GoalUnblock only closes what was left open.
	GoalUnblock Goal = "unblock"
	// GoalRepeat makes a new revision from the newest record.
	GoalRepeat Goal = "repeat"
)

// RepairGoal returns that of an action for a release that no run is working on.
func RepairGoal(action api.Action) Goal {
	switch action {
	case api.ActionRetry:
		return GoalRepeat
	case api.ActionRollback:
		return GoalRollback
	case api.ActionUninstall:
		return GoalUninstall
	}
	return GoalUnblock
}

// LockStep is the input of AcquireLock.
type LockStep struct {
	Call
	Goal  Goal  `json:"goal"`
	Chart Chart `json:"chart,omitzero"`
	Target
	// Continues is the record that the attempt had before its run was restarted. It works on no other,
	// and corrects drift only if it was Correcting.
	Continues  *Ref `json:"continues,omitempty"`
	Correcting bool `json:"correcting,omitempty"`
	// IfBroken makes a rollback leave a good deployed revision alone.
	IfBroken bool `json:"ifBroken,omitempty"`
	Redeploy bool `json:"redeploy,omitempty"`
	// Approved is set if an approval bounds the run. It stands for the change that was shown, and is empty if none was.
	Approved *string `json:"approved,omitempty"`
	// Changed spares the look at whether the lock is needed at all.
	Changed bool `json:"changed,omitempty"`
	// Force takes the lock and another tool's open revision now.
	Force bool `json:"force,omitempty"`
	// ReplaceHooks deletes earlier hooks that still run.
	ReplaceHooks bool `json:"replaceHooks,omitempty"`
	// Remedies says that the goal is to undo a failure.
	Remedies bool `json:"remedies,omitempty"`
	// Asked says who asked for this, and why.
	Asked string `json:"asked,omitempty"`
	// Heed is nil for work that nothing holds.
	Heed *Heed `json:"heed,omitempty"`
}

// UnlockStep is the input of Unlock.
type UnlockStep struct {
	Call
	// Failure closes the revision that an AcquireLock may have recorded before it was stopped.
	Failure *string `json:"failure,omitempty"`
}

// Work is what is left to do once the lock is held.
type Work string

// The kinds of work.
const (
	WorkNone Work = "none"
	// WorkCreate makes a new revision.
	WorkCreate Work = "create"
	// WorkClaim goes on with an existing one: to resume, test or uninstall it.
	WorkClaim   Work = "claim"
	WorkCorrect Work = "correct drift"
	// WorkRemedy refuses an input that was rejected, and finishes the remedy that was to follow.
	WorkRemedy Work = "remedy"
)

// Decision is what AcquireLock decided.
type Decision struct {
	Remarks
	Work     Work `json:"work"`
	Verb     Verb `json:"operation,omitempty"`
	Revision int  `json:"revision,omitempty"`
	// Source is the revision to copy instead of rendering.
	Source int `json:"source,omitempty"`
	// Undoes says that a rollback takes back a failure or a run. Remedy is that of WorkRemedy.
	Undoes bool `json:"undoes,omitempty"`
	Remedy Goal `json:"remedy,omitempty"`
	// Automatic says that the run which has failed takes itself back.
	Automatic bool `json:"automatic,omitempty"`
	// Previous is the last good revision.
	Previous int `json:"previous,omitempty"`
	// Outlasting is the earlier revision whose hook still runs, where the new one goes ahead all the same.
	Outlasting int  `json:"outlasting,omitempty"`
	Locked     bool `json:"locked,omitempty"`
	// Begins says that nothing of a claimed revision's operation has been done yet.
	Begins  bool   `json:"begins"`
	Message string `json:"message,omitempty"`
	// Chart is that of a deploy.
	Chart Chart `json:"chart,omitzero"`
	// Trial is the soak that must follow, if one must.
	Trial *Trial `json:"trial,omitempty"`
	// Seal is as in Chart.
	Seal string `json:"seal,omitempty"`
	// Recorded is the output of RecordPending, if that has been done in the same round trip.
	Recorded *Revision `json:"recorded,omitempty"`
}

// NeedsCRDs reports whether InstallCRDs lies between the decision and its record.
func (d Decision) NeedsCRDs(policy api.Policy) bool {
	return d.Work == WorkCreate && d.Chart.HasCRDs && policy.CRDs != api.CRDsSkip
}
