package logs

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestALongLogKeepsItsEndAndNoHalfOfASecret(t *testing.T) {
	const secret = "hunter2-hunter2"
	var masker redact.Masker
	masker.Text(secret)
	reader := Reader{Mask: masker.Message}
	long := pods.Line{Text: strings.Repeat("x", maxLineBytes/2-7) + secret + strings.Repeat("\xff", maxLineBytes)}
	_, cut := reader.masked(pods.Log{Lines: []pods.Line{long}})
	require.True(t, cut)
	kept, _ := reader.masked(pods.Log{Lines: append(slices.Repeat([]pods.Line{long}, 100), pods.Line{Text: "the error"})})
	require.Equal(t, "the error", kept[len(kept)-1].Text)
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
