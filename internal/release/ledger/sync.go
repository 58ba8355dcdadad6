package ledger

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// What one entry keeps of the variables, so that a ledger has room for many.
const maxVars, maxVar = 20, 100

// clockSkew is how far the clock of whoever writes a record may be from the apiserver's.
const clockSkew = time.Minute

// Sync brings the entries up to a release's records, which must have been read after the ledger. Every entry comes
// about in this way: so nothing is lost if a run dies, other tools' work is on record, and a release that is older
// than its ledger keeps what its marks say.
func (l *Ledger) Sync(history record.History, me Party) {
	l.noteRestored(history)
	fresh := history
	for i, head := range history {
		if e := l.find(head); e != nil {
			fresh = history[i+1:]
			e.noteVars(head.MarkOrEmpty().Made.Provenance)
			l.follow(e, head)
		}
	}
	last := l.Last()
	if len(fresh) == len(history) && last.Revision > 0 && (len(history) == 0 || history[0].Revision <= last.Revision) {
		l.noteGone(me)
	}
	for _, head := range fresh {
		l.add(head, me)
	}
	l.followUninstall(history.Newest(), me)
	l.Untidy = history.Untidy()
}

// noteRestored follows records that have been made anew, as from a backup. One that is the same vouches for all before it.
// A superseded one also does for the next, if that has lost its mark: had Helm made that one since, it would have rewritten both.
func (l *Ledger) noteRestored(history record.History) {
	restored := false
	for i, head := range slices.Backward(history) {
		at := positionOf(l.Entries, head.Revision)
		if at < 0 || l.find(head) != nil {
			continue
		}
		was := l.Entries[at]
		follows := i > 0 && head.MarkOrEmpty().Run == "" && history[i-1].Status == release.StatusSuperseded && l.isCopy(history[i-1])
		gone := l.Last().uninstalls() && history.Newest().MarkOrEmpty().Verb != protocol.VerbUninstall
		if restored = restored || !gone && (follows || l.isCopy(head)); !restored {
			continue
		}
		for i, e := range l.Entries {
			if e.UID == was.UID {
				l.Entries[i].UID = string(head.Meta.UID)
			}
		}
	}
}

// isCopy reports whether a record is an entry's under another UID. Its mark's run shows that. Without one, its label
// does, if it was last written since the entry began, and well before it was created.
func (l *Ledger) isCopy(head record.Head) bool {
	at := positionOf(l.Entries, head.Revision)
	if at < 0 || l.find(head) != nil {
		return false
	}
	was, mark := l.Entries[at], head.MarkOrEmpty()
	if mark.Run != "" {
		return was.By(mark.Run) && was.Digest == mark.Digest
	}
	seconds, err := strconv.ParseInt(head.Meta.Labels["modifiedAt"], 10, 64)
	written := time.Unix(seconds, 0)
	return err == nil && written.After(was.At.Add(-clockSkew)) && written.Before(head.Meta.CreationTimestamp.Add(-clockSkew))
}

// entryOf returns all that a record's metadata says.
func entryOf(head record.Head) Entry {
	mark := head.MarkOrEmpty()
	e := Entry{
		Revision: head.Revision, UID: string(head.Meta.UID), From: max(head.Revision-1, 0), Source: mark.Source,
		Verb: mark.Verb, At: head.Meta.CreationTimestamp.UTC(), Outcome: outcomeOf(head), Undoes: mark.Undoes,
		Digest: mark.Digest, Chart: mark.Chart, Images: mark.Images, Origin: mark.Origin, Orders: mark.Orders,
		Proof: mark.Verdicts.Proof, Adopted: mark.Adopted, Automatic: mark.Automatic,
		Stack: mark.Claim.Stack, Environment: mark.Claim.Environment,
	}
	if began := mark.Owner.RunStarted.UTC(); began.Truncate(time.Second).Equal(e.At) {
		e.At = began // A record's own time has whole seconds.
	}
	run := cmp.Or(mark.Run, mark.Owner.Run)
	if mark.Verb == protocol.VerbUninstall {
		e.Verb, run = "", mark.Run // The uninstall has overwritten the verb and the owner, and has an entry of its own.
	}
	if run != "" && mark.Verb != "" {
		e.Runs = []string{run}
	}
	e.noteVars(mark.Made.Provenance)
	return e
}

// noteVars takes in what a mark says, if it says anything. An unchanged deploy may have written it anew.
func (e *Entry) noteVars(made api.Provenance) {
	if len(made.Vars) == 0 {
		return
	}
	e.Vars, e.Given = map[string]string{}, made.Given
	names := slices.Sorted(maps.Keys(made.Vars))
	for _, name := range names[:min(len(names), maxVars)] {
		e.Vars[name] = protocol.Excerpt(made.Vars[name], maxVar)
	}
}

func outcomeOf(head record.Head) Outcome {
	mark := head.MarkOrEmpty()
	switch status := cmp.Or(mark.Was, head.Status); {
	case status.IsPending(), status == release.StatusDeployed && mark.Tests == record.TestsDue:
		return UnderWay
	case mark.Reach == record.ReachNothing:
		return FailedEarly
	case status == release.StatusFailed, status == release.StatusUnknown, mark.Tests == record.TestsFailed:
		return Failed
	case mark.Tests == record.TestsDue:
		return Failed // It was replaced before its tests had ended.
	}
	return Done
}

func (l *Ledger) add(head record.Head, me Party) {
	e, mark := entryOf(head), head.MarkOrEmpty()
	source := positionOf(l.Entries, e.Source)
	if e.Proof.Rejection != "" {
		l.note(Rejection{Set: mark.Verdicts.Together, Digest: e.Digest, Revision: e.Revision, Why: e.Proof.Rejection})
	}
	// A copy has passed no more than its source. Only a rollback, which names what it wants, sheds a rejection.
	if source >= 0 && (l.Entries[source].Proof.Rejection == "" || e.deploys()) {
		e.Proof = l.Entries[source].Proof
	}
	switch {
	case source >= 0 && l.Entries[source].State == Open && (e.Undoes || e.deploys()):
		e.State = Open
	case e.deploys() && (me.Provisional && e.By(me.Run) || e.Proof.Rejection != ""):
		e.State = Open
	case e.deploys() && head.Deployed() && mark.Verdicts.Awaited():
		e.State = Open
	}
	if e.Verb != "" {
		l.Have(Party{Turn: mark.Owner.Turn, Now: me.Now})
	}
	l.Entries = append(l.Entries, e)
	l.conclude(len(l.Entries) - 1)
}

// follow notes how an entry's work has ended. Only its tests can change that later.
func (l *Ledger) follow(e *Entry, head record.Head) {
	was, now := e.Outcome, outcomeOf(head)
	tested := head.Mark != nil && head.Deployed() && !head.Mark.Tests.Open()
	if now == was || was != UnderWay && !tested {
		return
	}
	e.Outcome = now
	if head.Mark != nil {
		e.Orders = head.Mark.Orders
	}
	l.conclude(slices.IndexFunc(l.Entries, func(other Entry) bool { return other.UID == e.UID }))
}

// conclude draws what follows once the entry at a position has worked.
func (l *Ledger) conclude(at int) {
	e := l.Entries[at]
	if !e.Good() {
		return
	}
	for i := at - 1; e.Undoes && i >= 0 && (l.Entries[i].Revision > e.Source || l.Entries[i].uninstalls()); i-- {
		l.Entries[i].State = Undone
	}
	if e.State == Committed && e.deploys() {
		l.lift(e.Digest)
	}
}

// followUninstall keeps the entry of an uninstall, which has no record of its own but marks the newest.
func (l *Ledger) followUninstall(head record.Head, me Party) {
	mark, last := head.MarkOrEmpty(), l.Last()
	goes := head.Status == release.StatusUninstalling || head.Status == release.StatusUninstalled
	begun := last.uninstalls() && (last.Outcome == UnderWay || last.Outcome == Done && goes)
	if goes && !begun {
		e := Entry{Revision: head.Revision, UID: string(head.Meta.UID), From: head.Revision, Verb: protocol.VerbUninstall}
		e.At, e.Digest, e.Stack, e.Environment = me.Now.UTC(), Absent, last.Stack, last.Environment
		if head.Mark != nil {
			e.Runs = []string{mark.Owner.Run}
			l.Have(Party{Turn: mark.Owner.Turn, Now: me.Now})
		}
		e.Automatic = me.Remedies && e.By(me.Run)
		if l.LeavesOpen(me) && e.By(me.Run) {
			e.State = Open
		}
		l.Entries = append(l.Entries, e)
	}
	for i, e := range l.Entries {
		switch {
		case !e.uninstalls() || e.Outcome != UnderWay:
		case e.UID != string(head.Meta.UID), head.Status == release.StatusFailed:
			l.Entries[i].Outcome = Failed
		case head.Status == release.StatusUninstalled:
			l.Entries[i].Outcome = Done
		case !goes:
			l.Entries[i].Outcome = FailedEarly
		}
	}
}

// noteGone follows the loss of all records: nothing is left to take back, and no object is the release's any more.
func (l *Ledger) noteGone(me Party) {
	if last := l.Last(); !last.uninstalls() {
		gone := Entry{Revision: last.Revision, UID: last.UID, From: last.Revision, Verb: protocol.VerbUninstall}
		gone.At, gone.Digest, gone.Stack, gone.Environment = me.Now.UTC(), Absent, last.Stack, last.Environment
		l.Entries = append(l.Entries, gone)
	}
	for i, e := range l.Entries {
		if e.State == Open {
			l.Entries[i].State = Committed
		}
	}
	l.Entries[len(l.Entries)-1].Outcome, l.Left, l.Displaced = Done, nil, false
}

// Sign says who has asked for the newest entry, and why, unless it says so already.
func (l *Ledger) Sign(run string, origin api.Origin, orders []api.Order) {
	if last := l.Last(); last.By(run) && last.Origin == (api.Origin{}) {
		last.Origin, last.Orders = protocol.OnRecord(origin), orders
		l.Entries[len(l.Entries)-1] = last
	}
}
