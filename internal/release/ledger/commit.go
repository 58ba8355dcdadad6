package ledger

import (
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxRuns bounds those that an entry names. The first is kept, and the newest.
const maxRuns = 10

// LeavesOpen reports whether a run's uninstall is not final. One that cleans up after a failed install must not
// finish an earlier uninstall that is open, whose data nobody has asked it to delete.
func (l *Ledger) LeavesOpen(me Party) bool {
	open := func(e Entry) bool { return e.uninstalls() && e.State == Open }
	return me.Provisional || me.Remedies && slices.ContainsFunc(l.Entries[l.base()+1:], open)
}

// Unjoined reports whether Join has something to do.
func (l *Ledger) Unjoined(me Party) bool {
	last := l.Last()
	return last.State == Open && !me.Stackless && (!me.Provisional || !last.By(me.Run))
}

// Join has a run inherit the newest entry, which must have the run's input. A run that is not provisional commits it.
// One that has no stack does not know what the entry has yet to pass, and leaves that to a run that does.
func (l *Ledger) Join(me Party) {
	last := l.Last()
	if last.Revision == 0 || last.State != Open && last.Outcome != UnderWay || last.State == Open && me.Stackless {
		return
	}
	l.inherit(len(l.Entries)-1, me.Run)
	switch {
	case last.Verb == protocol.VerbRollback && last.Outcome == UnderWay:
	case me.Provisional, last.uninstalls() && l.LeavesOpen(me):
		l.Entries[len(l.Entries)-1].State = Open
	default:
		l.Commit(me.Run)
	}
}

func (l *Ledger) inherit(at int, run string) {
	e := &l.Entries[at]
	if e.By(run) {
		return
	}
	e.Runs = append(slices.Clip(e.Runs), run)
	if len(e.Runs) > maxRuns {
		e.Runs = slices.Delete(e.Runs, 1, 2)
	}
}

// Commit commits a run's open entries, which replace the open ones before them. What is rejected stays open.
func (l *Ledger) Commit(run string) {
	if l.Taker == run {
		l.Taker = ""
	}
	follows := false
	for i, e := range slices.Backward(l.Entries) {
		passes := e.By(run) && e.Proof.Rejection == ""
		follows = e.State == Open && (follows || passes)
		switch {
		case follows && passes:
			l.Entries[i].State = Committed
			l.conclude(i)
		case follows:
			l.Entries[i].State = Replaced
		}
	}
}

// abandoned reports whether the entry at a position has been taken back, or left behind without having passed.
func (l *Ledger) abandoned(at int) bool {
	state := l.Entries[at].State
	return state == Undone || state == Replaced || state == Open && at < l.base()
}

// Abandoned reports whether a revision is no state to go back to, though it may have worked.
func (l *Ledger) Abandoned(head record.Head) bool {
	at := lastWhere(l.Entries, func(e Entry) bool { return e.UID == string(head.Meta.UID) && !e.uninstalls() })
	return at >= 0 && l.abandoned(at)
}

// Moved says who has changed the release since a run has given it something, if anybody has.
func (l *Ledger) Moved(run string) string {
	if l.Last().By(run) || !slices.ContainsFunc(l.Entries, func(e Entry) bool { return e.By(run) }) {
		return ""
	}
	return l.Last().since()
}

// Lost says why the release does not hold what a run has given it, or holds it in vain.
func (l *Ledger) Lost(run string) string {
	if last := l.Last(); last.By(run) && last.Proof.Rejection != "" {
		return "another run has rejected it: " + last.Proof.Rejection
	}
	return l.Moved(run)
}

// Due reports whether what the newest entry has left is to be deleted now: its run has succeeded. A rollback that
// takes a failure back is no success. The ledger must be in step with the history.
func (l *Ledger) Due(history record.History) bool {
	last := l.Last()
	succeeded := last.Good() && last.State == Committed && len(last.Runs) > 0 && !last.Undoes
	return succeeded && last.UID == string(history.Newest().Meta.UID) && (last.uninstalls() || l.Pending())
}

// Pending reports whether the next success has something to clear away.
func (l *Ledger) Pending() bool { return l.Displaced || l.Deletes() }

// Deletes reports whether some object waits for its deletion.
func (l *Ledger) Deletes() bool {
	return slices.ContainsFunc(l.Left, func(o Object) bool { return !o.Kept && o.Offered == "" })
}

// base returns the position of the last committed state, or -1.
func (l *Ledger) base() int {
	return lastWhere(l.Entries, func(e Entry) bool { return e.State == Committed && e.Good() })
}

// Base returns the revision of the last committed state, or 0.
func (l *Ledger) Base() int {
	if at := l.base(); at >= 0 && !l.Entries[at].uninstalls() {
		return l.Entries[at].Revision
	}
	return 0
}

// HasOpen reports whether an undoing could find something to take back.
func (l *Ledger) HasOpen() bool {
	entries := l.settled()
	return len(entries) > 0 && entries[len(entries)-1].State == Open
}

// Unproven reports whether a rollback takes back what has not passed: that is open, or has failed.
func (l *Ledger) Unproven() bool {
	entries := l.settled()
	return l.HasOpen() || len(entries) > 0 && !entries[len(entries)-1].Good() && !entries[len(entries)-1].uninstalls()
}

// Unsettled says why the newest entry is not one that has passed, or nothing.
func (l *Ledger) Unsettled() string {
	if last := l.Last(); last.State == Open && len(last.Runs) > 0 {
		return "was deployed by the run " + last.LastRun() + ", which has not succeeded everywhere"
	}
	// A rollback runs none of a deploy's hooks, so it has passed no more than its source.
	for at := len(l.Entries) - 1; at >= 0 && l.Entries[at].Verb == protocol.VerbRollback; {
		at = positionOf(l.Entries[:at], l.Entries[at].Source)
		if at >= 0 && l.Entries[at].deploys() && l.Entries[at].Outcome != Done {
			const failed = "was rolled back to revision %d, whose deploy has not succeeded (--redeploy tries that again)"
			return fmt.Sprintf(failed, l.Entries[at].Revision)
		}
	}
	return ""
}

// Revertible returns the last committed state, if all that has followed it has failed or is still open.
func (l *Ledger) Revertible() (Entry, bool) {
	if l.Base() == 0 || !l.Unproven() {
		return Entry{}, false
	}
	return l.Entries[l.base()], true
}
