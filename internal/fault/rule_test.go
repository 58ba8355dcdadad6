package fault_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/fault"
)

func TestOnlyTheReleasesOwnFaultFailsIt(t *testing.T) {
	const retry, fail, interrupt, supersede = fault.Retry, fault.Fail, fault.Interrupt, fault.Supersede
	for name, c := range map[string]struct {
		err    error
		proven bool
		// want is the outcome at once, after a minute, and at the limit.
		want [3]fault.Outcome
	}{
		"a denial":                           {status(403, "denied the request"), true, [3]fault.Outcome{fail, fail, fail}},
		"a missing right":                    {status(403, `User "u" cannot get`), true, [3]fault.Outcome{retry, fail, fail}},
		"an outage":                          {status(503, ""), true, [3]fault.Outcome{retry, retry, interrupt}},
		"an outage from the start":           {status(503, ""), false, [3]fault.Outcome{retry, retry, interrupt}},
		"a credential that has run out":      {status(401, ""), true, [3]fault.Outcome{retry, retry, interrupt}},
		"a credential that never has worked": {status(401, ""), false, [3]fault.Outcome{retry, fail, fail}},
		"what nobody foresaw":                {errors.New("odd"), true, [3]fault.Outcome{retry, interrupt, interrupt}},
		"a panic":                            {fault.Catch(func() error { panic("odd") }), true, [3]fault.Outcome{interrupt, interrupt, interrupt}},
		"another run":                        {fault.Supersededf("theirs"), true, [3]fault.Outcome{supersede, supersede, supersede}},
	} {
		for i, lasted := range []time.Duration{0, time.Minute, time.Hour} {
			got := fault.Classify(c.err).Outcome(fault.Course{Faults: lasted, Doubts: lasted, Limit: time.Hour, Proven: c.proven})
			require.Equal(t, c.want[i], got, "%s, after %s", name, lasted)
		}
	}
}

func TestADoubtIsCountedFromItsOwnStart(t *testing.T) {
	afterAnOutage := fault.Course{Faults: time.Hour, Limit: time.Hour}
	require.Equal(t, fault.Retry, fault.Classify(status(404, "")).Outcome(afterAnOutage))
}
