package protocol

import (
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
)

// SoakStep is the step of a release that soaks.
const SoakStep = "soak"

// Trial is one soak as a workflow may know it: with no query, address or credential.
type Trial struct {
	// Wave says that it is the stack's soak, and not a release's own.
	Wave     bool         `json:"wave,omitempty"`
	For      api.Duration `json:"for"`
	Failures int          `json:"failures,omitempty"`
	Unknowns int          `json:"unknowns"`
	Checks   []Pace       `json:"checks,omitempty"`
	// Subjects is empty if nothing is left to verify.
	Subjects []Subject `json:"subjects,omitempty"`
}

// RunsJobs reports whether one of its checks is a Job.
func (t Trial) RunsJobs() bool {
	return slices.ContainsFunc(t.Checks, func(pace Pace) bool { return pace.Once })
}

// Pace is how often a check is sampled. One that runs Once is only looked at until it has ended.
type Pace struct {
	Check string       `json:"check"`
	Every api.Duration `json:"every"`
	Once  bool         `json:"once,omitempty"`
}

// Subject is a revision under trial.
type Subject struct {
	Release  string `json:"release"`
	Revision int    `json:"revision"`
	// UID is that of its record, once there is one.
	UID string `json:"uid,omitempty"`
	// Verb is set if the revision is open. One that is committed is never rejected or undone for failing a soak.
	Verb Verb `json:"verb,omitempty"`
	// Overwrites says that another tool has made it over an open one. Its input has then yet to pass for the other clusters.
	Overwrites bool `json:"overwrites,omitempty"`
}

// AnyOpen reports whether a soak's failure would reject something.
func AnyOpen(subjects []Subject) bool {
	return slices.ContainsFunc(subjects, func(subject Subject) bool { return subject.Verb != "" })
}

// Verdict is what a sample, or a whole soak, comes to.
type Verdict string

// The verdicts.
const (
	VerdictPass    Verdict = "pass"
	VerdictFail    Verdict = "fail"
	VerdictUnknown Verdict = "unknown"
	// VerdictRunning is that of a Job that has not ended, and VerdictStarting that of new pods which are not ready yet.
	VerdictRunning  Verdict = "running"
	VerdictStarting Verdict = "starting"
)

// Sample is one look at a check, or with no name at the objects' health.
type Sample struct {
	Check   string  `json:"check,omitempty"`
	Verdict Verdict `json:"verdict"`
	// Text reads like "result 0.31".
	Text string `json:"text,omitempty"`
}

// MaxSample bounds a sample's text, in characters. One that fails may have the end of a log in it.
const MaxSample = 1500

// SampleInput is the input of TakeSamples, which always looks at the health too.
type SampleInput struct {
	Call
	Wave     bool      `json:"wave,omitempty"`
	Subjects []Subject `json:"subjects"`
	Checks   []string  `json:"checks,omitempty"`
	// Seen is that of the last Samples, and nil before the first.
	Seen *Sight `json:"seen,omitempty"`
}

// Samples is the output of TakeSamples.
type Samples struct {
	Samples []Sample `json:"samples"`
	Seen    *Sight   `json:"seen,omitempty"`
}

// Sight is what one look at a soak's health leaves for the next, which learns from it what has happened in between.
// Pods and workloads go by the beginnings of their UIDs.
type Sight struct {
	// Since is when the first look began, in seconds.
	Since int64               `json:"since,omitempty"`
	Pods  map[string]PodSight `json:"pods,omitempty"`
	// Generations has that of each workload whose pods' template has been found to be the revision's.
	Generations map[string]int64 `json:"generations,omitempty"`
	// Dependents are the releases that are not on trial themselves, and need one that is.
	Dependents []Dependent `json:"dependents,omitempty"`
}

// PodSight is kept for every pod in every round, hence its short keys.
type PodSight struct {
	Restarts int32 `json:"r,omitempty"`
	// ReadySince is in seconds by the node's clock, and 0 unless its containers were ready.
	ReadySince int64 `json:"s,omitempty"`
	// Size is a checksum of its containers' resources.
	Size uint32 `json:"z,omitempty"`
	// Recovers says that the cluster has disturbed it, and Ails that it was broken before the change.
	Recovers bool `json:"c,omitempty"`
	Ails     bool `json:"a,omitempty"`
	// Outgoing says that it is of an earlier revision.
	Outgoing bool `json:"o,omitempty"`
	// Spare is one more than the restarts that it may still have on its way back from the change, and 0 once it is back.
	Spare int32 `json:"n,omitempty"`
}

// Dependent is watched for as long as it has that revision.
type Dependent struct {
	Release          string `json:"release"`
	StorageNamespace string `json:"storageNamespace,omitempty"`
	Revision         int    `json:"revision"`
	// Unselected says that the run's bundle does not have it.
	Unselected bool `json:"unselected,omitempty"`
}

// SoakInput is the input of the Soak workflow.
type SoakInput struct {
	Call  Call      `json:"job"`
	Trial Trial     `json:"trial"`
	State SoakState `json:"state,omitzero"`
}

// SoakState is a soak's progress, and the result of its workflow.
type SoakState struct {
	// Served is the time in which all was known to be as it is.
	Served api.Duration `json:"served,omitempty"`
	// Lanes has the health first, and then the checks.
	Lanes  []Lane `json:"lanes,omitempty"`
	Failed int    `json:"failed,omitempty"`
	Seen   *Sight `json:"seen,omitempty"`
	// Notes counts those that the parent has had, and NextNote is the earliest time for one that tells of no other verdict.
	Notes    int       `json:"notes,omitempty"`
	NextNote time.Time `json:"nextNote,omitzero"`
	// Verdict is set once the soak has passed, has failed or needs a person. Cause is the sample behind the latter two.
	Verdict Verdict `json:"verdict,omitempty"`
	Cause   Sample  `json:"cause,omitzero"`
}

// Lane is where one check stands.
type Lane struct {
	Last Sample `json:"last"`
	// Waited is the time since then, and Unknowns the number of unknown samples since time has last counted.
	Waited   api.Duration `json:"waited,omitempty"`
	Unknowns int          `json:"unknowns,omitempty"`
	// ByTurns says that others have come between those.
	ByTurns bool `json:"byTurns,omitempty"`
	// Done says that it has passed at the soak's end.
	Done bool `json:"done,omitempty"`
}

// VerdictInput is the input of RecordVerdict and RemoveJobs.
type VerdictInput struct {
	Call
	Wave     bool      `json:"wave,omitempty"`
	Subjects []Subject `json:"subjects"`
	// Rejection is empty if they have passed.
	Rejection string `json:"rejection,omitempty"`
	// Remedy is what is to follow the rejection of a release by itself. Whoever comes next finishes it.
	Remedy Goal `json:"remedy,omitempty"`
	// Pardon lifts a rejection instead, and verifies nothing.
	Pardon bool `json:"pardon,omitempty"`
}
