// Package decide holds the pure decisions about a release's history: how it
// stands, whose it is, and which records to let go.
package decide

import (
	"fmt"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Standing is how a release's history relates to what a run wants of it.
type Standing string

// The standings. To act on any but Unchanged needs the release's lock.
const (
	// Clear: no revision is in the way.
	Clear Standing = "clear"
	// Busy: another tool may still be at work on the newest revision.
	Busy Standing = "busy"
	// Abandoned: the newest revision must be closed as failed before anything else.
	Abandoned Standing = "abandoned"
	// Resumable: a dead run began the newest revision with the same input.
	Resumable Standing = "resumable"
	// Overtaken: a newer run has already been here.
	Overtaken Standing = "overtaken"
	// Unchanged: the deployed revision is what was asked for.
	Unchanged Standing = "unchanged"
	// Unproven: only rendering can tell whether it is.
	Unproven Standing = "unproven"
	// Absent: no revision has been deployed.
	Absent Standing = "absent"
	// Outdated: the release needs a new revision.
	Outdated Standing = "outdated"
)

// Diagnosis is a standing and the reason for it.
type Diagnosis struct {
	Standing Standing
	Reason   string
}

// Situation is what a diagnosis rests on. It supposes that the run holds the
// lock, so that any other helmflow which left a revision open is dead.
type Situation struct {
	History record.History
	// Newer names the newer run that has had the release, if one has.
	Newer string
	// Resumes reports whether an open revision with that mark is the work asked for.
	Resumes func(record.Mark) bool
	// Wants reports whether a revision with that mark is what is asked for, whoever has made it.
	Wants      func(record.Mark) bool
	StaleAfter time.Duration
	// Force treats another tool's open revision as dead, whatever its age.
	Force bool
	Now   time.Time
}

// Obstacle tells whether the newest revision is in the way of any operation.
func Obstacle(s Situation) Diagnosis {
	newest := s.History.Newest()
	switch {
	case s.Newer != "" && (s.Wants == nil || !s.Wants(newest.MarkOrEmpty())):
		return Diagnosis{Overtaken, "the newer run " + s.Newer + " has had this release"}
	case newest.Status == release.StatusUnknown:
		return Diagnosis{Abandoned, "its status was unknown"}
	case !newest.Open():
		return Diagnosis{Standing: Clear}
	case newest.Mark != nil && s.Resumes != nil && s.Resumes(*newest.Mark):
		return Diagnosis{Resumable, fmt.Sprintf("run %s left revision %d %s", newest.Mark.Owner.Run, newest.Revision, newest.Status)}
	case newest.Mark != nil:
		return Diagnosis{Abandoned, fmt.Sprintf("run %s left it %s", newest.Mark.Owner.Run, newest.Status)}
	case s.Force || s.Now.Sub(newest.Written(s.Now)) >= s.StaleAfter:
		return Diagnosis{Abandoned, fmt.Sprintf("another tool left it %s", newest.Status)}
	}
	return Diagnosis{Busy, fmt.Sprintf("another tool has revision %d %s; it counts as dead at %s (staleAfter %s)",
		newest.Revision, newest.Status, newest.Written(s.Now).Add(s.StaleAfter).UTC().Format("15:04:05 UTC"), s.StaleAfter)}
}

// Input describes what a deploy asks for.
type Input struct {
	Digest string
	// Method is no part of the digest, so that a release which already is as asked stays unchanged.
	Method api.ServerSide
	// Opaque means that an equal digest does not prove an equal manifest, as with an external post-renderer.
	Opaque bool
	// HasIntegers means that a digest with no shape does not, as a number may have moved from a values file to --set.
	HasIntegers bool
	// Reuses means that a different digest does not prove different values, as they draw on the deployed ones.
	Reuses bool
	// StackChart is the digest of the chart's content, if a stack asks for it.
	StackChart string
	// Redeploy asks for a new revision in any case.
	Redeploy bool
}

// Allows reports whether a revision that was applied in this way will do.
func (in Input) Allows(serverSide bool) bool {
	return in.Method == api.ServerSideAuto || serverSide == (in.Method == api.ServerSideTrue)
}

// Made reports whether the revision with that mark was made from this input.
func (in Input) Made(mark record.Mark) bool {
	return record.SameInput(mark.Digest, in.Digest) && in.Allows(mark.ServerSide)
}

// mayRestate reports whether a stack may only say in other words what flags have asked for. The chart must be the same, as a
// render does not show all of one, and a revision that has failed its tests is no model.
func (in Input) mayRestate(mark record.Mark) bool {
	return in.StackChart != "" && mark.Made.Complete == in.StackChart && mark.Stackless() && mark.Tests != record.TestsFailed
}

// Deploy tells how a release stands to its input.
func Deploy(s Situation, in Input) Diagnosis {
	newest := s.History.Newest()
	mark := newest.MarkOrEmpty()
	s.Wants = func(m record.Mark) bool { return in.Made(m) && m.Verb != protocol.VerbUninstall }
	s.Resumes = func(m record.Mark) bool {
		return in.Made(m) && (m.Verb == protocol.VerbInstall || m.Verb == protocol.VerbUpgrade)
	}
	if diagnosis := Obstacle(s); diagnosis.Standing != Clear {
		return diagnosis
	}
	switch {
	case !s.History.EverDeployed():
		return Diagnosis{Absent, "no revision has been deployed"}
	case newest.Status != release.StatusDeployed:
		return Diagnosis{Outdated, fmt.Sprintf("revision %d is %s", newest.Revision, newest.Status)}
	case in.Redeploy:
		return Diagnosis{Outdated, "a new revision was asked for"}
	case mark.Digest != "" && !in.Allows(mark.ServerSide):
		return Diagnosis{Outdated, "serverSideApply changed"}
	case record.SameInput(mark.Digest, in.Digest) && !in.Opaque && (mark.Digest == in.Digest || !in.HasIntegers):
		return Diagnosis{Standing: Unchanged}
	case mark.Digest == "" || record.SameInput(mark.Digest, in.Digest) || in.Reuses || in.mayRestate(mark):
		return Diagnosis{Standing: Unproven}
	}
	return Diagnosis{Outdated, "the chart, the values or their rendering changed"}
}
