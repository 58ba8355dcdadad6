// Package protocol is what the starter, the workflows and the activities say to
// each other. Every name and JSON tag here is stored in histories, which later
// releases must still read.
package protocol

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
)

// Version is the format of the workflows' inputs and histories. An input without one has been written by hand.
const Version = 3

// CheckVersion refuses an input from a command of another release.
func CheckVersion(version int) error {
	const refusal = "the command is %s than the workers (it has format %d, and they have %d): upgrade the %s"
	switch {
	case version > Version:
		return fmt.Errorf(refusal, "newer", version, Version, "workers")
	case version < Version && version != 0:
		return fmt.Errorf(refusal, "older", version, Version, "command")
	}
	return nil
}

// The workflow types.
const (
	StackWorkflow     = "helmflow.Stack"
	RolloutWorkflow   = "helmflow.Rollout"
	ReleaseWorkflow   = "helmflow.Release"
	RollbackWorkflow  = "helmflow.Rollback"
	UninstallWorkflow = "helmflow.Uninstall"
	RepairWorkflow    = "helmflow.Repair"
	SoakWorkflow      = "helmflow.Soak"
	InspectWorkflow   = "helmflow.Inspect"
	UploadWorkflow    = "helmflow.Upload"
	DriftWorkflow     = "helmflow.Drift"
	NotifyWorkflow    = "helmflow.Notify"
)

// Lasting reports whether a workflow of that type must outlive an upgrade. Any other ends soon, or with its parent.
func Lasting(kind string) bool {
	return slices.Contains([]string{
		StackWorkflow, RolloutWorkflow, NotifyWorkflow, ReleaseWorkflow, RollbackWorkflow, UninstallWorkflow, RepairWorkflow,
	}, kind)
}

// WorkflowFor returns the type of the workflow that does an operation to one release.
func WorkflowFor(operation api.Operation) string {
	others := map[api.Operation]string{
		api.OperationRollback: RollbackWorkflow, api.OperationUninstall: UninstallWorkflow, api.OperationRepair: RepairWorkflow,
	}
	return cmp.Or(others[operation], ReleaseWorkflow)
}

// ReleaseWorkflowID is shared by all operations on a release, so that Temporal runs one at a time.
func ReleaseWorkflowID(clusterID, releaseID string) string {
	return "release/" + clusterID + "/" + releaseID
}

// ClusterWorkflowID is the ID of a rollout's Stack for one cluster.
func ClusterWorkflowID(run, cluster string) string { return run + "@" + cluster }

// Queue is the task queue of a cluster's workers in shared mode.
func Queue(cluster string) string { return "helmflow/" + cluster }

// RolloutQueue is served by the workers of every cluster, so that a rollout does not depend on any one of them.
// It carries no activities. Each format has its own, since clusters are upgraded at different times.
var RolloutQueue = fmt.Sprint("helmflow-rollouts-", Version)

// Signal is the name of a signal that helmflow sends to itself, with the type of its payload.
type Signal[T any] string

// The signals that helmflow sends to itself, and what their names begin with.
const (
	InternalSignals = "internal-"

	NoteSignal     Signal[Note]        = "internal-progress"
	ClusterSignal  Signal[ClusterNote] = "internal-cluster"
	YieldSignal    Signal[Yield]       = "internal-yield"
	OvertakeSignal Signal[Overtaken]   = "internal-overtake"
	OrderSignal    Signal[Entered]     = "internal-order"
	AnswerSignal   Signal[Entered]     = "internal-answer"
	HandOverSignal Signal[HandOver]    = "internal-hand-over"
	NewsSignal     Signal[News]        = "internal-news"
	ConsentSignal  Signal[Consent]     = "internal-consent"
)

// OrderID is the key of the metadata by which a payload that comes as an Update and as a signal counts once.
const OrderID = "helmflow-order"

// The search attributes, all keywords.
const (
	AttributeStack     = "HelmflowStack"
	AttributeCluster   = "HelmflowCluster"
	AttributeNamespace = "HelmflowNamespace"
	AttributeRelease   = "HelmflowRelease"
	AttributePhase     = "HelmflowPhase"

	AttributeEnvironment = "HelmflowEnvironment"
	AttributeRun         = "HelmflowRun"
	// AttributeKind is "run", "cluster" for a rollout's Stack, or "release".
	AttributeKind = "HelmflowKind"
)

// A Temporal namespace has all of each of these sets, or none is used. One that was set up for an earlier release lacks the second.
var (
	Attributes     = []string{AttributeStack, AttributeCluster, AttributeNamespace, AttributeRelease, AttributePhase}
	MoreAttributes = []string{AttributeEnvironment, AttributeRun, AttributeKind}
)

// The keys of a workflow's memo: a Memo, an api.Phase once the run is ending, and its api.Phase until then.
const (
	MemoRun       = "helmflow"
	MemoPhase     = "phase"
	MemoOpenPhase = "openPhase"
	// MemoLateBundles adds to the Memo.Bundles of a Rollout of format 2.
	MemoLateBundles = "lateBundles"
	// MemoSamples is a Soak's last samples, in words.
	MemoSamples = "samples"
	// MemoStartedAt is the start of a run that has continued as new.
	MemoStartedAt = "startedAt"
	// MemoBacklog has a Notify workflow's Backlog.
	MemoBacklog = "backlog"
)

// The types of the errors that end a step. Any other error is retried.
const (
	ErrorPermanent   = "permanent"
	ErrorInterrupted = "interrupted"
	ErrorSuperseded  = "superseded"
	// ErrorRetrying is the type of a transient fault.
	ErrorRetrying = "retrying"
)

// ErrorRefused is the type of the error with which a workflow refuses an order that came as an Update.
const ErrorRefused = "refused"

// Outgoing is a signal on its way.
type Outgoing struct {
	To      Execution
	Name    string
	Payload any
}

// To addresses a payload.
func (s Signal[T]) To(workflow Execution, payload T) Outgoing {
	return Outgoing{To: workflow, Name: string(s), Payload: payload}
}
