package incident

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Each run reads "EVENT RELEASE...", ten minutes after the last. "told" follows a failure, and "succeeded a" covers only a.
func TestAnIncidentIsToldOnceAndSoIsItsEnd(t *testing.T) {
	for runs, want := range map[string]string{
		"succeeded, failed a, succeeded, succeeded":                   "new new mends new",
		"failed a, told, failed a, failed b, succeeded":               "new repeats new mends",
		"failed a, failed a":                                          "new new",
		"failed a, told, " + strings.Repeat("failed a, ", 6) + "told": "new repeats repeats repeats repeats repeats new",
		"failed a b, succeeded a, succeeded c, succeeded b":           "new new new mends",
		"interrupted, succeeded a, succeeded":                         "new new mends",
		"drift, drift a, drift a, drift a b, drift b, drift, drift":   "new new repeats new repeats mends new",
		"drift a, unsure, drift a":                                    "new new repeats",
		"corrected a, corrected a, drift, corrected a":                "new repeats new new",
	} {
		var stored *note
		var got []string
		in := protocol.TrackInput{News: protocol.News{At: time.Now()}}
		for i, run := range strings.Split(runs, ", ") {
			words := strings.Fields(run)
			if in.Told = run == "told"; in.Told {
				stored, _ = follow(stored, in)
				continue
			}
			in.Call.Run.ID, in.Audience = fmt.Sprint("run", i), protocol.Audience{}
			in.News = protocol.News{Event: api.Event(words[0]), At: in.News.At.Add(10 * time.Minute), Unsure: run == "unsure"}
			for _, release := range words[1:] {
				in.News.Troubles = append(in.News.Troubles, protocol.Trouble{Release: release, State: words[0], Message: fmt.Sprint("after ", i, "s")})
			}
			switch words[0] {
			case "succeeded":
				in.Audience.Partial, in.Audience.Covers, in.News.Troubles = len(words) > 1, words[1:], nil
			case "corrected", "unsure":
				in.News.Event = api.EventDrift
			}
			var first, again protocol.Tracked
			stored, first = follow(stored, in)
			stored, again = follow(stored, in)
			require.Equal(t, first, again, "a repeated step in %s", runs)
			got = append(got, map[[2]bool]string{{false, false}: "new", {true, false}: "mends", {false, true}: "repeats"}[[2]bool{first.Mends != nil, first.Repeats != nil}])
		}
		require.Equal(t, want, strings.Join(got, " "), runs)
	}
}
