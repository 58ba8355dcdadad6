package ledger

import (
	"github.com/helmflow/helmflow/internal/run/precedence"
)

func (l *Ledger) newer(other precedence.Turn, me Party) bool {
	return other.After(me.Turn, me.Now, l.Stamp)
}

// Overtaken returns the newer run that has had the release, if one has.
func (l *Ledger) Overtaken(me Party) string {
	if l.newer(l.Had, me) {
		return l.Had.Run
	}
	return ""
}

// Have notes that a run has had the release, so that no older one changes it any more.
func (l *Ledger) Have(me Party) {
	if !l.newer(l.Had, me) && l.Had.Run != me.Run {
		l.Had, l.Taker = me.Turn, ""
	}
	if !l.newer(l.Waits, me) {
		l.Waits = precedence.Turn{}
	}
}

// Await notes that a run is to change the release later. A newer run that finds nothing to change writes nothing
// as a rule, and learns from this that it must.
func (l *Ledger) Await(me Party) {
	if l.Had.Run != me.Run && !l.newer(l.Had, me) && !l.newer(l.Waits, me) {
		l.Waits = me.Turn
	}
}

// Awaited reports whether a run must note that it has had the release, even if it changes nothing. Behind the newest
// that waits there may be older ones.
func (l *Ledger) Awaited() bool { return l.Waits.Run != "" }

// Wanted reports whether a newer run waits to change the release. That may want the data which this one drops.
func (l *Ledger) Wanted(me Party) bool { return l.newer(l.Waits, me) }
