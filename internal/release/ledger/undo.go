package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Undoing is what it takes to undo some entries. The zero value is nothing.
type Undoing struct {
	// All revisions after Keeps are taken back, up to Last. Reinstates says that the uninstall of Keeps is too.
	Keeps, Last int
	Reinstates  bool
	// Uninstalls says that an uninstall is to be finished instead.
	Uninstalls bool
	// Moved says who has changed the release since.
	Moved string
}

// Undoing finds what a scope takes back. The ledger must be in step with the records.
func (l *Ledger) Undoing(scope protocol.Scope, me Party) Undoing {
	entries := l.settled()
	if len(entries) == 0 || scope.Owed && l.Owed() == "" {
		return Undoing{}
	}
	top := entries[len(entries)-1]
	if l.Owed() == protocol.GoalUninstall {
		return Undoing{Last: top.Revision, Uninstalls: true}
	}
	cutShort := len(entries) < len(l.Entries) && l.Last().Undoes
	scope.Open = scope.Open || cutShort && !scope.Committed // Whoever has begun to take it back, it is finished.
	goes := func(e Entry) bool {
		return e.State == Open && (scope.Open || e.By(scope.Run)) || e.State == Committed && scope.Committed && e.By(scope.Run)
	}
	ours := func(e Entry) bool { return goes(e) && e.By(scope.Run) && e.Verb != protocol.VerbRollback }
	undone := func(e Entry) bool { return e.State == Undone && e.By(scope.Run) }
	switch {
	case top.Undoes && scope.Committed && !top.By(scope.Run) && slices.ContainsFunc(entries, undone):
		return Undoing{Keeps: top.Source, Last: top.Revision} // It is done, as a rollback to there will find.
	case top.Undoes && top.State == Committed && scope.Committed && !top.By(scope.Run):
		// A later run has been undone, so the release is again as it was before that.
		before := *l
		before.Entries = entries[:positionOf(entries[:len(entries)-1], top.Source)+1]
		undoing := before.Undoing(scope, me)
		if undoing.Last > 0 {
			undoing.Last = top.Revision
		}
		return undoing
	case l.undoneUntidily():
		return Undoing{Keeps: top.Source, Last: top.Revision} // A rollback to there finds it done, and tidies up.
	case top.Undoes && top.State == Committed:
		return Undoing{}
	case goes(top) && (top.By(scope.Run) || l.Overtaken(me) == ""):
	case slices.ContainsFunc(entries, ours), goes(top):
		return Undoing{Moved: l.Last().since()}
	case top.State == Committed && top.Verb != protocol.VerbRollback && top.By(scope.Run) && top.LastRun() != scope.Run:
		return Undoing{Moved: top.LastRun() + " has committed it since"}
	default:
		return Undoing{}
	}
	first, touched := top, false
	for _, e := range slices.Backward(entries) {
		passed := e.State == Undone || e.State == Replaced || e.Outcome == Failed || e.Outcome == FailedEarly
		// What a retried job has inherited may lie on what an earlier one has left open.
		if !passed && !goes(e) && e.State != Open {
			break
		}
		first, touched = e, touched || e.Outcome != FailedEarly && (goes(e) || !passed)
	}
	switch {
	case !touched, top.uninstalls() && top.Outcome == Done && first.Verb == protocol.VerbInstall:
		return Undoing{}
	case first.uninstalls():
		return Undoing{Keeps: first.Revision, Last: top.Revision, Reinstates: true}
	}
	return Undoing{Keeps: first.Revision - 1, Last: top.Revision}
}

// settled returns the entries without the rollbacks at their end that have not worked, whoever has begun them.
func (l *Ledger) settled() []Entry {
	entries := l.Entries
	for len(entries) > 0 {
		if e := entries[len(entries)-1]; e.Verb != protocol.VerbRollback || e.Outcome == Done {
			break
		}
		entries = entries[:len(entries)-1]
	}
	return entries
}

// undoneUntidily reports whether an undoing has worked, and its run has not come to its last writes.
func (l *Ledger) undoneUntidily() bool {
	last := l.Last()
	return last.Undoes && last.State == Committed && last.Good() && (l.Untidy || last.By(l.Holder))
}

// Owed returns the remedy of a rejection that somebody has decided on or begun, and has not finished.
func (l *Ledger) Owed() protocol.Goal {
	entries := l.settled()
	if len(entries) == 0 {
		return ""
	}
	top := entries[len(entries)-1]
	switch {
	case top.uninstalls() && top.Outcome != Done && len(entries) > 1 && entries[len(entries)-2].Remedy == protocol.GoalUninstall:
		return protocol.GoalUninstall
	case l.undoneUntidily():
		return protocol.GoalRollback
	case top.Proof.Rejection == "":
		return ""
	case len(entries) < len(l.Entries):
		return protocol.GoalRollback
	case top.Verb == protocol.VerbInstall && top.Remedy == protocol.GoalRollback:
		return "" // There is nothing to go back to.
	}
	return top.Remedy
}

// since says who has made the entry, as a reason to leave the release alone.
func (e Entry) since() string {
	who := cmp.Or(slices.Concat(e.Runs, []string{"another tool"})...)
	if e.uninstalls() {
		return who + " has uninstalled it since"
	}
	return fmt.Sprintf("%s has made revision %d since, which is left alone", who, e.Revision)
}
