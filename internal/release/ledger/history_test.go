package ledger

import (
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
