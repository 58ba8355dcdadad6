package ledger

import (
	"slices"

	"github.com/helmflow/helmflow/internal/release/record"
)

// Title is how a release holds an object that is annotated as its own, and that another release wants.
type Title int

// The titles.
const (
	// Owned is the rule.
	Owned Title = iota
	// Borrowed: it has adopted the object, in a revision that is still open.
	Borrowed
	// Void: it has adopted the object, in a revision that has been abandoned.
	Void
	// GivenUp: the run that asks has dropped the object there, and it only waits for its deletion.
	GivenUp
)

// TitleTo takes an object by its key, as in Adopted, and by its name, as in Left.
func (l *Ledger) TitleTo(key string, named Object, run string) Title {
	waits := func(o Object) bool {
		return !o.Kept && o.Kind == named.Kind && o.Namespace == named.Namespace && o.Name == named.Name
	}
	last := l.Last()
	at := lastWhere(l.Entries, func(e Entry) bool { return slices.Contains(e.Adopted, key) })
	switch {
	case last.By(run) && slices.ContainsFunc(l.Left, waits):
		return GivenUp
	case at < 0:
		return Owned
	case l.abandoned(at), last.uninstalls() && last.Outcome == Done:
		return Void
	case l.Entries[at].State == Open:
		return Borrowed
	}
	return Owned
}

// Owner returns the claim on the release itself as of its last committed state, or else of its first record.
func (l *Ledger) Owner(history record.History) record.Claim {
	if len(history) == 0 {
		return record.Claim{}
	}
	settled := history.Before(max(l.Base(), history[0].Revision) + 1).Reinstated()
	if own := settled.Newest().MarkOrEmpty().Claim; own.Stack != "" {
		return own // It may be uninstalled.
	}
	return settled.Claim()
}
