package report

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestALogThatIsReadAgainAndAgainShowsEachLineOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var written, shown []protocol.LogLine
		tail, now := NewLogTail(), time.Unix(1, 0)
		for _, pauses := range rapid.SliceOf(rapid.SliceOf(rapid.IntRange(0, 1))).Draw(t, "pauses") {
			for _, pause := range pauses {
				now = now.Add(time.Duration(pause))
				written = append(written, protocol.LogLine{Time: now, Text: strconv.Itoa(len(written))})
			}
			since := tail.Seen()["a"]
			answer := slices.DeleteFunc(slices.Clone(written), func(line protocol.LogLine) bool { return line.Time.Before(since) })
			for _, log := range tail.New([]protocol.Finding{{Logs: []protocol.Log{{ID: "a", Lines: answer}}}}) {
				shown = append(shown, log.Lines...)
			}
		}
		if !slices.Equal(shown, written) {
			t.Fatalf("shown %v, written %v", shown, written)
		}
	})
}
