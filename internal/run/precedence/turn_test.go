package precedence

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNoTwoMachinesClocksDecideWhichRunIsNewer(t *testing.T) {
	now := time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	asker := Turn{Run: "me", Realm: "here", RunStarted: now.Add(-time.Minute), Stamp: 50}
	for name, c := range map[string]struct {
		Turn
		newer bool
	}{
		"nobody":                              {Turn{}, false},
		"itself":                              {asker, false},
		"started later on this Temporal":      {Turn{"other", "here", now, 1}, true},
		"started earlier on this Temporal":    {Turn{"other", "here", now.Add(-time.Hour), 99}, false},
		"dated ahead":                         {Turn{"other", "here", now.Add(time.Hour), 99}, false},
		"looked later, with a slow clock":     {Turn{"other", "there", now.Add(-time.Hour), 60}, true},
		"looked earlier, with a fast clock":   {Turn{"other", "there", now, 40}, false},
		"looked at the same moment":           {Turn{"other", "there", now, 50}, true},
		"from before the cluster was rebuilt": {Turn{"other", "there", now, 5000}, false},
	} {
		require.Equal(t, c.newer, c.After(asker, now, 100), name)
	}
}
