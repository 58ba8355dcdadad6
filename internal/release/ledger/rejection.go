package ledger

import (
	"cmp"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxWhy bounds a rejection's cause.
const maxWhy = 500

// Rejection keeps an input from shipping.
type Rejection struct {
	Digest string `json:"digest"`
	// Revision has had the input. It is 0 if the input was rejected before it got here.
	Revision int       `json:"revision,omitempty"`
	Why      string    `json:"why"`
	Run      string    `json:"run,omitempty"`
	At       time.Time `json:"at,omitzero"`
	// Set is equal for the inputs that have failed together. It is empty if this one has failed by itself.
	Set string `json:"set,omitempty"`
	// With has the digests of the set's inputs on this cluster, by release, or of some of them.
	With map[string]string `json:"with,omitempty"`
	// Copy says that the set has failed on another cluster.
	Copy bool `json:"copy,omitempty"`
}

// Refusal is the error of a deploy of the input.
func (r Rejection) Refusal() error {
	const wayOut = "change them, or try them again with --redeploy"
	switch {
	case r.Digest == Absent:
		const uninstall = "its uninstall was rejected (%s); change what was deployed with it, or try again with --redeploy"
		return fault.Failf(api.ReasonRejected, uninstall, redact.Own(r.Why))
	case r.Revision == 0:
		return fault.Failf(api.ReasonRejected, "a run with the same chart and values was rejected (%s); %s", redact.Own(r.Why), redact.Own(wayOut))
	}
	const same = "revision %d had the same chart and values, and was rejected (%s); %s"
	return fault.Failf(api.ReasonRejected, same, r.Revision, redact.Own(r.Why), redact.Own(wayOut))
}

// Against returns the rejections of an input. A revision that was let through after them may be finished.
func (l *Ledger) Against(digest string) []Rejection {
	last := l.Last()
	letThrough := last.Outcome == UnderWay || last.Good() && last.State == Committed
	retried := record.SameInput(last.Digest, digest) && last.Verb != protocol.VerbRollback && letThrough
	if digest == "" || retried && last.Proof.Rejection == "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(l.Rejections), func(r Rejection) bool { return !record.SameInput(r.Digest, digest) })
}

// Tried returns the digest of what a run has given the release, if its verdict bears on that.
func (l *Ledger) Tried(scope protocol.Scope) string {
	for _, e := range slices.Backward(l.Entries) {
		if e.tried(scope) {
			return e.Digest
		}
	}
	return ""
}

func (e Entry) tried(scope protocol.Scope) bool {
	return e.By(scope.Run) && e.Verb != protocol.VerbRollback && (e.State != Committed || scope.Committed)
}

// committed returns the digest of the last committed state. It is empty if another tool has made that.
func (l *Ledger) committed() string {
	if at := l.base(); at >= 0 {
		return l.Entries[at].Digest
	}
	return Absent
}

// Reject notes a rejection, and on each entry that is open with its input, that the scope has tried, or that
// it names. The run inherits those, so that it can take them back. remedy may be empty.
// The last committed input may always ship again.
func (l *Ledger) Reject(r Rejection, scope protocol.Scope, remedy protocol.Goal) {
	r.Why = protocol.Excerpt(r.Why, maxWhy)
	named := r.Revision
	for i, e := range l.Entries {
		if record.SameInput(e.Digest, r.Digest) && (e.State == Open || e.tried(scope) || e.Revision == named) {
			e.Proof.Rejection, e.Remedy, r.Revision = cmp.Or(e.Proof.Rejection, r.Why), cmp.Or(e.Remedy, remedy), e.Revision
			l.Entries[i] = e
			l.inherit(i, scope.Run)
		}
	}
	if !record.SameInput(r.Digest, l.committed()) || scope.Committed {
		l.note(r)
	}
}

func (l *Ledger) note(r Rejection) {
	if !slices.ContainsFunc(l.Rejections, func(other Rejection) bool { return record.SameInput(other.Digest, r.Digest) && other.Set == r.Set }) {
		l.Rejections = append(l.Rejections, r)
	}
}

// Tries reports whether a run that is let through with an input finds it there already, as a rejected entry.
func (l *Ledger) Tries(digest string) bool {
	return record.SameInput(l.Last().Digest, digest) && l.Last().Proof.Rejection != ""
}

// TryAgain gives the newest entry a fresh start, as its set has been mended. The rejection stays until its commit.
func (l *Ledger) TryAgain() {
	last := &l.Entries[len(l.Entries)-1]
	last.Proof.Rejection, last.Proof.Wave, last.Remedy = "", false, ""
}

// Pardon lifts the rejection of the newest entry, and verifies nothing.
func (l *Ledger) Pardon() {
	if last := l.Last(); last.Proof.Rejection != "" {
		last.Proof.Rejection, last.Remedy = "", ""
		l.Entries[len(l.Entries)-1] = last
		l.lift(last.Digest)
	}
}

func (l *Ledger) lift(digest string) {
	l.Rejections = slices.DeleteFunc(l.Rejections, func(r Rejection) bool { return record.SameInput(r.Digest, digest) })
}

// Pass notes that the newest entry has passed the release's soak, or the stack's. It never lifts a rejection.
func (l *Ledger) Pass(wave bool) error {
	last := l.Last()
	if last.Proof.Rejection != "" {
		const rejected = "another run has rejected revision %d meanwhile (%s)"
		return fault.Failf(api.ReasonRejected, rejected, last.Revision, redact.Own(last.Proof.Rejection))
	}
	last.Proof.Own, last.Proof.Wave = last.Proof.Own || !wave, last.Proof.Wave || wave
	l.Entries[len(l.Entries)-1] = last
	return nil
}

// Overwritten reports whether another tool has made the newest revision over one that is open.
func (l *Ledger) Overwritten() bool {
	at := lastWhere(l.Entries, func(e Entry) bool { return e.Verb != "" })
	return at >= 0 && at < len(l.Entries)-1 && l.Entries[at].State == Open
}

// Unverified returns the entry that has yet to pass the stack's soak, if one has. newest is the newest record.
func (l *Ledger) Unverified(newest record.Head) (_ Entry, found bool) {
	e := l.Of(newest)
	if newest.Revision == 0 || newest.Status == release.StatusUninstalled {
		if e = l.Last(); e.State != Open {
			return Entry{}, false
		}
	}
	return e, !e.Proof.Wave || e.Proof.Rejection != ""
}
