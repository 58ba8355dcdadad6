//go:build soak

package faults_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

var samples = flag.Int("samples", 3, "how often each reaction time is measured")

// outageLength lets the pauses between retries grow to their longest.
const outageLength = 8 * time.Second

func TestSoakReactionTimes(t *testing.T) {
	writesRecord := func(r faultproxy.Request) bool { return r.IsWrite() && r.Resource == "secrets" }
	rerun := func(machine func(*harness.Env) *harness.Env) func(*harness.Env, *harness.Process) time.Duration {
		return func(e *harness.Env, deploy *harness.Process) time.Duration {
			deploy.Kill()
			began := time.Now()
			machine(e).Start("deploy")
			return timeUntil(e, began, writesRecord)
		}
	}
	for _, c := range []struct {
		name    string
		measure func(*harness.Env, *harness.Process) time.Duration
	}{
		{"from starting cancel to the revision being closed", func(e *harness.Env, deploy *harness.Process) time.Duration {
			began := time.Now()
			e.Must("cancel", deploy.RunID())
			deploy.Wait().Exits(3)
			return timeUntil(e, began, writesRecord)
		}},
		{"from a rerun with the state kept to owning the revision", rerun(func(e *harness.Env) *harness.Env { return e })},
		{"from a rerun with the state gone to owning the revision", rerun((*harness.Env).NewMachine)},
		{"from the end of an outage to looking at the hook again", func(e *harness.Env, _ *harness.Process) time.Duration {
			e.Proxy.Intercept(func(faultproxy.Request) faultproxy.Fault { return faultproxy.ConnectionReset() })
			e.Eventually("the outage is felt", func() bool { return countRequests(e, faulted) > 0 })
			time.Sleep(outageLength + rand.N(3*time.Second)) // A round length would end just as a retry is due.
			e.Proxy.Intercept(nil)
			return timeUntil(e, time.Now(), func(r faultproxy.Request) bool { return r.Resource == "jobs" })
		}},
	} {
		var times []time.Duration
		for range *samples {
			t.Run("", func(t *testing.T) {
				e := harness.New(t)
				e.Stack("releases: [{name: db, chart: ./app, values: [{migration: {enabled: true, outcome: hold}}]}]")
				deploy := e.Start("deploy")
				deploy.Await("waiting for Job")
				times = append(times, c.measure(e, deploy).Round(10*time.Millisecond))
			})
		}
		slices.Sort(times)
		t.Logf("%s: %v", c.name, times)
	}
}

func TestSoakReleasesComeBackFromAnOutageOneByOne(t *testing.T) {
	const releases = 50
	e := harness.New(t)
	stack := "defaults: {chart: ./app, wait: false}\nreleases:\n"
	for i := range releases {
		stack += fmt.Sprintf("  - {name: r%d}\n", i)
	}
	e.Stack(stack)
	applies := func(r faultproxy.Request) bool { return r.Verb == "create" && r.Resource == "configmaps" }
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if applies(r) {
			return faultproxy.Unavailable()
		}
		return faultproxy.Pass()
	})
	deploy := e.Start("deploy")
	e.Eventually("the pauses have grown to their longest", func() bool { return countRequests(e, faulted) > 8*releases })
	e.Proxy.Intercept(nil)
	deploy.Wait().Exits(0)
	back := slices.DeleteFunc(e.Proxy.Requests(), func(r faultproxy.Request) bool { return !applies(r) || r.Faulted })
	if len(back) != releases {
		t.Fatalf("%d releases applied their ConfigMap", len(back))
	}
	busiest := 0
	for first, last := 0, 0; last < len(back); last++ {
		for back[last].Time.Sub(back[first].Time) > 100*time.Millisecond {
			first++
		}
		busiest = max(busiest, last-first+1)
	}
	t.Logf("%d releases came back over %s, at most %d within 100ms", releases, back[releases-1].Time.Sub(back[0].Time).Round(10*time.Millisecond), busiest)
}

// timeUntil waits for the first matching request after began, and returns how long after it came.
func timeUntil(e *harness.Env, began time.Time, matches func(faultproxy.Request) bool) (took time.Duration) {
	e.Eventually("it reacts", func() bool {
		return slices.ContainsFunc(e.Proxy.Requests(), func(r faultproxy.Request) bool {
			took = r.Time.Sub(began)
			return took > 0 && matches(r)
		})
	})
	return took
}
