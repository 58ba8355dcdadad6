package api

// The names of the signals that a run obeys. Each takes a Signal or no payload,
// and sending one twice does no harm.
const (
	SignalCancel    = "cancel"
	SignalRemediate = "force-remediate"
	SignalApprove   = "approve"
	// SignalReject ends a rollout before a wave that needs approval.
	SignalReject = "reject"
	// SignalPause lets started work finish, and starts no more until SignalResume. That also ends the pause of a soak, and one after a failure.
	SignalPause  = "pause"
	SignalResume = "resume"
)

// Signal is the payload of every signal.
type Signal struct {
	// Release narrows the signal to one release: its NAMESPACE/NAME, or its
	// name where that is unambiguous.
	Release string `json:"release,omitempty"`
	// Cluster narrows a signal to one cluster of a rollout.
	Cluster string `json:"cluster,omitempty"`
	// Wave names the wave to approve or reject. Zero means the one that waits.
	Wave int `json:"wave,omitempty"`
	// Preview, if it is set, makes an approval hold only for the Approval with that number.
	Preview int    `json:"preview,omitempty"`
	Action  Action `json:"action,omitempty"`
	Reason  string `json:"reason,omitempty"`
	By      string `json:"by,omitempty"`
}

// Action is what force-remediate does. All but ActionUnblock need a release.
type Action string

// The actions of force-remediate. The empty action is ActionUnblock.
const (
	// ActionUnblock takes over a lock or another tool's pending revision, cuts
	// a backoff short, or retries a paused release. It leaves a progressing release alone.
	ActionUnblock Action = "unblock"
	// ActionRetry gives up the revision under way and makes a new one,
	// replacing hooks that still run.
	ActionRetry Action = "retry"
	// ActionRollback returns to the last good revision.
	ActionRollback Action = "rollback"
	// ActionUninstall removes the release.
	ActionUninstall Action = "uninstall"
	// ActionSkip gives the release up and lets its dependents go on.
	ActionSkip Action = "skip"
	// ActionExtend starts the current timeout anew.
	ActionExtend Action = "extend"
	// ActionStopHooks deletes the hooks of a failed revision that still run. It takes over no lock and no pending revision.
	ActionStopHooks Action = "stop-hooks"
)
