package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxNamed bounds the other members that a rejection names, and namedDigest how much of each one's digest is kept.
	maxNamed, namedDigest = 50, 19
	// again ends the name of what is added to a set without having failed. Mending the set lifts that too, but not the reverse.
	again = " again"
)

// Asked is what a run asks of one release.
type Asked struct {
	*Ledger
	// Digest is empty if the input cannot be read, or is not to be deployed.
	Digest string
	// Differs says that another tool has made the last revision, and from another input.
	Differs bool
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
			refusal := protocol.Refusal{Release: release, Message: r.Refusal().Error(), Why: r.Why, Copy: r.Copy}
			refusal.Set = strings.TrimSuffix(cmp.Or(r.Set, r.Run), again)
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
		return !listed && whole && digest != Absent || now.Digest != "" && !record.SameInput(shortened(now.Digest), shortened(digest))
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

func shortened(whole string) string {
	digest, shape := record.SplitDigest(whole)
	return record.WithShape(fmt.Sprintf("%.*s", namedDigest, digest), shape)
}

// Condemn returns, by release, the rejections that a run's word against its input comes to on one cluster. The set
// is what the run has tried there. A copy adds what it would have changed, and a repetition only what the rejected run has left open.
func Condemn(asked map[string]Asked, scope protocol.Scope, word protocol.Condemnation, now time.Time) map[string]Rejection {
	set := map[string]string{}
	for release, one := range asked {
		// A refused run leaves alone what another has tried since, as that may be together with a mend.
		open := slices.ContainsFunc(one.Entries, func(e Entry) bool {
			return e.State == Open && record.SameInput(e.Digest, one.Digest) && (e.Proof.Rejection != "" || e.LastRun() == word.Set)
		})
		changes := !record.SameInput(one.committed(), one.Digest) && (one.committed() != "" || one.Digest == Absent || one.Differs)
		switch {
		case word.Culprit != "" && release != word.Culprit:
		case one.Tried(scope) != "":
			set[release] = one.Tried(scope)
		case one.Digest == "":
		case word.Repeats && open, word.Foresees() && changes, !word.Repeats && !word.Foresees() && one.Overwritten():
			set[release] = one.Digest
		}
	}
	// A redeploy makes revisions of what is proven too. Those are not at fault, unless nothing else has changed.
	unproven := maps.Clone(set)
	maps.DeleteFunc(unproven, func(release, digest string) bool { return record.SameInput(asked[release].committed(), digest) })
	if len(unproven) > 0 && !scope.Committed {
		set = unproven
	}
	named := map[string]string{}
	// What a person has rejected before it was tried is no mend of what was.
	untried := func(release string) bool { return word.Asked && !word.Copy && asked[release].Tried(scope) == "" }
	members := slices.DeleteFunc(slices.Sorted(maps.Keys(set)), untried)
	for _, release := range members[:min(len(members), maxNamed)] {
		named[release] = shortened(set[release])
	}
	rejections, name := map[string]Rejection{}, scope.Run
	if word.Repeats {
		name = cmp.Or(word.Set, name) + again
	}
	for release, digest := range set {
		r := Rejection{Digest: digest, Why: word.Rejection, Run: scope.Run, At: now.UTC(), Set: name, With: named, Copy: word.Copy}
		if untried(release) && len(members) > 0 {
			r.Set += again
		}
		member := func(has Rejection) bool { return record.SameInput(has.Digest, digest) && has.Set == word.Set }
		if word.Repeats && slices.ContainsFunc(asked[release].Rejections, member) {
			r.Set = word.Set // It is on record once.
		}
		rejections[release] = r
	}
	return rejections
}

// Unlifted returns the rejections that stand though some sets are mended.
func Unlifted(rejections []Rejection, mended []string) []Rejection {
	return slices.DeleteFunc(rejections, func(r Rejection) bool {
		return slices.Contains(mended, r.Set) || slices.Contains(mended, strings.TrimSuffix(r.Set, again))
	})
}
