package decide

import (
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// RollsBackTo reports whether a mark is that of a rollback to a revision, which is any if it is 0.
func RollsBackTo(mark record.Mark, revision int) bool {
	return mark.Verb == protocol.VerbRollback && (revision == 0 || revision == mark.Source)
}

// Expected returns an error if someone has changed the release since the revision that a target expects.
func Expected(history record.History, goal protocol.Goal, target protocol.Target) error {
	switch newest := history.Newest(); {
	case target.Overtaken != "":
		return fault.Supersededf("%s", target.Overtaken)
	case target.Expect == 0, newest.Revision == target.Expect:
		return nil
	case goal == protocol.GoalRollback && newest.Revision > target.Expect && RollsBackTo(newest.MarkOrEmpty(), target.Revision):
		return nil
	case len(history) == 0:
		return fault.Supersededf("someone else has uninstalled the release since revision %d", target.Expect)
	default:
		return fault.Supersededf("revision %d has been followed by revision %d, which is left alone", target.Expect, newest.Revision)
	}
}
