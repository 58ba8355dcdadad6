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
	// Leave is set by a worker that has a policy.
	Leave Leave `json:"-"`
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
	// Seal shows a worker with a policy that one of its kind has resolved it for this run.
	Seal string `json:"seal,omitempty"`
}

func (c Chart) String() string { return c.Name + "-" + c.Version }
