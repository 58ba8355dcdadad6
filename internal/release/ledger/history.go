package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The verbs of changes that make no revision. Their entries go straight to the archive, as no decision rests on them.
const (
	VerbCorrect protocol.Verb = "correct"
	VerbUnblock protocol.Verb = "unblock"
)

// applied is the outcome of a change that has worked and stands, while its run goes on or has ended before its last wave.
const applied = "applied"

const succeeded = "succeeded"

// Aside reports whether the entry is of a change that has made no revision.
func (e Entry) Aside() bool { return e.Verb == VerbCorrect || e.Verb == VerbUnblock }

// KnowsImages reports whether Images is what the revision has. Of another tool's revision, only the record tells that.
func (e Entry) KnowsImages() bool { return e.Digest != "" || len(e.Images) > 0 }

// History tells people of a release's entries: those of revisions and uninstalls in their order, and then the others.
func History(entries []Entry) (history []protocol.Past) {
	var live, last Entry
	var aside []protocol.Past
	for _, e := range entries {
		past := protocol.Past{
			At: e.At, Operation: string(e.Verb), Revision: e.Revision, Source: e.Source, Stack: e.Claim().String(), Commit: e.Origin.Commit,
			Run: cmp.Or(e.Runs...), OtherTool: len(e.Runs) == 0, Outcome: e.outcome(), Detail: cmp.Or(e.Note, e.Proof.Rejection),
		}
		if past.Outcome == applied {
			past.Detail = "its run has not succeeded everywhere"
		}
		if e.uninstalls() {
			past.Operation = string(api.OperationUninstall)
		}
		if !e.Aside() && len(history) > 0 && past.At.Before(history[len(history)-1].At) { // Clocks differ, and the order is certain.
			past.At = history[len(history)-1].At
		}
		e.credit(&past, last)
		switch {
		case e.Aside():
			aside = append(aside, past)
			continue
		case e.uninstalls():
			past.Revision, past.From, past.FromChart = 0, e.Revision, live.Chart
		default:
			past.From, past.FromChart, past.Chart = e.From, live.Chart, e.Chart
			if e.Verb == "" {
				past.Operation = string(protocol.VerbUpgrade)
			}
			if e.Verb == "" && (e.Revision == 1 || live.uninstalls()) {
				past.Operation = string(protocol.VerbInstall)
			}
			if e.KnowsImages() && (live.Revision == 0 || live.KnowsImages()) {
				past.Images = protocol.ImageShifts(live.Images, e.Images)
			}
			if len(e.Vars) > 0 {
				past.Vars = protocol.Shifts(live.Vars, e.Vars)
			}
		}
		if last = e; e.Outcome != FailedEarly {
			live = e
		}
		history = append(history, past)
	}
	return append(history, aside...)
}

// TakenBack returns the commit whose revision no longer runs after a rollback, if a history shows one. to is the
// rollback's target: 0 for the last good revision before the newest, and negative for an uninstall.
func TakenBack(history []protocol.Past, to int) (commit string) {
	newest := lastChange(history, func(protocol.Past) bool { return true })
	running := lastChange(history, stands)
	target := lastChange(history, func(p protocol.Past) bool { return to > 0 && p.Revision == to })
	if to == 0 {
		target = lastChange(history[:max(newest, 0)], stands)
	}
	taken := original(history, running)
	if taken < 0 || taken == original(history, target) {
		taken = original(history, newest)
	}
	if taken < 0 || taken == original(history, target) {
		return ""
	}
	return history[taken].Commit
}

func stands(p protocol.Past) bool { return p.Outcome == succeeded || p.Outcome == applied }

// original follows copies back to the revision that was rendered. It returns -1 if the history lacks that.
func original(history []protocol.Past, at int) int {
	for at >= 0 && history[at].Source > 0 {
		source := history[at].Source
		at = lastChange(history[:at], func(p protocol.Past) bool { return p.Revision == source })
	}
	return at
}

// lastChange returns the position of the last match since the last uninstall that stands, or -1.
func lastChange(history []protocol.Past, matches func(protocol.Past) bool) int {
	for i, past := range slices.Backward(history) {
		if past.Revision == 0 && stands(past) {
			break
		}
		if past.Revision > 0 && matches(past) {
			return i
		}
	}
	return -1
}

// credit says who has made the entry, and why. before is the one that it has followed.
func (e Entry) credit(past *protocol.Past, before Entry) {
	past.By, past.Reason, past.Automatic = e.Origin.Actor, e.Origin.Reason, e.Automatic
	past.Verified = e.Origin.Verified && !e.Automatic
	if e.Automatic {
		past.By, past.Reason = protocol.Nobody, cmp.Or(before.Proof.Rejection, fmt.Sprintf("revision %d has failed", before.Revision))
	}
	if e.Automatic && before.Proof.Rejection == "" && before.Outcome == Done {
		past.Reason = "its run has failed elsewhere"
	}
	for _, order := range e.Orders {
		switch {
		case order.Refused:
		case order.Name == api.SignalApprove && !e.Automatic:
			past.Approvals = append(past.Approvals, protocol.Say{By: order.By, Verified: order.Verified, Reason: order.Reason})
		case order.Name == api.OrderOverride && !e.Automatic:
			past.Override = &protocol.Say{By: order.By, Verified: order.Verified, Reason: order.Reason}
		case order.Name == api.SignalRemediate && string(order.Action) == past.Operation:
			past.By, past.Reason, past.Automatic = cmp.Or(order.By, "an operator"), order.Reason, false
			past.Verified = order.Verified
		}
	}
}

func (e Entry) outcome() string {
	switch {
	case e.Outcome == UnderWay:
		return "under way"
	case e.Outcome != Done:
		return string(Failed)
	case e.State == Undone, e.State == Replaced:
		return string(e.State)
	case e.Proof.Rejection != "":
		return "rejected"
	case e.State == Open:
		return applied
	}
	return succeeded
}
