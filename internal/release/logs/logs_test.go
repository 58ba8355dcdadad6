package logs

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestALongLogKeepsItsEndAndNoHalfOfASecret(t *testing.T) {
	const secret, stamp = "hunter2-hunter2", "2026-01-02T03:04:05.000000006Z "
	long := stamp + strings.Repeat("x", maxLineBytes/2-7) + secret + strings.Repeat("\xff", maxLineBytes)
	reader := Reader{Mask: strings.NewReplacer(secret, "***").Replace}
	kept := reader.masked(append(slices.Repeat([]string{long}, 100), stamp+"the error"))
	require.Equal(t, "the error", kept[len(kept)-1].Text)
	require.Equal(t, 6, kept[0].Time.Nanosecond())
	require.Len(t, kept, maxLogBytes/maxLineBytes)
	require.NotContains(t, kept[0].Text, "hunter")
}

func TestTheOldestLogsGiveWayAndOneThatIsReadAgainStandsOnce(t *testing.T) {
	var kept []protocol.Log
	for i := range 40 {
		kept = Join(kept, []protocol.Log{{ID: strconv.Itoa(i / 2), Lines: []protocol.LogLine{{Text: strings.Repeat("x", maxLogBytes)}}}})
	}
	encoded, err := json.Marshal(kept)
	require.NoError(t, err)
	require.Less(t, len(encoded), maxKept)
	require.Equal(t, []string{"18", "19"}, []string{kept[len(kept)-2].ID, kept[len(kept)-1].ID})
}
