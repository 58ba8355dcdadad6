package ledger

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestAReleasesStackAndEnvironmentOutlastHelmsRevision(t *testing.T) {
	claim := record.Claim{Stack: "shop", Environment: "production"}
	k := (&kept{}).write(plain("first"), &record.Mark{Run: "first", Verb: protocol.VerbInstall, Claim: claim}).write(plain("second"), nil)
	require.Equal(t, claim, k.LastStack())
	require.Equal(t, "shop (environment production)", History(k.Entries)[0].Stack)
}

func TestHistorySaysThatAWaveStandsWhoseRunHasGoneNoFurther(t *testing.T) {
	k := installed().deploy(provisional("rollout"), "v2")
	told := func() [2]string {
		past := History(k.Entries)[1]
		return [2]string{past.Outcome, past.Detail}
	}
	require.Equal(t, [2]string{"applied", "its run has not succeeded everywhere"}, told())
	k.Commit("rollout")
	require.Equal(t, [2]string{"succeeded", ""}, told())
}

func TestHistoryNamesNoChangeOfImagesThatItDoesNotKnow(t *testing.T) {
	history := History([]Entry{
		{Revision: 1, Digest: "a", Chart: "app-1", Images: []string{"app:1"}}, {Revision: 2},
		{Revision: 3, Digest: "b", Chart: "app-1", Images: []string{"app:3"}}, {Revision: 4, Source: 2, Chart: "app-1"},
	})
	require.Len(t, history[0].Images, 1)
	for _, past := range history[1:] {
		require.Empty(t, past.Images, "revision %d", past.Revision)
	}
}

func TestARollbackTakesBackTheCommitThatRuns(t *testing.T) {
	made := func(revision, source int, commit, outcome string) protocol.Past {
		return protocol.Past{Revision: revision, Source: source, Commit: commit, Outcome: outcome}
	}
	two := []protocol.Past{made(1, 0, "a", succeeded), made(2, 0, "b", succeeded)}
	failed, copied := made(3, 0, "c", "failed"), made(3, 2, "laptop", succeeded)
	for name, c := range map[string]struct {
		then []protocol.Past
		to   int
		want string
	}{
		"by default": {nil, 0, "b"}, "to the newest": {nil, 2, ""}, "by an uninstall": {nil, -1, "b"},
		"of a failure": {[]protocol.Past{failed}, 0, "c"}, "past a failure": {[]protocol.Past{failed}, 1, "b"},
		"of a copy": {[]protocol.Past{copied}, 0, ""}, "past a copy": {[]protocol.Past{copied}, 1, "b"},
		"after an uninstall": {[]protocol.Past{made(0, 0, "d", succeeded)}, 1, ""},
	} {
		require.Equal(t, c.want, TakenBack(slices.Concat(two, c.then), c.to), name)
	}
}
