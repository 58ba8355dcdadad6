package protocol

import (
	"cmp"
	"time"

	"github.com/helmflow/helmflow/api"
)

// Activity names an activity, and fixes its input, its output and its policy.
type Activity[In, Out any] struct {
	Name string
	Policy
}

// None is the output of an activity that has nothing to tell.
type None struct{}

// Policy is how an activity is retried and interrupted. Attempts are never counted, since a dead worker uses one
// up: what is bounded is how long faults may last, and the activity keeps that clock in its heartbeat.
type Policy struct {
	// First and Longest bound the pause between attempts, where the default does not suit.
	First, Longest time.Duration
	// Faults may last for the release's transientTimeout, times Stretch if it is set, unless Limit replaces that.
	Stretch int
	Limit   time.Duration
	// A Timed step waits for at most the release's timeout. One that Yields only waits, and gives way to a newer run.
	Timed, Yields, Uninterruptible bool
	// Queued bounds the wait for a worker, and Within the whole activity. Zero is no bound.
	Queued, Within time.Duration
	// Try bounds each attempt of an activity that sends no heartbeats.
	Try time.Duration
}

// Backoff returns the first pause and the longest. The default keeps the delay after an outage's end short.
func (p Policy) Backoff() (first, longest time.Duration) {
	return cmp.Or(p.First, 100*time.Millisecond), cmp.Or(p.Longest, 2500*time.Millisecond)
}

// RetryFor returns how long transient faults may last.
func (p Policy) RetryFor(release api.Release) time.Duration {
	return cmp.Or(p.Limit, time.Duration(release.WithDefaults().TransientTimeout)*time.Duration(max(p.Stretch, 1)))
}

// The steps of a release.
var (
	FetchChart    = Activity[Call, Chart]{"fetch chart", Policy{First: time.Second / 2, Longest: 4 * time.Second, Yields: true}}
	AcquireLock   = Activity[LockStep, Decision]{"acquire lock", Policy{Yields: true}}
	InstallCRDs   = Activity[DecisionStep, Remarks]{"install CRDs", Policy{Timed: true}}
	RecordPending = Activity[DecisionStep, Revision]{"record pending", Policy{}}
	RunHook       = Activity[HookStep, HookResult]{"hook", Policy{Timed: true}}
	CleanUpHooks  = Activity[HookStep, Remarks]{"clean up hooks", Policy{Timed: true}}
	Apply         = Activity[ApplyStep, ApplyResult]{"apply", Policy{}}
	Wait          = Activity[RevisionStep, Remarks]{"wait", Policy{Timed: true, Yields: true}}
	RecordStatus  = Activity[StatusStep, StatusResult]{"record status", Policy{Stretch: 4, Timed: true, Uninterruptible: true}}
	DeleteObjects = Activity[RevisionStep, Remarks]{"delete objects", Policy{Timed: true}}
	Purge         = Activity[RevisionStep, StatusResult]{"delete records", Policy{Stretch: 4, Uninterruptible: true}}
	CorrectDrift  = Activity[DecisionStep, Correction]{"correct drift", Policy{Timed: true, Yields: true}}
	Unlock        = Activity[UnlockStep, Remarks]{"unlock", Policy{Limit: 15 * time.Second, Uninterruptible: true}}
)

var (
	// brief passes over a cluster that is down, or has no worker.
	brief = Policy{Limit: 5 * time.Second, Queued: 5 * time.Second, Within: time.Minute}
	// thorough outlasts the restart of a cluster's workers, and a plan of thousands of releases.
	thorough = Policy{Limit: 30 * time.Second, Queued: time.Minute, Within: 30 * time.Minute}
)

// The activities of stacks and rollouts. AwaitStack sends no heartbeats: a fleet's would all queue for one workflow.
var (
	FindUnchanged = Activity[CheckInput, CheckResult]{"find unchanged", Policy{}}
	FetchAhead    = Activity[CheckInput, None]{"fetch charts ahead", Policy{}}
	Announce      = Activity[Announcement, Overtaken]{"announce run", Policy{}}
	MeetHolder    = Activity[HolderInput, Holder]{"meet holder", Policy{}}
	EvictHolder   = Activity[Execution, None]{"evict holder", Policy{}}
	AwaitRelease  = Activity[Execution, api.ReleaseStatus]{"await release", Policy{}}
	AwaitStack    = Activity[string, Result]{"await stack", Policy{Longest: time.Second, Try: 2 * time.Minute}}
	FindWorker    = Activity[None, Worker]{"find worker", Policy{}}
	FindHold      = Activity[HoldInput, HoldResult]{"heed freezes and windows", Policy{}}
	Preview       = Activity[PreviewInput, ClusterPreview]{"preview", thorough}
)

// The activities of soaks and of ledgers. Each covers several releases, and holds no lock while it waits.
var (
	FindUnverified  = Activity[CheckInput, Trial]{"find unverified", Policy{}}
	TakeSamples     = Activity[SampleInput, Samples]{"sample", Policy{Yields: true}}
	RecordVerdict   = Activity[VerdictInput, None]{"record verdict", Policy{Stretch: 4, Uninterruptible: true}}
	RemoveJobs      = Activity[VerdictInput, None]{"remove jobs", Policy{Limit: brief.Limit, Within: 15 * time.Second}}
	Vet             = Activity[Call, Vetted]{"read ledgers", brief}
	Reserve         = Activity[CheckInput, Reserved]{"reserve", Policy{}}
	RecordRejection = Activity[UndoInput, None]{"record rejection", brief}
	FindUndoable    = Activity[UndoInput, []Undoable]{"find what to undo", Policy{Stretch: 4}}
	Probe           = Activity[Call, None]{"probe", Policy{Limit: brief.Limit, Queued: brief.Queued, Within: 15 * time.Second}}
	Commit          = Activity[CheckInput, Committed]{"commit", Policy{}}
)

// The activities of notifications, and of the short workflows.
var (
	TrackIncident = Activity[TrackInput, Tracked]{"track incident", Policy{Queued: brief.Queued, Within: 20 * time.Second}}
	Deliver       = Activity[DeliverInput, None]{"notify", Policy{First: time.Second, Longest: time.Minute}}
	Inspect       = Activity[InspectInput, InspectPage]{"inspect", Policy{Limit: 30 * time.Second}}
	Upload        = Activity[UploadInput, UploadResult]{"upload", Policy{Limit: time.Minute}}
	CheckDrift    = Activity[DriftInput, DriftResult]{"check drift", Policy{Limit: 30 * time.Second}}
)
