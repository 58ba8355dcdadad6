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
	// Taken: it has adopted the object, in a revision that is committed.
	Taken
	// Void: it has adopted the object, in a revision that has been abandoned.
	Void
	// GivenUp: the object only waits there: for its deletion, as the run that asks has dropped it, or for the release that asks.
	GivenUp
)

// TitleTo takes an object by its key, as in Adopted, and by its name, as in Left. It is Offered to the release that asks.
func (l *Ledger) TitleTo(key string, named Object, run string) Title {
	waits := func(o Object) bool {
		return (l.Last().By(run) || o.Offered != "" && o.Offered == named.Offered) && !o.Kept && o.Kind == named.Kind && o.Namespace == named.Namespace && o.Name == named.Name
	}
	last := l.Last()
	at := lastWhere(l.Entries, func(e Entry) bool { return slices.Contains(e.Adopted, key) })
	switch {
	case slices.ContainsFunc(l.Left, waits):
		return GivenUp
	case at < 0:
		return Owned
	case l.abandoned(at), last.uninstalls() && last.Outcome == Done:
		return Void
	case l.Entries[at].State == Open:
		return Borrowed
	}
	return Taken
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

// LastStack returns the stack and environment that the release has last had since it was installed. Helm wipes a
// mark's claim, but not this.
func (l *Ledger) LastStack() record.Claim {
	for _, e := range slices.Backward(l.Entries) {
		switch {
		case e.State == Undone:
		case e.uninstalls() && e.Outcome == Done:
			return record.Claim{}
		case e.Stack != "":
			return e.Claim()
		}
	}
	return record.Claim{}
}
