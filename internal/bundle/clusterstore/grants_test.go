package clusterstore

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAGrantStaysUntilItsTimeAndThenWhileItIsInUse(t *testing.T) {
	errDown := errors.New("no answer")
	exists := func(wanted string) func(context.Context, string) (bool, error) {
		return func(_ context.Context, id string) (bool, error) {
			if id == "unknown" {
				return false, errDown
			}
			return id == wanted, nil
		}
	}
	inUse, past := Uses{Open: exists("open"), Scheduled: exists("scheduled")}, time.Now().Add(-time.Hour)
	for name, c := range map[string]struct {
		grant Grant
		stays bool
		err   error
	}{
		"before its time":          {Grant{Until: time.Now().Add(time.Hour), Workflows: []string{"ended"}}, true, nil},
		"within the clocks' skew":  {Grant{Until: time.Now().Add(-time.Minute)}, true, nil},
		"after its time":           {Grant{Until: past}, false, nil},
		"one workflow is open":     {Grant{Until: past, Workflows: []string{"ended", "open"}}, true, nil},
		"its workflows have ended": {Grant{Until: past, Workflows: []string{"ended", "gone"}}, false, nil},
		"its schedule exists":      {Grant{Until: past, Schedule: "scheduled"}, true, nil},
		"its schedule is gone":     {Grant{Until: past, Schedule: "gone"}, false, nil},
		"no word of its workflow":  {Grant{Until: past, Workflows: []string{"unknown"}}, true, errDown},
		"no word of its schedule":  {Grant{Until: past, Schedule: "unknown"}, true, errDown},
	} {
		t.Run(name, func(t *testing.T) {
			s := workerAt(t, 0)
			c.grant.Sealed = []byte("sealed")
			check(t, s.EditGrant(t.Context(), "run", func([]byte) (*Grant, error) { return &c.grant, nil }))
			require.ErrorIs(t, s.Collect(t.Context(), inUse, time.Hour), c.err)
			require.Equal(t, c.stays, must(s.Grant(t.Context(), "run")) != nil)
		})
	}
}
