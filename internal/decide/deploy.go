// Package decide holds the pure decisions about a release's history: what to
// do next, and which records to let go.
package decide

import (
	"fmt"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/internal/record"
)

// Action is what to do next.
type Action string

// The actions. Those that write need the release's lock.
const (
	// Proceed: nothing is in the way.
	Proceed Action = "proceed"
	// Await: another tool may still be at work on the newest revision.
	Await Action = "await"
	// Repair: close the newest revision as failed, then decide again.
	Repair Action = "repair"
	// Resume: finish the newest revision, which a dead run began with the same input.
	Resume Action = "resume"
	// Yield: a newer run has already been here.
	Yield Action = "yield"
	// Unchanged: the deployed revision is what was asked for.
	Unchanged Action = "unchanged"
	// Compare: only rendering can tell whether the deployed revision is what was asked for.
	Compare Action = "compare"
	Install Action = "install"
	Upgrade Action = "upgrade"
)

// Decision is an action and the reason for it.
type Decision struct {
	Action Action
	Reason string
}

// Situation is what a decision rests on. It supposes that Owner holds the
// lock, so that any other helmflow which left a revision open is dead.
type Situation struct {
	History record.History
	Owner   record.Owner
	// Resumes reports whether an open revision with that mark is the work asked for.
	Resumes    func(record.Mark) bool
	StaleAfter time.Duration
	// Force treats another tool's open revision as dead, whatever its age.
	Force bool
	Now   time.Time
}

// Clear decides what to do about the newest revision before any operation.
func Clear(s Situation) Decision {
	newest := s.History.Newest()
	switch {
	case newest.Status == release.StatusUnknown:
		return Decision{Repair, "its status was unknown"}
	case !newest.Open():
		return Decision{Action: Proceed}
	case newest.Mark != nil && s.Resumes != nil && s.Resumes(*newest.Mark):
		return Decision{Resume, fmt.Sprintf("run %s left revision %d %s", newest.Mark.Owner.Run, newest.Revision, newest.Status)}
	case newest.Mark != nil:
		return Decision{Repair, fmt.Sprintf("run %s left it %s", newest.Mark.Owner.Run, newest.Status)}
	case s.Force || s.Now.Sub(newest.Written()) >= s.StaleAfter:
		return Decision{Repair, fmt.Sprintf("another tool left it %s", newest.Status)}
	}
	return Decision{Await, fmt.Sprintf("another tool has revision %d %s; it counts as dead at %s (staleAfter %s)",
		newest.Revision, newest.Status, newest.Written().Add(s.StaleAfter).UTC().Format("15:04:05 UTC"), s.StaleAfter)}
}

// Input describes what a deploy asks for.
type Input struct {
	Digest string
	// Opaque means that an equal digest does not prove an equal manifest, as with an external post-renderer.
	Opaque bool
	// Reuses means that a different digest does not prove different values, as they draw on the deployed ones.
	Reuses bool
	// Redeploy asks for a new revision in any case.
	Redeploy bool
}

// Deploy decides how to bring a release to its input.
func Deploy(s Situation, in Input) Decision {
	newest := s.History.Newest()
	mark := newest.MarkOrEmpty()
	if mark.Digest != in.Digest && mark.Owner.Realm == s.Owner.Realm && mark.Owner.Workflow == s.Owner.Workflow &&
		mark.Owner.RunStarted.After(s.Owner.RunStarted) {
		return Decision{Yield, fmt.Sprintf("the newer run %s has already made revision %d", mark.Owner.Run, newest.Revision)}
	}
	s.Resumes = func(m record.Mark) bool {
		return m.Digest == in.Digest && (m.Operation == record.Install || m.Operation == record.Upgrade)
	}
	if decision := Clear(s); decision.Action != Proceed {
		return decision
	}
	switch {
	case !s.History.EverDeployed():
		return Decision{Install, "no revision has been deployed"}
	case newest.Status != release.StatusDeployed:
		return Decision{Upgrade, fmt.Sprintf("revision %d is %s", newest.Revision, newest.Status)}
	case in.Redeploy:
		return Decision{Upgrade, "a new revision was asked for"}
	case mark.Digest == in.Digest && !in.Opaque:
		return Decision{Action: Unchanged}
	case mark.Digest == "" || mark.Digest == in.Digest || in.Reuses:
		return Decision{Action: Compare}
	}
	return Decision{Upgrade, "the chart, the values or the post-rendering changed"}
}
