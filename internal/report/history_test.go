package report

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestOnlyTheReleasesOfOneFreezeShareARow(t *testing.T) {
	past := func(operation, release, detail string) protocol.Past {
		return protocol.Past{Operation: operation, Release: release, By: "ada", Detail: detail}
	}
	var out strings.Builder
	require.NoError(t, History(&out, []protocol.Past{
		past("freeze", "shop/db", ""), past("freeze", "shop/api", ""), past("unfreeze", "shop/db", ""),
		past("freeze", "shop/db", ""), past("freeze", "shop/web", "until noon"),
	}))
	require.Regexp(t, `(?s)db +freeze .*also 1 other release\n.*db +unfreeze .*db +freeze .*web +freeze .*until noon`, out.String())
}
