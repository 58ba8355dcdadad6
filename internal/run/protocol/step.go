package protocol

import (
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

// ReleaseInput is the input of the Release, Rollback, Uninstall and Repair workflows.
type ReleaseInput struct {
	Version int `json:"version,omitempty"`
	// Release is the whole spec if there is no Bundle, and else only names and policy.
	api.Release
	Bundle   string     `json:"bundle,omitempty"`
	Cluster  Cluster    `json:"cluster,omitzero"`
	Run      Run        `json:"run,omitzero"`
	Redeploy bool       `json:"redeploy,omitempty"`
	Asked    api.Signal `json:"asked,omitzero"`
	// Packed is the Node's, and Changed says that the Stack has found work to do.
	Packed  bool `json:"packed,omitempty"`
	Changed bool `json:"changed,omitempty"`
	// Rules are the Stack's, and Approved is as in LockStep.
	Rules    Rules   `json:"rules,omitzero"`
	Approved *string `json:"approved,omitempty"`
	// Reset says that the Stack has been reset.
	Reset bool `json:"reset,omitempty"`
	Target
	// Exempt says that no freeze holds the release. Heed is for one that is not.
	Exempt bool `json:"exempt,omitempty"`
	Heed   Heed `json:"heed,omitzero"`
	// Orders are the Stack's.
	Orders  []api.Order `json:"orders,omitempty"`
	Resumed *Resumed    `json:"resumed,omitempty"`
}

// Heeds returns what the lock of the first attempt must look at, or nil. Later attempts finish what has been started.
func (in ReleaseInput) Heeds() *Heed {
	if in.Exempt {
		return nil
	}
	return &in.Heed
}

// Call is what every step is given.
type Call struct {
	// Unselected says that the bundle lacks the release. It stays within one worker.
	Unselected bool        `json:"-"`
	Release    api.Release `json:"release"`
	Bundle     string      `json:"bundle,omitempty"`
	// Cluster and Context are the Name and the Context of the stack's Cluster.
	Cluster string `json:"cluster,omitempty"`
	Context string `json:"context,omitempty"`
	Run     Run    `json:"run,omitzero"`

	Rules Rules `json:"rules,omitzero"`

	// RunAge is how long the run has been open. Unlike a time, it means the same on every clock.
	RunAge api.Duration `json:"runAge,omitempty"`

	// Reset says that the workflow or its Stack has been reset, and so may not have heard of newer runs.
	Reset bool `json:"reset,omitempty"`

	// Orders are those that a step which writes the record adds to it.
	Orders []api.Order `json:"orders,omitempty"`

	// Step is the step's name for people.
	Step string `json:"step,omitempty"`
	// Deadline ends the step's waiting, by Temporal's clock. Time lost in its queue and to faults is added to it.
	Deadline time.Time `json:"deadline,omitzero"`
	// RetryFor, if it is set, replaces the time for which the step's policy retries.
	RetryFor api.Duration `json:"patience,omitempty"`
}

// Rules say how a run stands to the ledgers of one cluster.
type Rules struct {
	// Provisional says that its entries stay open until it has succeeded everywhere.
	Provisional bool `json:"provisional,omitempty"`
	// Remedies says that a policy has it clean up after a failure.
	Remedies bool `json:"remedies,omitempty"`
	// Whole says that it has all of its stack's releases, so that one which it lacks has been removed.
	Whole bool `json:"whole,omitempty"`
	// Adopters says that one which it lacks has takeOwnership, and so may want what another drops.
	Adopters bool `json:"adopters,omitempty"`
	// Purges says that it is a destroy, after which the claims and the namespaces that are left are deleted too.
	Purges bool `json:"purges,omitempty"`
	// Upgrades says that it is a deploy with no stack.
	Upgrades bool `json:"upgrades,omitempty"`
	// Mended names the rejected sets that do not stand against it.
	Mended []string `json:"mendedSets,omitempty"`
	// Deploys says that it is the deploy of a stack. Its Windows then go on record, for a run that has no stack
	// file and so HeedsRecord.
	Deploys     bool         `json:"deploys,omitempty"`
	Windows     *api.Windows `json:"windows,omitempty"`
	HeedsRecord bool         `json:"heedsRecord,omitempty"`
}

// Common returns the call itself, and so the call within any step's input.
func (c Call) Common() Call { return c }

// For returns the call for one of its bundle's releases.
func (c Call) For(id string) Call {
	c.Release.Namespace, c.Release.Name, _ = strings.Cut(id, "/")
	return c
}

// StepInput is the input of any step.
type StepInput interface{ Common() Call }

// Progress is a step's heartbeat, which outlives its attempts.
type Progress struct {
	Step    string `json:"step"`
	Message string `json:"message,omitempty"`
	// Waits says that the step only waits, for what Message names or for a fault to pass.
	Waits bool `json:"waits"`
	// FaultSince is when the faults that are still going on began, and DoubtSince
	// the same for faults that count as permanent once they last.
	FaultSince time.Time `json:"faultSince,omitzero"`
	DoubtSince time.Time `json:"doubtSince,omitzero"`
	// Faults counts the attempts that have failed since FaultSince.
	Faults int `json:"faults,omitempty"`
	// Queued is how long the step waited for its first worker.
	Queued api.Duration `json:"queued"`
	// Lost is the time that earlier faults have cost.
	Lost api.Duration `json:"lost,omitempty"`
	// Noted is the message that the workflow was last told, Notes how many it
	// has been told, and NextNote the earliest time for another.
	Noted    string    `json:"noted,omitempty"`
	Notes    int       `json:"notes,omitempty"`
	NextNote time.Time `json:"nextNote,omitzero"`
	// Remarks are those of the attempts so far: the next may not meet their cause again.
	Remarks
}

// Phase is that of a release whose step reports this progress.
func (p Progress) Phase() api.Phase {
	if p.Waits && (p.Step == FetchChart.Name || p.Step == AcquireLock.Name) {
		return api.PhaseWaiting
	}
	return api.PhaseProgressing
}

// Note tells a release's workflow, and through it the Stack, why a step takes long.
type Note struct {
	Release  string    `json:"release"`
	Phase    api.Phase `json:"phase"`
	Step     string    `json:"step,omitempty"`
	Message  string    `json:"message,omitempty"`
	Waits    bool      `json:"waits"`
	Retrying bool      `json:"retrying,omitempty"`
	// Rejected says that its soak has failed, and that nothing will try it again.
	Rejected bool `json:"rejected,omitempty"`
	// Deadline is when the step gives up, unless faults put that off.
	Deadline time.Time `json:"deadline,omitzero"`
}

// Failure is the details of the error that ends a step.
type Failure struct {
	Remarks
	Reason api.Reason `json:"reason,omitempty"`
	// Untouched says that the step has written nothing, in any of its attempts.
	Untouched bool `json:"untouched,omitempty"`
}

// Chart is a resolved chart. Digest is empty for a local one, which its bundle pins.
type Chart struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Digest  string `json:"digest,omitempty"`
	HasCRDs bool   `json:"hasCrds,omitempty"`
}

func (c Chart) String() string { return c.Name + "-" + c.Version }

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
	// Recorded is the output of RecordPending, if that has been done in the same round trip.
	Recorded *Revision `json:"recorded,omitempty"`
}

// NeedsCRDs reports whether InstallCRDs lies between the decision and its record.
func (d Decision) NeedsCRDs(policy api.Policy) bool {
	return d.Work == WorkCreate && d.Chart.HasCRDs && policy.CRDs != api.CRDsSkip
}

// Verb is what is done to one revision. Its values are Helm's words, as in the names of hook events.
type Verb string

// The operations on a revision.
const (
	VerbInstall   Verb = "install"
	VerbUpgrade   Verb = "upgrade"
	VerbRollback  Verb = "rollback"
	VerbUninstall Verb = "delete"
	// VerbTest runs the tests of a revision that was finished before.
	VerbTest Verb = "test"
)

// DecisionStep is the input of the steps that carry out a decision before there is a record.
type DecisionStep struct {
	Call
	Chart    Chart    `json:"chart,omitzero"`
	Decision Decision `json:"plan"`
	Asked    string   `json:"asked,omitempty"`
}

// Ref names the record that a workflow owns. Without a UID it names the one
// that an interrupted step may have written.
type Ref struct {
	Number int    `json:"number"`
	UID    string `json:"uid,omitempty"`
}

// Revision is a record that a workflow owns, and what is left to do for it.
type Revision struct {
	Remarks
	Ref
	Verb  Verb   `json:"operation"`
	Chart string `json:"chart"`
	Pre   Event  `json:"pre,omitzero"`
	Post  Event  `json:"post,omitzero"`
	Test  Event  `json:"test,omitzero"`
	// Applied says that a former owner got as far as the hooks of Post, and Deployed as far as Test.
	Applied  bool `json:"applied,omitempty"`
	Deployed bool `json:"deployed,omitempty"`
	// Resumed says that a former owner may have applied some of it.
	Resumed bool `json:"resumed,omitempty"`
}

// Event is the hooks of one hook event.
type Event struct {
	Name  string `json:"name"`
	Hooks []Hook `json:"hooks"`
	// CleanUp says that there is something to clean up after them.
	CleanUp bool `json:"settle,omitempty"`
}

// Hook is one hook of an event, in running order.
type Hook struct {
	Title string `json:"title"`
	Done  bool   `json:"done,omitempty"`
}

// RevisionStep is the input of the steps that work on an owned record.
type RevisionStep struct {
	Call
	Revision Ref `json:"revision"`
}

// HookStep is the input of RunHook, and of CleanUpHooks, which ignores Position.
type HookStep struct {
	RevisionStep
	Event    string `json:"event"`
	Position int    `json:"position"`
}

// HookResult is the output of RunHook.
type HookResult struct {
	Remarks
	// Unrecorded says that a webhook kept the hook's success off the record.
	Unrecorded bool `json:"unrecorded,omitempty"`
}

// ApplyStep is the input of Apply.
type ApplyStep struct {
	RevisionStep
	// Moment is how long the step may wait for what it has applied, which spares a quick rollout the step Wait.
	Moment api.Duration `json:"moment,omitempty"`
}

// ApplyResult is the output of Apply.
type ApplyResult struct {
	Remarks
	// Awaited is the number of objects that take time to become ready.
	Awaited int `json:"awaited"`
	// Leaves says that some of what was dropped is to be deleted only once the run has succeeded.
	Leaves bool `json:"leaves,omitempty"`
	// Ready says that they became so within the moment, and Waited how much of it was used.
	Ready  bool         `json:"ready,omitempty"`
	Waited api.Duration `json:"waited,omitempty"`
}

// StatusStep is the input of RecordStatus.
type StatusStep struct {
	RevisionStep
	// Failure is nil on success.
	Failure *string `json:"failure,omitempty"`
	// Reach is "nothing" or "all" if it is known how much of a failed revision was applied.
	Reach string `json:"reach,omitempty"`
	// Tested says that the outcome is that of the chart's tests.
	Tested bool `json:"tested,omitempty"`
	// Leaves is the ApplyResult's.
	Leaves bool `json:"leaves,omitempty"`
	// Last says that no step follows, so that the lock may be given up at once.
	Last bool `json:"last,omitempty"`
}

// StatusResult is the output of RecordStatus and of Purge.
type StatusResult struct {
	Remarks
	Unlocked bool `json:"unlocked,omitempty"`
}

// The known values of StatusStep.Reach.
const (
	ReachNothing = "nothing"
	ReachAll     = "all"
	ReachSome    = ""
)

// Correction is the output of CorrectDrift.
type Correction struct {
	Remarks
	Message string `json:"message"`
}
