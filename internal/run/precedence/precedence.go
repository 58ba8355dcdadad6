// Package precedence decides who wins where two runs want one release: the newer, by start time, whatever
// their operations are. Commands, Stacks, releases' workflows and the lock all ask here.
package precedence

import (
	"cmp"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Party is a run on one cluster.
type Party struct {
	ID        string
	StartedAt time.Time
	Operation api.Operation
	// Work is equal for runs with the same charts and values, and empty if there are none.
	Work string
}

// Of returns the party that a workflow belongs to.
func Of(memo protocol.Memo) Party {
	return Party{memo.Run.ID, memo.Run.StartedAt, memo.Operation, cmp.Or(memo.Work, strings.Join(memo.Bundles, " "))}
}

// Rank is how another run stands to this one.
type Rank int

// The ranks.
const (
	Older Rank = iota
	// Alike does the same work, so it does not matter which of the two is newer.
	Alike
	Newer
)

// Rank returns that of the other run. One that is dated later than now has had a wrong clock, and is not newer.
func (p Party) Rank(other Party, now time.Time) Rank {
	switch {
	case p.Operation == other.Operation && p.Work != "" && p.Work == other.Work:
		return Alike
	case other.StartedAt.After(now.Add(skew)):
	case cmp.Or(other.StartedAt.Compare(p.StartedAt), strings.Compare(other.ID, p.ID)) > 0:
		return Newer
	}
	return Older
}

// Stage is how far a run has come with one release.
type Stage int

// The stages.
const (
	// Queued has not started.
	Queued Stage = iota
	// Preparing fetches the chart or waits for the lock, and has no revision.
	Preparing
	// Writing runs a hook or applies.
	Writing
	// Waiting has a revision, and waits for readiness or for a person.
	Waiting
	// Concluding records how the revision has ended, or has ended.
	Concluding
)

// GivesWay reports whether a run lets go of a release that a newer one has asked for. Work is never cut
// off halfway unless a person says so, and a revision is not given up for a run that would make the same.
func GivesWay(stage Stage, yield protocol.Yield) bool {
	switch stage {
	case Queued, Preparing:
		return true
	case Waiting:
		return yield.Now || !yield.Early
	case Writing:
		return yield.Now
	}
	return false
}

// Course is what a run does about a release that another has selected too.
type Course int

// The courses.
const (
	// GoOn needs nothing of the other run.
	GoOn Course = iota
	// Queue waits until the other's workflow for the release has ended.
	Queue
	// Displace asks the other to give way, and queues. What the cluster holds meanwhile proves nothing: the other may yet change it.
	Displace
	// GiveUp ends the release superseded.
	GiveUp
)

// Meet decides for a release that this run has not started. open says that the other run has not ended.
func Meet(other Rank, open bool) Course {
	switch {
	case other == Newer:
		return GiveUp
	case !open:
		return GoOn
	case other == Alike:
		return Queue
	}
	return Displace
}

// Past is what has become of one release of an open run.
type Past struct {
	Phase api.Phase
	// Claimed says that a newer run has selected it, and Moved that its newest revision or its input is not the one that the run left.
	Claimed, Moved bool
	// Unselected says that the input itself leaves it out.
	Unselected bool
}

// Attaches reports whether a command may follow an open run with the same input, and take its result for its own.
// The command is the newest run of all, so that one must still be on its way to what both were asked for.
func Attaches(releases []Past) bool {
	for _, r := range releases {
		fellShort := r.Phase.Final() && (!r.Phase.Succeeded() || r.Phase == api.PhaseSkipped)
		if !r.Unselected && (r.Claimed || r.Moved || fellShort) {
			return false
		}
	}
	return true
}
