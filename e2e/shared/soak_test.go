//go:build soak

package shared

import (
	"flag"
	"slices"
	"testing"
	"time"
)

var (
	outageLength = flag.Duration("outage", time.Minute, "how long Temporal stays down")
	takeovers    = flag.Int("takeovers", 5, "how many workers to kill")
)

func TestSoakARunOutlivesALongOutageOfTemporal(t *testing.T) {
	var back time.Time
	outage(t, func() {
		time.Sleep(*outageLength)
		back = time.Now()
	})
	t.Logf("after %s without Temporal, its restart and the rest of the run took %s", *outageLength, time.Since(back).Round(time.Second/10))
}

func TestSoakAnotherWorkerTakesOverWithinFifteenSeconds(t *testing.T) {
	e := newTeam(t)
	a, b := e.worker(), e.worker()
	deploy := e.startDAG()
	var took []time.Duration
	for range *takeovers {
		busy := e.busyAmong(a, b)
		busy.Kill()
		killed := time.Now()
		took = append(took, e.hookAttempt(busy).GetLastStartedTime().AsTime().Sub(killed).Round(time.Second/10))
		if busy == a {
			a = e.worker()
		} else {
			b = e.worker()
		}
	}
	t.Logf("from kill -9 to the step's start on another worker: %v", took)
	if slices.Max(took) > 15*time.Second {
		t.Error("a takeover took more than 15s")
	}
	e.Finish(migration, true)
	e.wantOnce(deploy.Wait())
}
