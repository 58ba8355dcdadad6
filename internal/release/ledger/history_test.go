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
