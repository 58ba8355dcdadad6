package ledger

import "slices"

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
