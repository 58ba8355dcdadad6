package api

import "time"

// Phase is where a release, a cluster or a run stands.
type Phase string

// The phases of work that is still open.
const (
	PhaseWaiting     Phase = "waiting"
	PhaseProgressing Phase = "progressing"
	PhasePaused      Phase = "paused"
)

// The final phases.
const (
	PhaseDeployed    Phase = "deployed"
	PhaseUnchanged   Phase = "unchanged"
	PhaseUninstalled Phase = "uninstalled"
	PhaseSkipped     Phase = "skipped"
	PhaseFailed      Phase = "failed"
	PhaseRolledBack  Phase = "rolled-back"
	PhaseCancelled   Phase = "cancelled"
	PhaseSuperseded  Phase = "superseded"
	PhaseInterrupted Phase = "interrupted"
	PhaseBlocked     Phase = "blocked"
)

// Final reports whether the phase can no longer change.
func (p Phase) Final() bool {
	return p != "" && p != PhaseWaiting && p != PhaseProgressing && p != PhasePaused
}

// Succeeded reports whether the phase is final and lets dependents go on.
func (p Phase) Succeeded() bool {
	return p == PhaseDeployed || p == PhaseUnchanged || p == PhaseUninstalled || p == PhaseSkipped
}

// ExitCode is the exit code of a command whose run ended in this phase.
func (p Phase) ExitCode() int {
	switch {
	case p.Succeeded(), !p.Final():
		return 0
	case p == PhaseCancelled, p == PhaseSuperseded:
		return 3
	case p == PhaseInterrupted:
		return 4
	default:
		return 1
	}
}

// Operation is what a run does to its releases.
type Operation string

// The operations of a run.
const (
	OperationDeploy    Operation = "deploy"
	OperationRollback  Operation = "rollback"
	OperationUninstall Operation = "uninstall"
	OperationRepair    Operation = "repair"
)

// ReleaseStatus is where one release of a run stands.
type ReleaseStatus struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster,omitempty"`
	Phase     Phase  `json:"phase"`
	// Cause is the final phase of the dependency that a blocked release is blocked by.
	Cause Phase `json:"cause,omitempty"`
	// Reason says what kind of failure Message tells of, where that is known.
	Reason Reason `json:"reason,omitempty"`
	// Step is the step under way, or the one that failed.
	Step string `json:"step,omitempty"`
	// Message says what the release waits for, or why it ended as it did.
	Message string   `json:"message,omitempty"`
	Needs   []string `json:"needs,omitempty"`
	// Warnings and HookOutput are there once the release has ended.
	Warnings   []string     `json:"warnings,omitempty"`
	HookOutput []HookOutput `json:"hookOutput,omitempty"`

	// Chart is the chart's NAME-VERSION.
	Chart    string `json:"chart,omitempty"`
	Revision int    `json:"revision,omitempty"`
	// PreviousRevision was the last good revision before this run made a new one.
	PreviousRevision int `json:"previousRevision,omitempty"`
	// SourceRevision is the one that a rollback has gone back to. Revision is its copy.
	SourceRevision int `json:"sourceRevision,omitempty"`

	StartedAt  time.Time `json:"startedAt,omitzero"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
}

// Reason is the kind of a release's failure. Later versions may know more.
type Reason string

// The reasons for a failure.
const (
	// ReasonChart is a chart that cannot be fetched, or is not the one that was asked for.
	ReasonChart Reason = "chart"
	// ReasonValues are values that are missing or malformed.
	ReasonValues Reason = "values"
	// ReasonRender is an error of a template, of a schema or of post-rendering.
	ReasonRender Reason = "render"
	// ReasonOwner is a release or an object that belongs to someone else.
	ReasonOwner Reason = "owner"
	// ReasonMissing is a release, a revision or a namespace that does not exist.
	ReasonMissing Reason = "missing"
	// ReasonRequires is a required release that has not been deployed, in its range of versions, within the timeout.
	ReasonRequires Reason = "requires"
	// ReasonRefused is the apiserver's no.
	ReasonRefused Reason = "refused"
	// ReasonConflict is a field that a server-side apply would have to take from another manager.
	ReasonConflict Reason = "conflict"
	// ReasonHook is a hook that has failed or timed out, and ReasonTest such a test.
	ReasonHook Reason = "hook"
	ReasonTest Reason = "test"
	// ReasonEarlierHook is a hook of an earlier revision that still runs.
	ReasonEarlierHook Reason = "earlier-hook"
	// ReasonNotReady is an object that has failed or did not get ready in time, and ReasonNotGone one that an uninstall has waited for in vain.
	ReasonNotReady Reason = "not-ready"
	ReasonNotGone  Reason = "not-gone"
	// ReasonSoak is a soak that has failed, and ReasonRejected an input that has failed one before.
	ReasonSoak     Reason = "soak"
	ReasonRejected Reason = "rejected"
	// ReasonAccess is a cluster that cannot be logged in to, or a namespace that the worker may not touch.
	ReasonAccess Reason = "access"
	// ReasonHeld is that of a release which a freeze or a closed window has kept from changing.
	ReasonHeld Reason = "held"
)

// HookOutput is the end of what a hook has logged, where its helm.sh/hook-output-log-policy asks for that.
type HookOutput struct {
	// Hook reads like "pre-upgrade Job/migrate".
	Hook string `json:"hook"`
	Log  string `json:"log"`
}

// ID is the release's NAMESPACE/NAME.
func (s ReleaseStatus) ID() string { return s.Namespace + "/" + s.Name }

// ClusterStatus is where one cluster of a rollout stands.
type ClusterStatus struct {
	Name    string `json:"name"`
	Wave    int    `json:"wave"`
	Phase   Phase  `json:"phase"`
	Message string `json:"message,omitempty"`
	// Reason is ReasonHeld if a freeze or a closed window has ended the run before the cluster's turn.
	Reason Reason `json:"reason,omitempty"`
}

// RunStatus is where a run stands.
type RunStatus struct {
	ID          string    `json:"id"`
	Operation   Operation `json:"operation"`
	Stack       string    `json:"stack,omitempty"`
	Environment string    `json:"environment,omitempty"`
	// Cluster is empty for a rollout, which has Clusters.
	Cluster string `json:"cluster,omitempty"`
	// Phase of a finished run is that of its worst release.
	Phase   Phase  `json:"phase"`
	Message string `json:"message,omitempty"`
	Origin  Origin `json:"origin,omitzero"`
	Selection

	StartedAt  time.Time `json:"startedAt,omitzero"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`

	Clusters []ClusterStatus `json:"clusters,omitempty"`
	Releases []ReleaseStatus `json:"releases,omitempty"`
	// Approval is set while a wave waits for one.
	Approval *Approval `json:"approval,omitempty"`
	// Orders has the oldest first.
	Orders []Order `json:"orders,omitempty"`
}

// Selection is what a run's command has chosen of a stack file.
type Selection struct {
	Selectors []string `json:"selectors,omitempty"`
	// Vars are the variables that have one value for all the run's clusters. Long ones are cut.
	Vars map[string]string `json:"vars,omitempty"`
	// From is the environment whose charts and variables it has taken.
	From string `json:"from,omitempty"`
}

// Origin says who started a run, from where, and why.
type Origin struct {
	Actor    string `json:"actor,omitempty"`
	Commit   string `json:"commit,omitempty"`
	Pipeline string `json:"pipeline,omitempty"`
	// Verified says that a cluster's policy has found who the Actor is. A starter cannot set it.
	Verified bool `json:"verified,omitempty"`
	// Reason is why, in the starter's own words.
	Reason string `json:"reason,omitempty"`
}
