// Package protocol is what the starter, the workflows and the activities say to
// each other. Every name and JSON tag here is stored in histories, which later
// releases must still read.
package protocol

import (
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
	switch operation {
	case api.OperationRollback:
		return RollbackWorkflow
	case api.OperationUninstall:
		return UninstallWorkflow
	case api.OperationRepair:
		return RepairWorkflow
	}
	return ReleaseWorkflow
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

// The signals that helmflow sends to itself, and what their names begin with.
const (
	InternalSignals = "internal-"
	NoteSignal      = "internal-progress"
	YieldSignal     = "internal-yield"
	OvertakeSignal  = "internal-overtake"
	AnswerSignal    = "internal-answer"
	HandOverSignal  = "internal-hand-over"
	OrderSignal     = "internal-order"
	NewsSignal      = "internal-news"
	ConsentSignal   = "internal-consent"
)

// OrderID is the key of the metadata by which a payload that comes as an Update and as a signal counts once.
const OrderID = "helmflow-order"

// Signal is the payload of one of those.
type Signal interface{ SignalName() string }

// The search attributes, all keywords.
const (
	AttributeStack     = "HelmflowStack"
	AttributeCluster   = "HelmflowCluster"
	AttributeNamespace = "HelmflowNamespace"
	AttributeRelease   = "HelmflowRelease"
	AttributePhase     = "HelmflowPhase"
)

// The keys of a workflow's memo: a Memo, an api.Phase once the run is ending, and its api.Phase until then.
const (
	MemoRun       = "helmflow"
	MemoPhase     = "phase"
	MemoOpenPhase = "openPhase"
	// MemoLateBundles adds to a Rollout's Memo.Bundles.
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

// Activity names an activity and fixes its input and output.
type Activity[In, Out any] struct{ Name string }

// None is the output of an activity that has nothing to tell.
type None struct{}

// The steps of a release.
var (
	FetchChart    = Activity[Call, Chart]{"fetch chart"}
	AcquireLock   = Activity[LockStep, Decision]{"acquire lock"}
	InstallCRDs   = Activity[DecisionStep, Remarks]{"install CRDs"}
	RecordPending = Activity[DecisionStep, Revision]{"record pending"}
	RunHook       = Activity[HookStep, HookResult]{"hook"}
	CleanUpHooks  = Activity[HookStep, Remarks]{"clean up hooks"}
	Apply         = Activity[ApplyStep, ApplyResult]{"apply"}
	Wait          = Activity[WaitStep, Remarks]{"wait"}
	RecordStatus  = Activity[StatusStep, StatusResult]{"record status"}
	DeleteObjects = Activity[RevisionStep, Remarks]{"delete objects"}
	Purge         = Activity[RevisionStep, None]{"delete records"}
	CorrectDrift  = Activity[Call, Correction]{"correct drift"}
	Unlock        = Activity[UnlockStep, None]{"unlock"}
)

// The activities of stacks and rollouts.
var (
	FindUnchanged = Activity[CheckInput, CheckResult]{"find unchanged"}
	FetchAhead    = Activity[CheckInput, None]{"fetch charts ahead"}
	Announce      = Activity[Announcement, Overtaken]{"announce run"}
	MeetHolder    = Activity[HolderInput, Holder]{"meet holder"}
	EvictHolder   = Activity[Execution, None]{"evict holder"}
	AwaitRelease  = Activity[Execution, api.ReleaseStatus]{"await release"}
	AwaitStack    = Activity[string, Result]{"await stack"}
	FindWorker    = Activity[None, Worker]{"find worker"}
	FindHold      = Activity[HoldInput, HoldResult]{"heed freezes and windows"}
	Preview       = Activity[PreviewInput, ClusterPreview]{"preview"}
)

// The activities of notifications.
var (
	TrackIncident = Activity[TrackInput, Tracked]{"track incident"}
	Deliver       = Activity[DeliverInput, None]{"notify"}
)

// The activities of soaks and of undoing. Each covers several releases, and takes no lock.
var (
	FindUnverified  = Activity[CheckInput, Trial]{"find unverified"}
	TakeSamples     = Activity[SampleInput, Samples]{"sample"}
	RecordVerdict   = Activity[VerdictInput, None]{"record verdict"}
	FindRejected    = Activity[Call, Rejected]{"find rejected"}
	RecordRejection = Activity[UndoInput, None]{"record rejection"}
	FindForebears   = Activity[CheckInput, []string]{"find earlier runs"}
	FindUndoable    = Activity[UndoInput, []Undoable]{"find what to undo"}
)

// The activities of the short workflows.
var (
	Inspect    = Activity[InspectInput, InspectPage]{"inspect"}
	Upload     = Activity[UploadInput, UploadResult]{"upload"}
	CheckDrift = Activity[DriftInput, DriftResult]{"check drift"}
)
