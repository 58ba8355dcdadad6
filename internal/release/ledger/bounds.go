package ledger

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The bounds of a ledger. docs/architecture.md states them.
const (
	maxEntries = 500
	maxAge     = protocol.HistoryTime
	// atHand is the number of entries that a ledger keeps with it. Once it has twice as many, the older ones are archived.
	atHand = 10
	// maxBytes leaves room within the 256 KiB that an object's annotations may have.
	maxBytes = 200 << 10
	maxKept  = 200
	maxAside = 100
)

// Overflow returns how many of the oldest entries are to be archived now. Those that an undoing needs are not.
func (l *Ledger) Overflow() int {
	if len(l.Entries) < 2*atHand {
		return 0
	}
	if overflow := min(len(l.Entries)-atHand, l.base()); overflow >= atHand {
		return overflow
	}
	return 0
}

// Archived returns an archive with more entries, and without those that are too many or too old.
func Archived(archive, more []Entry, now time.Time) []Entry {
	for _, e := range more {
		if !slices.ContainsFunc(archive, e.Same) {
			archive = append(archive, e)
		}
	}
	archive = slices.DeleteFunc(archive, func(e Entry) bool { return now.Sub(e.At) > maxAge })
	// A schedule that corrects the same drift for ever must not push the revisions out.
	aside := 0
	for i, e := range slices.Backward(archive) {
		if e.Aside() {
			if aside++; aside > maxAside {
				archive = slices.Delete(archive, i, i+1)
			}
		}
	}
	return archive[max(len(archive)-(maxEntries-atHand), 0):]
}

// Same reports whether the other entry is this one, at whatever time it was read.
func (e Entry) Same(other Entry) bool {
	return e.UID == other.UID && e.Verb == other.Verb && e.At.Equal(other.At)
}

// Trim keeps a ledger within its bounds, at the cost of its oldest rejections and entries.
func (l *Ledger) Trim(now time.Time) {
	l.Rejections = slices.DeleteFunc(l.Rejections, func(r Rejection) bool { return !r.At.IsZero() && now.Sub(r.At) > maxAge })
	kept := 0
	for i, o := range slices.Backward(l.Left) {
		if o.Kept {
			kept++
		}
		if o.Kept && kept > maxKept {
			l.Left = slices.Delete(l.Left, i, i+1)
		}
	}
	for size(l) > maxBytes && len(l.Rejections)+len(l.Entries) > 2 {
		if len(l.Rejections) > 1 && (len(l.Entries) < 2 || size(l.Rejections) > size(l.Entries)) {
			l.Rejections = l.Rejections[1:]
		} else {
			l.Entries = l.Entries[1:]
		}
	}
}

func size[T any](part T) int {
	encoded, _ := json.Marshal(part) // It is plain data.
	return len(encoded)
}
