package ledger

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

var now = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

// kept is a release's ledger with its records. The simulator has the long stories.
type kept struct {
	Ledger
	history record.History
}

func plain(run string) Party { return Party{Turn: precedence.Turn{Run: run}, Now: now} }
func provisional(run string) Party {
	return Party{Turn: precedence.Turn{Run: run}, Now: now, Provisional: true}
}

func (k *kept) write(me Party, mark *record.Mark) *kept {
	head := record.Head{Revision: len(k.history) + 1, Status: release.StatusDeployed, Mark: mark}
	head.Meta.UID, head.Meta.CreationTimestamp.Time = types.UID(fmt.Sprint("uid", head.Revision)), now
	if len(k.history) > 0 {
		k.history[len(k.history)-1].Status = release.StatusSuperseded
	}
	k.history = append(k.history, head)
	k.Sync(k.history, me)
	return k
}

func (k *kept) deploy(me Party, digest string) *kept {
	return k.write(me, &record.Mark{Run: me.Run, Verb: protocol.VerbUpgrade, Digest: digest})
}

func (k *kept) undo(me Party, source int) *kept {
	return k.write(me, &record.Mark{Run: me.Run, Verb: protocol.VerbRollback, Undoes: true, Source: source})
}

func (k *kept) then(change func(*kept)) *kept {
	change(k)
	return k
}

func installed() *kept { return (&kept{}).deploy(plain("first"), "v1") }

func TestAnUndoingTakesBackExactlyWhatIsOpen(t *testing.T) {
	me := provisional("me")
	inherit := func(k *kept) { k.Join(me) }
	for name, c := range map[string]struct {
		*kept
		want Undoing
	}{
		"nothing is open":              {installed(), Undoing{}},
		"its own revision":             {installed().deploy(me, "v2"), Undoing{Keeps: 1, Last: 2}},
		"what a killed job has begun":  {installed().deploy(provisional("killed"), "v2").then(inherit), Undoing{Keeps: 1, Last: 2}},
		"its own, on one that is open": {installed().deploy(provisional("killed"), "v2").deploy(me, "v3"), Undoing{Keeps: 1, Last: 3}},
		"not what is committed": {
			installed().deploy(provisional("other"), "v2").then(func(k *kept) { k.Commit("other") }).then(inherit), Undoing{},
		},
		"not twice": {installed().deploy(me, "v2").undo(me, 1), Undoing{}},
		"not under Helm's work": {
			installed().deploy(me, "v2").write(me, nil), Undoing{Moved: "another tool has made revision 3 since, which is left alone"},
		},
		"whatever Helm has wiped": {
			installed().deploy(me, "v2").then(func(k *kept) { k.history[1].Mark = nil; k.Sync(k.history, me) }), Undoing{Keeps: 1, Last: 2},
		},
	} {
		require.Equal(t, c.want, c.Undoing(protocol.Scope{Run: "me", Open: true}, me), name)
	}
}

func TestAnUndoingIsOwedUntilItsLastWrites(t *testing.T) {
	killed, me := provisional("killed"), provisional("me")
	for name, leave := range map[string]func(*kept){
		"the lock":            func(k *kept) { k.Holder = killed.Run },
		"a deployed revision": func(k *kept) { k.history[1].Status = release.StatusDeployed },
	} {
		k := installed().deploy(killed, "v2").undo(killed, 1)
		k.Holder = "another"
		require.Empty(t, k.Owed(), name)
		k.then(leave).Sync(k.history, me)
		require.Equal(t, protocol.GoalRollback, k.Owed(), name)
		require.Equal(t, Undoing{Keeps: 1, Last: 3}, k.Undoing(protocol.Scope{Run: me.Run, Owed: true}, me), name)
	}
}

func TestRecordsThatAreRestoredFromABackupCommitNothing(t *testing.T) {
	me := provisional("me")
	k := installed().deploy(provisional("killed"), "v2")
	for i := range k.history {
		k.history[i].Meta.UID += "-restored"
	}
	k.Sync(k.history, me)
	k.Join(me)
	require.Equal(t, Undoing{Keeps: 1, Last: 2}, k.Undoing(protocol.Scope{Run: me.Run, Open: true}, me))
}

func TestRestoredRecordsAreKnownWithoutTheirMarks(t *testing.T) {
	me, later := provisional("me"), now.Add(time.Hour)
	for name, c := range map[string]struct {
		// wiped has the time at which Helm has last written each record, if it has.
		wiped [2]time.Time
		same  bool
	}{
		"the newest was tested":               {[2]time.Time{1: now}, true},
		"it was tested after the restore":     {[2]time.Time{now, later}, true},
		"each was tested":                     {[2]time.Time{now, now}, true},
		"Helm has made other revisions since": {[2]time.Time{later, later}, false},
	} {
		k := installed().deploy(provisional("killed"), "v2")
		for i, written := range c.wiped {
			head := &k.history[i]
			head.Meta.UID, head.Meta.CreationTimestamp.Time = head.Meta.UID+"-restored", later
			if !written.IsZero() {
				head.Mark, head.Meta.Labels = nil, map[string]string{"modifiedAt": fmt.Sprint(written.Unix())}
			}
		}
		k.Sync(k.history, me)
		require.Equal(t, c.same, k.HasOpen(), name)
	}
}

func TestNothingIsDueForDeletionBeforeTheCommitOrAfterAnUndoing(t *testing.T) {
	me := provisional("me")
	dropped := func() *kept {
		return installed().deploy(me, "v2").then(func(k *kept) { k.Left = []Object{{Kind: "PersistentVolumeClaim", Name: "data"}} })
	}
	due := func(k *kept) bool { return k.Due(k.history) }
	commit := func(k *kept) { k.Commit("me") }
	require.False(t, due(dropped()))
	require.True(t, due(dropped().then(commit)))
	require.False(t, due(dropped().undo(me, 1)))
	require.False(t, due(dropped().write(me, nil).then(commit)))
	require.False(t, due(dropped().then(rejects("v2")).then(commit)))
}

func rejects(digest string) func(*kept) {
	return func(k *kept) {
		k.Reject(Rejection{Digest: digest, Why: "errors", At: now}, protocol.Scope{Run: "me"}, "")
	}
}

func TestOnlyARedeployThatIsCommittedLiftsARejection(t *testing.T) {
	k := installed().deploy(provisional("me"), "v2").then(rejects("v2"))
	require.ErrorContains(t, k.Pass(true), "has rejected revision 2")
	require.Len(t, k.undo(provisional("me"), 1).Against("v2"), 1)
	k.Sync(nil, plain("other"))
	require.Len(t, k.Against("v2"), 1, "it outlasts all records")

	k = installed().deploy(provisional("me"), "v2").then(rejects("v2")).deploy(provisional("again"), "v2")
	require.Len(t, k.Against("v2"), 1)
	k.Commit("again")
	require.Empty(t, k.Rejections)
}

func TestARetryOfARevisionCommitsNothingAndLiftsNothing(t *testing.T) {
	k := installed().deploy(provisional("me"), "v2").then(rejects("v2"))
	k.write(plain("person"), &record.Mark{Run: "person", Verb: protocol.VerbUpgrade, Source: 2, Digest: "v2"})
	require.Equal(t, Open, k.Last().State)
	require.Len(t, k.Against("v2"), 1)
}

func TestARunThatANewerOneWaitsBehindLeavesItsMarkAndTheData(t *testing.T) {
	at := func(run string, minutes time.Duration) Party {
		return Party{Turn: precedence.Turn{Run: run, RunStarted: now.Add(-minutes * time.Minute)}, Now: now}
	}
	oldest, revert, newest := at("oldest", 3), at("revert", 2), at("newest", 1)
	k := &Ledger{}
	k.Await(oldest)
	k.Await(newest)
	require.True(t, k.Wanted(oldest) && k.Awaited())
	k.Have(revert)
	require.Equal(t, "revert", k.Overtaken(oldest))
	require.False(t, k.Wanted(newest))
}

func TestARefusedRunLeavesAMendThatIsUnderWay(t *testing.T) {
	fix := provisional("fix")
	api := installed().deploy(provisional("me"), "v2").then(rejects("v2")).undo(provisional("me"), 1).deploy(fix, "v3")
	asked := map[string]Asked{"api": {Ledger: &api.Ledger, Digest: "v2"}, "web": {Ledger: &installed().deploy(fix, "v2").Ledger, Digest: "v2"}}
	require.Empty(t, Condemn(asked, protocol.Scope{Run: "stale"}, protocol.Condemnation{Rejection: "errors", Repeats: true, Set: "me"}, now))
}

func TestWhatAPersonHasRejectedUntriedMendsNothingThatWasTried(t *testing.T) {
	db, scope := installed().deploy(provisional("me"), "v2"), protocol.Scope{Run: "me"}
	asked := map[string]Asked{"db": {Ledger: &db.Ledger, Digest: "v2"}, "api": {Ledger: &installed().Ledger, Digest: "v2"}}
	for name, r := range Condemn(asked, scope, protocol.Condemnation{Rejection: "no", Asked: true}, now) {
		asked[name].Reject(r, scope, "")
	}
	require.Len(t, asked["api"].Against("v2"), 1)
	asked["api"] = Asked{Ledger: asked["api"].Ledger, Digest: "v3"}
	refusals, _, _ := Vet(asked, true)
	require.Len(t, refusals, 1)
}

func TestWhatIsCommittedIsNeverRejected(t *testing.T) {
	k := installed().deploy(provisional("me"), "v1").then(rejects("v1")).undo(provisional("me"), 1)
	require.Empty(t, k.Against("v1"))
}

func TestNoOtherChangeMendsTheCopyOfAReleasesOwnRejection(t *testing.T) {
	later := map[string]Asked{"api": {Ledger: &installed().Ledger, Digest: "v2"}, "web": {Ledger: &installed().Ledger, Digest: "v2"}}
	word := protocol.Condemnation{Rejection: "errors", Copy: true, Culprit: "api"}
	for name, r := range Condemn(later, protocol.Scope{Run: "me"}, word, now) {
		later[name].Reject(r, protocol.Scope{Run: "me"}, "")
	}
	later["web"] = Asked{Ledger: later["web"].Ledger, Digest: "v3"}
	refusals, _, _ := Vet(later, true)
	require.Len(t, refusals, 1)

	origin := installed().deploy(provisional("me"), "v2")
	origin.Reject(Rejection{Digest: "v2", Run: "me"}, protocol.Scope{Run: "me"}, "")
	_, mended, _ := Vet(map[string]Asked{"api": {Ledger: &origin.Ledger, Digest: "v3"}}, true)
	require.Contains(t, mended, refusals[0].Set, "its own change where it has failed does")
}

func TestWhatARefusedRunAddsToASetDoesNotMendIt(t *testing.T) {
	api, web := installed().deploy(provisional("me"), "v2"), installed().deploy(provisional("me"), "v2")
	api.Reject(Rejection{Digest: "v2", Set: "me"}, protocol.Scope{Run: "me"}, "")
	asked := map[string]Asked{"api": {Ledger: &api.Ledger, Digest: "v2"}, "web": {Ledger: &web.Ledger, Digest: "v2"}}
	refused := protocol.Scope{Run: "refused"}
	for name, r := range Condemn(asked, refused, protocol.Condemnation{Rejection: "errors", Repeats: true, Set: "me"}, now) {
		asked[name].Reject(r, refused, "")
	}
	asked["web"] = Asked{Ledger: &web.Ledger, Digest: "v3"}
	refusals, _, _ := Vet(asked, true)
	require.Len(t, refusals, 1)
}

func TestARunIsTakenBackAfterALaterOneHasBeenUndone(t *testing.T) {
	later, scope := provisional("later"), protocol.Scope{Run: "me", Committed: true}
	k := installed().deploy(plain("me"), "v2").deploy(later, "v3").undo(later, 2)
	require.Equal(t, Undoing{Keeps: 1, Last: 4}, k.Undoing(scope, plain("person")))
}

func TestAnUndoingAfterAReinstallIsNotMistakenForOneOfTheFormerRelease(t *testing.T) {
	me := provisional("me")
	k := installed().deploy(plain("first"), "v2")
	k.history = nil
	k.Sync(nil, me)
	for i := range k.Entries {
		k.Entries[i].UID = "former"
	}
	k.deploy(provisional("killed"), "v3").deploy(me, "v4").undo(me, 1)
	require.Equal(t, Open, k.Last().State, "it is a copy of a revision that is open")
}

func TestASetIsRefusedUntilOneOfItsInputsIsSeenToDiffer(t *testing.T) {
	me := provisional("me")
	failed := map[string]Asked{
		"api": {Ledger: &installed().deploy(me, "v2").Ledger, Digest: "v2"},
		"web": {Ledger: &installed().deploy(me, "v2").Ledger, Digest: "v2"},
		"db":  {Ledger: &installed().Ledger, Digest: "v1"},
	}
	for name, r := range Condemn(failed, protocol.Scope{Run: "me"}, protocol.Condemnation{Rejection: "errors"}, now) {
		failed[name].Reject(r, protocol.Scope{Run: "me"}, "")
	}
	for _, c := range []struct {
		asks    string
		whole   bool
		refused string
	}{
		{"api=v2 web=v2 db=v1", true, "api web"},
		{"api=v2 web=v2 db=v9", true, "api web"},
		{"api=v3 web=v2 db=v1", true, ""},
		{"api= web=v2 db=v1", true, "web"},
		{"web=v2", false, "web"},
		{"web=v2", true, ""},
	} {
		asked := map[string]Asked{}
		for pair := range strings.FieldsSeq(c.asks) {
			name, digest, _ := strings.Cut(pair, "=")
			asked[name] = Asked{Ledger: failed[name].Ledger, Digest: digest}
		}
		var refused []string
		refusals, _, _ := Vet(asked, c.whole)
		for _, refusal := range refusals {
			refused = append(refused, refusal.Release)
		}
		require.Equal(t, c.refused, strings.Join(refused, " "), c)
	}
}

func TestWhatOlderMarksSayIsCarriedOver(t *testing.T) {
	carried := func(verdicts record.Verdicts) *kept {
		return (&kept{}).write(plain("now"), &record.Mark{Run: "then", Verb: protocol.VerbUpgrade, Digest: "v2", Verdicts: verdicts})
	}
	require.Equal(t, Open, carried(record.Verdicts{Due: true}).Last().State)
	verified := carried(record.Verdicts{Due: true, Proof: protocol.Proof{Wave: true}}).Last()
	require.True(t, verified.State == Committed && verified.Proof.Wave)
	rejected := carried(record.Verdicts{Due: true, Proof: protocol.Proof{Rejection: "errors"}, Together: "set"})
	require.Equal(t, []Rejection{{Digest: "v2", Revision: 1, Why: "errors", Set: "set"}}, rejected.Against("v2"))
}

func TestWhatAnUndoingNeedsIsNeverArchived(t *testing.T) {
	k := installed()
	for i := range 3 * atHand {
		k.deploy(provisional("killed"), fmt.Sprint("open", i))
	}
	require.Zero(t, k.Overflow())
	k.Commit("killed")
	require.Equal(t, len(k.Entries)-atHand, k.Overflow())
}

func TestALedgerAndItsArchiveAreBounded(t *testing.T) {
	var entries []Entry
	for i := range 600 {
		entries = append(entries, Entry{Revision: i + 1, UID: fmt.Sprint(i), At: now.Add(time.Duration(i-600) * time.Hour)})
	}
	archive := Archived(slices.Clone(entries[:300]), entries[200:], now)
	require.Equal(t, entries[600-maxEntries+atHand:], archive)
	require.Equal(t, entries[599:], Archived(archive, nil, now.Add(maxAge-time.Hour)))

	k := installed()
	for i := range 500 {
		k.note(Rejection{Digest: fmt.Sprint(i), Why: strings.Repeat("x", maxWhy), At: now})
	}
	k.Trim(now)
	require.LessOrEqual(t, size(k.Ledger), maxBytes)
	require.Len(t, k.Against("499"), 1)
	require.Len(t, k.Entries, 1)
}

func TestHistoryCreditsARevisionThatAnUninstallHasReachedFirst(t *testing.T) {
	for run, otherTool := range map[string]bool{"maker": false, "": true} {
		mark := &record.Mark{Run: run, Verb: protocol.VerbUninstall}
		mark.Owner.Run = "remover"
		past := History(new(kept).write(plain("remover"), mark).Entries)[0]
		if past.Run != run || past.OtherTool != otherTool {
			t.Errorf("the revision of %q is told as %+v", run, past)
		}
	}
}

func TestHistoryCreditsAnOrderWithNoNameToAnOperator(t *testing.T) {
	order := api.Order{Name: api.SignalRemediate, Signal: api.Signal{Action: api.ActionRollback}}
	if past := History([]Entry{{Verb: protocol.VerbRollback, Orders: []api.Order{order}}})[0]; past.By != "an operator" {
		t.Errorf("it is by %q", past.By)
	}
}

func TestAFailedUpgradeThatMayHaveChangedObjectsLeavesItsGivenVariablesUnknown(t *testing.T) {
	made := func(tag string) protocol.Made {
		return protocol.Made{Provenance: api.Provenance{Vars: map[string]string{"tag": tag, "same": "x"}, Given: []string{"same", "tag"}}}
	}
	for reach, want := range map[record.Reach]map[string]string{
		record.ReachNothing: {"tag": "1", "same": "x"}, record.ReachAll: {"same": "x"}, "": {"same": "x"},
	} {
		k := (&kept{}).write(plain("first"), &record.Mark{Run: "first", Verb: protocol.VerbInstall, Made: made("1")})
		failed := record.Head{Revision: 2, Status: release.StatusFailed}
		failed.Meta.UID, failed.Mark = "failed", &record.Mark{Run: "next", Verb: protocol.VerbUpgrade, Made: made("2"), Reach: reach}
		history := append(k.history, failed)
		k.Sync(history, plain("next"))
		require.Equal(t, want, k.Running(history).Vars, reach)
	}
}
