package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxWhy bounds a rejection's cause, and maxNamed the other members that it names.
	maxWhy, maxNamed = 500, 50
	// namedDigest is how much of a member's digest is kept.
	namedDigest = 19
)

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
	// Copy says that the set has failed on another cluster, or was rejected by a person.
	Copy bool `json:"copy,omitempty"`
}

// Refusal is the error of a deploy of the input.
func (r Rejection) Refusal() error {
	const wayOut = "change them, or try them again with --redeploy"
	switch {
	case r.Digest == Absent:
		const uninstall = "its uninstall was rejected (%s); change what was deployed with it, or try again with --redeploy"
		return fault.Failf(api.ReasonRejected, uninstall, r.Why)
	case r.Revision == 0:
		return fault.Failf(api.ReasonRejected, "a run with the same chart and values was rejected (%s); %s", r.Why, wayOut)
	}
	const same = "revision %d had the same chart and values, and was rejected (%s); %s"
	return fault.Failf(api.ReasonRejected, same, r.Revision, r.Why, wayOut)
}

// Against returns the rejections of an input. A revision that was let through after them may be finished.
func (l *Ledger) Against(digest string) []Rejection {
	last := l.Last()
	retried := last.Digest == digest && last.Verb != protocol.VerbRollback && (last.Good() || last.Outcome == UnderWay)
	if digest == "" || retried && last.Proof.Rejection == "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(l.Rejections), func(r Rejection) bool { return r.Digest != digest })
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
	for _, e := range slices.Backward(l.Entries) {
		if e.State == Committed && e.Good() {
			return e.Digest
		}
	}
	return Absent
}

// Reject notes a rejection, and on each entry that is open with its input, that the scope has tried, or that
// it names. The run inherits those, so that it can take them back. remedy may be empty.
func (l *Ledger) Reject(r Rejection, scope protocol.Scope, remedy protocol.Goal) {
	r.Why = protocol.Excerpt(r.Why, maxWhy)
	named := r.Revision
	for i, e := range l.Entries {
		if e.Digest == r.Digest && (e.State == Open || e.tried(scope) || e.Revision == named) {
			e.Proof.Rejection, e.Remedy, r.Revision = cmp.Or(e.Proof.Rejection, r.Why), cmp.Or(e.Remedy, remedy), e.Revision
			l.Entries[i] = e
			l.inherit(i, scope.Run)
		}
	}
	l.note(r)
}

func (l *Ledger) note(r Rejection) {
	if !slices.ContainsFunc(l.Rejections, func(other Rejection) bool { return other.Digest == r.Digest && other.Set == r.Set }) {
		l.Rejections = append(l.Rejections, r)
	}
}

// Tries reports whether a run that is let through with an input finds it there already, as a rejected entry.
func (l *Ledger) Tries(digest string) bool {
	return l.Last().Digest == digest && l.Last().Proof.Rejection != ""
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
	l.Rejections = slices.DeleteFunc(l.Rejections, func(r Rejection) bool { return r.Digest == digest })
}

// Pass notes that the newest entry has passed the release's soak, or the stack's. It never lifts a rejection.
func (l *Ledger) Pass(wave bool) error {
	last := l.Last()
	if last.Proof.Rejection != "" {
		const rejected = "another run has rejected revision %d meanwhile (%s)"
		return fault.Failf(api.ReasonRejected, rejected, last.Revision, last.Proof.Rejection)
	}
	last.Proof.Own, last.Proof.Wave = last.Proof.Own || !wave, last.Proof.Wave || wave
	l.Entries[len(l.Entries)-1] = last
	return nil
}

// Asked is what a run asks of one release.
type Asked struct {
	*Ledger
	// Digest is empty if the input cannot be read, or is not to be deployed.
	Digest string
}

// Vet judges what a run asks of a cluster's releases, by their IDs, against their rejections. whole says that the
// run has all of its stack's releases. It returns the refusals, the sets that are mended with the newest first,
// and whether a remedy is owed for what is refused.
func Vet(asked map[string]Asked, whole bool) (refusals []protocol.Refusal, mended []string, owes bool) {
	mended = mendedSets(asked, whole)
	var copies []protocol.Refusal
	for _, release := range slices.Sorted(maps.Keys(asked)) {
		one := asked[release]
		for _, r := range Unlifted(one.Against(one.Digest), mended) {
			refusal := protocol.Refusal{Release: release, Message: r.Refusal().Error(), Why: r.Why, Set: cmp.Or(r.Set, r.Run), Copy: r.Copy}
			if r.Copy {
				copies = append(copies, refusal)
			} else {
				refusals = append(refusals, refusal)
			}
			owes = owes || one.Owed() != ""
		}
	}
	return append(refusals, copies...), mended, owes
}

func mendedSets(asked map[string]Asked, whole bool) (names []string) {
	differs := func(release, digest string) bool {
		now, listed := asked[release]
		return !listed && whole || now.Digest != "" && !strings.HasPrefix(now.Digest, digest)
	}
	var mended []Rejection
	for release, one := range asked {
		for _, r := range one.Rejections {
			isMended := differs(release, r.Digest)
			for member, digest := range r.With {
				isMended = isMended || differs(member, digest)
			}
			if r.Set = cmp.Or(r.Set, r.Run); isMended && r.Set != "" {
				mended = append(mended, r)
			}
		}
	}
	slices.SortFunc(mended, func(a, b Rejection) int { return cmp.Or(b.At.Compare(a.At), cmp.Compare(a.Set, b.Set)) })
	for _, r := range mended {
		if !slices.Contains(names, r.Set) {
			names = append(names, r.Set)
		}
	}
	return names
}

// Condemn returns, by release, the rejections that a run's word against its input comes to on one cluster. The set
// is what the run has tried there. A copy adds what it would have changed, and a repetition only what is open.
func Condemn(asked map[string]Asked, scope protocol.Scope, word protocol.Condemnation, now time.Time) map[string]Rejection {
	set := map[string]string{}
	for release, one := range asked {
		open := slices.ContainsFunc(one.Entries, func(e Entry) bool { return e.State == Open && e.Digest == one.Digest })
		// What another tool has deployed may well be the same input.
		changes := one.committed() != one.Digest && (one.committed() != "" || one.Digest == Absent)
		switch {
		case one.Tried(scope) != "":
			set[release] = one.Tried(scope)
		case one.Digest == "":
		case word.Repeats && open, !word.Repeats && word.Copy && changes:
			set[release] = one.Digest
		}
	}
	// A redeploy makes revisions of what is proven too. Those are not at fault, unless nothing else has changed.
	unproven := maps.Clone(set)
	maps.DeleteFunc(unproven, func(release, digest string) bool { return asked[release].committed() == digest })
	if len(unproven) > 0 && !scope.Committed {
		set = unproven
	}
	named := map[string]string{}
	for _, release := range slices.Sorted(maps.Keys(set))[:min(len(set), maxNamed)] {
		named[release] = fmt.Sprintf("%.*s", namedDigest, set[release])
	}
	rejections := map[string]Rejection{}
	for release, digest := range set {
		rejections[release] = Rejection{
			Digest: digest, Why: word.Rejection, Run: scope.Run, At: now.UTC(), Set: cmp.Or(word.Set, scope.Run), With: named, Copy: word.Copy,
		}
	}
	return rejections
}

// Unlifted returns the rejections that stand though some sets are mended.
func Unlifted(rejections []Rejection, mended []string) []Rejection {
	return slices.DeleteFunc(rejections, func(r Rejection) bool { return r.Set != "" && slices.Contains(mended, r.Set) })
}
