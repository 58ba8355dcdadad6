package protocol_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestRemarksStaySmallAndSayThatMoreWereLeftOut(t *testing.T) {
	var step, release protocol.Remarks
	for i := range 100 {
		text := fmt.Sprint(i, strings.Repeat("é", 5000), i)
		step.Add(protocol.Remarks{Warnings: []string{text, text}, Output: []api.HookOutput{{Hook: "h", Log: text}}})
	}
	release.Add(step)
	require.Equal(t, step.Warnings, release.Warnings)
	require.Len(t, release.Warnings, 31)
	require.Contains(t, release.Warnings[30], "more than 30 warnings")
	require.Less(t, release.Size(), 36<<10)
	require.True(t, strings.HasSuffix(release.Output[99].Log, "é99"))
	require.True(t, utf8.ValidString(fmt.Sprint(release)))
}
