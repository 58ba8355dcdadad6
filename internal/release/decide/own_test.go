package decide

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestOnlyADeployThatAsksTakesAnotherStacksRelease(t *testing.T) {
	const refused, deploy, uninstall = Ownership(-1), protocol.GoalDeploy, protocol.GoalUninstall
	var nobody record.Claim
	shop, other := record.Claim{Stack: "shop"}, record.Claim{Stack: "other"}
	staging, production := record.Claim{Stack: "shop", Environment: "staging"}, record.Claim{Stack: "shop", Environment: "production"}
	for _, c := range []struct {
		owner, asker record.Claim
		goal         protocol.Goal
		takes        bool
		want         Ownership
	}{
		{shop, shop, uninstall, false, Stays},
		{shop, nobody, deploy, true, Stays},
		{shop, nobody, uninstall, false, Stays},
		{nobody, shop, deploy, false, Stays},
		{nobody, shop, deploy, true, Claims},
		{nobody, shop, uninstall, true, Stays},
		{shop, staging, deploy, false, Moves},
		{staging, shop, deploy, false, refused},
		{staging, production, deploy, false, refused},
		{staging, production, deploy, true, Moves},
		{other, shop, deploy, true, Moves},
		{other, shop, uninstall, true, refused},
		{other, shop, protocol.GoalRollback, true, refused},
	} {
		got, err := Own(c.owner, c.asker, c.goal, c.takes)
		if err != nil {
			require.ErrorContains(t, err, "belongs to the stack "+c.owner.String())
			require.Equal(t, api.ReasonOwner, fault.Classify(err).Reason)
			got = refused
		}
		require.Equal(t, c.want, got, "%+v", c)
	}
}
