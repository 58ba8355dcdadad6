package decide

import (
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// RollsBackTo reports whether a mark is that of a rollback to a revision, which is any if it is 0.
func RollsBackTo(mark record.Mark, revision int) bool {
	return mark.Verb == protocol.VerbRollback && (revision == 0 || revision == mark.Source)
}

// Expected returns an error if someone has changed the release since the revision that a target expects, or has
// committed what it is to take back.
func Expected(history record.History, books *ledger.Ledger, me ledger.Party, goal protocol.Goal, target protocol.Target) error {
	newest, undoing := history.Newest(), books.Undoing(target.Undoes, me)
	switch undoes := target.Undoes.Run != ""; {
	case undoes && undoing.Moved != "":
		return fault.Supersededf("%s", redact.Own(undoing.Moved))
	case goal == protocol.GoalRollback && target.Expect > 0 && newest.Revision >= target.Expect && RollsBackTo(newest.MarkOrEmpty(), target.Revision):
		return nil
	case undoes && undoing.Last == 0 && newest.Revision == target.Expect:
		return fault.Supersededf("another run has committed revision %d since, which is left alone", target.Expect)
	case target.Expect == 0, newest.Revision == target.Expect, undoes && undoing.Last == target.Expect:
		return nil
	case len(history) == 0:
		return fault.Supersededf("someone else has uninstalled the release since revision %d", target.Expect)
	}
	return fault.Supersededf("revision %d has been followed by revision %d, which is left alone", target.Expect, newest.Revision)
}
