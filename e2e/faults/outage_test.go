package faults_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

// ownCluster is for a test that harms its cluster.
func ownCluster(t *testing.T, options testcluster.Options) *testcluster.Cluster {
	cluster, err := testcluster.Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.Stop(); err != nil {
			t.Error(err)
		}
	})
	return cluster
}

// failAFifthOfWrites returns an interceptor that answers as a struggling etcd makes the apiserver answer.
func failAFifthOfWrites(stream uint64) func(faultproxy.Request) faultproxy.Fault {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(*seed, stream))
	faults := []faultproxy.Fault{faultproxy.LeaderChanged(), faultproxy.RequestTimedOut(), faultproxy.RequestTimedOut().Committed()}
	return func(r faultproxy.Request) faultproxy.Fault {
		mu.Lock()
		defer mu.Unlock()
		if !r.IsWrite() || random.IntN(5) > 0 {
			return faultproxy.Pass()
		}
		return faults[random.IntN(len(faults))]
	}
}

func countRequests(e *harness.Env, matches func(faultproxy.Request) bool) int {
	return len(slices.DeleteFunc(e.Proxy.Requests(), func(r faultproxy.Request) bool { return !matches(r) }))
}

func faulted(r faultproxy.Request) bool { return r.Faulted }

// awaitsRollout is true of the request with which the wait for readiness begins.
func awaitsRollout(r faultproxy.Request) bool { return r.Verb == "list" && r.Resource == "deployments" }

func TestManyReleasesInstallAtOnceWhileEtcdChangesItsLeader(t *testing.T) {
	t.Parallel()
	const releases = 8
	e := harness.On(t, ownCluster(t, testcluster.Options{EtcdMembers: 3}))
	stack := "defaults: {chart: ./app, values: [{migration: {enabled: true}}]}\nreleases:\n"
	for i := range releases / 2 {
		stack += fmt.Sprintf("  - {name: base%d}\n  - {name: dependent%[1]d, needs: [base%[1]d]}\n", i)
	}
	e.Stack(stack)
	struggle := failAFifthOfWrites(0)
	killed := make(chan error, 1)
	kill := sync.OnceFunc(func() { go func() { killed <- e.Cluster.KillEtcdLeader(t.Context()) }() })
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if r.Verb == "create" && r.Resource == "secrets" {
			kill()
		}
		return struggle(r)
	})

	e.Must("deploy").NeverSays("another operation")
	e.Check(<-killed)
	for i := range releases / 2 {
		e.WantHistory(fmt.Sprint("base", i), "1:deployed")
		e.WantHistory(fmt.Sprint("dependent", i), "1:deployed")
	}
	// A create that etcd carried out too late is in the audit log as an error.
	if jobs := strings.Fields(e.Kubectl("get", "jobs", "-o", "name")); len(jobs) != releases {
		t.Errorf("want %d migrations, got %v", releases, jobs)
	}
	e.WantDid("delete", "jobs", 0)
	if countRequests(e, faulted) == 0 {
		t.Error("no write failed")
	}
}

func TestAMigrationIsNeitherRestartedNorDeletedWhenTheAPIServerIsKilled(t *testing.T) {
	t.Parallel()
	e := harness.On(t, ownCluster(t, testcluster.Options{}))
	e.Stack("releases: [{name: db, chart: ./app, timeout: 2h, onInstallFailure: uninstall, values: [{migration: {enabled: true, outcome: hold}}]}]")
	deploy := e.Start("deploy")
	e.AwaitRunning("hook=db-migrate")
	pod := e.Kubectl("get", "pods", "-l", "hook=db-migrate", "-o", "name")

	e.Cluster.KillAPIServer()
	deploy.Await("retrying")
	e.Check(e.Cluster.StartAPIServer(t.Context()))
	e.Finish("hook=db-migrate", true)

	deploy.Wait().Exits(0)
	e.WantHistory("db", "1:deployed")
	e.WantDid("create", "jobs", 1)
	e.WantDid("delete", "jobs", 0)
	if after := e.Kubectl("get", "pods", "-l", "hook=db-migrate", "-o", "name"); after != pod {
		t.Errorf("the migration ran in %q, and now there is %q", pod, after)
	}
}

func TestAnOutageLongerThanTheTimeoutIsNoFailure(t *testing.T) {
	t.Parallel()
	const timeout = 15 * time.Second
	for name, during := range map[string]func(left time.Duration) faultproxy.Fault{
		"requests fail": func(time.Duration) faultproxy.Fault { return faultproxy.Unavailable() },
		"requests hang": func(left time.Duration) faultproxy.Fault { time.Sleep(left); return faultproxy.Pass() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			e.Stack(fmt.Sprintf("releases: [{name: web, chart: ./app, timeout: %s, onInstallFailure: uninstall, values: [{outcome: hold}]}]", timeout))
			var end atomic.Pointer[time.Time]
			e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
				if awaitsRollout(r) {
					end.CompareAndSwap(nil, new(r.Time.Add(timeout+time.Second)))
				}
				if end := end.Load(); end != nil && r.Time.Before(*end) {
					return during(time.Until(*end))
				}
				return faultproxy.Pass()
			})
			deploy := e.Start("deploy")
			deploy.Await("waiting for Deployment")
			e.Finish("app=web", true)
			deploy.Wait().Exits(0)
			e.WantHistory("web", "1:deployed")
		})
	}
}

func TestFaultsThatOutlastTransientTimeoutInterruptAndTheNextRunResumes(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack("releases: [{name: web, chart: ./app, transientTimeout: 2s, onUpgradeFailure: rollback, values: [{migration: {enabled: true, events: pre-upgrade}}]}]")
	e.Must("deploy")
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if r.IsWrite() && r.Resource == "deployments" {
			return faultproxy.RequestTimedOut()
		}
		return faultproxy.Pass()
	})
	e.Run("deploy", "--set", "web:message=two", "-o", "json").Exits(4).Phases("web:interrupted").Says("Deployment/web", "request timed out")
	e.WantHistory("web", "1:deployed 2:pending-upgrade")

	e.Proxy.Intercept(nil)
	e.NewMachine().Must("deploy", "--set", "web:message=two").Says("resumed")
	e.WantHistory("web", "1:superseded 2:deployed")
	e.WantDid("create", "jobs", 1)
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	const pause = 2 * time.Second
	e := harness.New(t)
	e.Stack("releases: [{name: web, chart: ./app, wait: false}]")
	throttled := func(r faultproxy.Request) bool { return r.Verb == "create" && r.Resource == "configmaps" }
	var done atomic.Bool
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if throttled(r) && !done.Swap(true) {
			return faultproxy.TooManyRequests(pause)
		}
		return faultproxy.Pass()
	})
	e.Must("deploy")
	tries := slices.DeleteFunc(e.Proxy.Requests(), func(r faultproxy.Request) bool { return !throttled(r) })
	if len(tries) != 2 || tries[1].Time.Sub(tries[0].Time) < pause {
		t.Errorf("want a second try no sooner than %s after the first, got %+v", pause, tries)
	}
}

func TestRequestsInFlightStayBoundedOnASlowAPIServer(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("wide", "{{ range until 40 }}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ $.Release.Name }}-{{ . }} }}\n{{ end }}")
	e.Stack("defaults: {chart: ./wide}\nreleases: [{name: a}, {name: b}, {name: c}, {name: d}, {name: e}, {name: f}]")
	e.Proxy.SetLatency(300 * time.Millisecond)
	e.Must("deploy")
	// The proxy still counts a request for a moment after the client has its answer.
	if peak := e.Proxy.PeakInFlight(); peak > kube.MaxInFlight*3/2 || peak < kube.MaxInFlight/2 {
		t.Errorf("%d requests were in flight at once, and the limit is %d", peak, kube.MaxInFlight)
	}
}
