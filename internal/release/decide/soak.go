package decide

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const defaultUnknowns, defaultEvery = 4, api.Duration(30 * time.Second)

// TrialOf returns what a workflow may know of a soak.
func TrialOf(soak *api.Soak, subjects ...protocol.Subject) protocol.Trial {
	trial := protocol.Trial{For: soak.For, Failures: soak.Failures, Unknowns: cmp.Or(soak.Unknowns, defaultUnknowns), Subjects: subjects}
	for _, check := range soak.Checks {
		trial.Checks = append(trial.Checks, protocol.Pace{Check: check.Name, Every: cmp.Or(check.Every, defaultEvery), Once: check.Job != ""})
	}
	return trial
}

// SubjectOf returns a stored revision as a soak sees it.
func SubjectOf(id string, head record.Head) protocol.Subject {
	subject, mark := protocol.Subject{Release: id, Revision: head.Revision}, head.MarkOrEmpty()
	if mark.Proof.Due {
		subject.Verb = mark.Verb
	}
	return subject
}

// LastOf returns the newest revision that was made from the input.
func LastOf(history record.History, in Input) record.Head {
	for _, head := range slices.Backward(history) {
		if in.Made(head.MarkOrEmpty()) {
			return head
		}
	}
	return record.Head{}
}

// Rejected returns an error if the input was rejected when it was last tried.
func Rejected(history record.History, in Input) error {
	head := LastOf(history, in)
	if proof := head.MarkOrEmpty().Proof; proof.Rejection != "" && !in.Redeploy && (proof.Together == "" || !in.Lifts) {
		return fault.Failf(api.ReasonRejected, "revision %d had the same chart and values, and was rejected (%s); change them, or try them again with --redeploy", head.Revision, proof.Rejection)
	}
	return nil
}

// Change is a release with the digest of an input that it has yet to prove. The zero value is no change.
type Change struct{ Release, Digest string }

// Together identifies a set of changes.
func Together(changes []Change) string {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return c == Change{} })
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Release, b.Release) })
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, changes)))
}

// ChangeOf returns what deploying the input would put to the proof. soaks says that the stack has a soak.
func ChangeOf(id string, history record.History, in Input, soaks bool) Change {
	newest := history.Newest()
	mark := newest.MarkOrEmpty()
	proven := mark.Proof.Rejection == "" && (mark.Proof.Wave || !mark.Proof.Due || !soaks)
	// Of another tool's revision nothing is known, and doubt must lift no rejection.
	if newest.Deployed() && proven && (in.Made(mark) || mark.Digest == "") {
		return Change{}
	}
	return Change{id, in.Digest}
}

// Undoing is what it takes to undo some runs' work on one release.
type Undoing struct {
	// First and Last are the revisions that are taken back. Both are 0 if there is nothing to do.
	First, Last int
	// Moved says who has changed the release since.
	Moved string
}

// Undo finds the last of those runs' work in a history. The first run is the one that asks.
func Undo(history record.History, runs []string) Undoing {
	history = history.SinceUninstall()
	// A rollback that has not finished, whoever has begun it, leaves the work to be undone.
	for head := history.Newest(); head.MarkOrEmpty().Verb == protocol.VerbRollback && (head.Open() || head.Status == release.StatusFailed); head = history.Newest() {
		history = history[:len(history)-1]
	}
	last := len(history) - 1
	for last >= 0 && !slices.Contains(runs, history[last].MarkOrEmpty().Run) {
		last--
	}
	if last < 0 {
		return Undoing{}
	}
	mark, newest := history[last].MarkOrEmpty(), history.Newest()
	switch next := newest.MarkOrEmpty(); {
	case last < len(history)-1 && (mark.Run != runs[0] || mark.Verb == protocol.VerbRollback):
		return Undoing{}
	case last < len(history)-1:
		return Undoing{Moved: fmt.Sprintf("%s has made revision %d since, which is left alone", cmp.Or(next.Run, "another tool"), newest.Revision)}
	case mark.Verb == protocol.VerbRollback:
		return Undoing{}
	}
	first := last
	for first > 0 && history[first-1].MarkOrEmpty().Run == history[last].MarkOrEmpty().Run {
		first--
	}
	if !slices.ContainsFunc(history[first:], func(head record.Head) bool { return head.MarkOrEmpty().Reach != record.ReachNothing }) {
		return Undoing{}
	}
	return Undoing{First: history[first].Revision, Last: history[last].Revision}
}
