package freeze

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestWhatATenantFreesOfAWholeClustersFreezeIsFreeForEverybody(t *testing.T) {
	web := []api.Release{{Namespace: "shop", Name: "web"}}
	copyIn := func(releases ...string) []entry {
		return []entry{{Freeze: protocol.Freeze{By: "ada"}, Selection: protocol.WholeCluster, Releases: releases}}
	}
	for _, choice := range []Choice{
		{Scope: Scope{Stack: "shop"}, Releases: web}, {Selection: "shop/web", Releases: web},
		{Selection: "shop/*", Releases: web, Namespaces: []string{"shop"}},
	} {
		found := Set{Anchor: new(copyIn("kube-system/*")), "shop": new(choice.without(copyIn("shop/web", "shop/*")))}
		require.Empty(t, found.Over(Scope{}, "shop/web"), choice.Selection)
		require.NotEmpty(t, found.Over(Scope{}, "bank/web"), choice.Selection)
	}
}
