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
	require.Empty(t, k.Against("v2"), "the redeploy may be finished")
	require.Len(t, k.Rejections, 1)
	k.Commit("again")
	require.Empty(t, k.Rejections)
}

func TestASetIsRefusedUntilOneOfItsInputsIsSeenToDiffer(t *testing.T) {
	me := provisional("me")
	failed := map[string]Asked{
		"api": {&installed().deploy(me, "v2").Ledger, "v2"}, "web": {&installed().deploy(me, "v2").Ledger, "v2"}, "db": {&installed().Ledger, "v1"},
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
			asked[name] = Asked{failed[name].Ledger, digest}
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
