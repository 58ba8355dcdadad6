//go:build soak

// Package scale_test measures stacks and histories far larger than the usual.
package scale_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.temporal.io/sdk/client"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
)

var (
	widest  = flag.Int("wide", 5000, "releases in the widest stack")
	deepest = flag.Int("deep", 1000, "releases in the chain")
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	small = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}}\ndata: {version: {{ .Values.version | quote }}}\n"
	// perNamespace spreads a stack as teams do.
	perNamespace = 100
)

func stackOf(t *testing.T, releases int, chained bool) *harness.Env {
	e := harness.New(t)
	e.Chart("small", small)
	var stack strings.Builder
	stack.WriteString("defaults: {chart: ./small, createNamespace: true}\nreleases:\n")
	for i := range releases {
		needs := ""
		if chained && i > 0 {
			needs = fmt.Sprint("r", i-1)
		}
		fmt.Fprintf(&stack, "  - {name: r%d, namespace: %s-%d, needs: [%s]}\n", i, e.Namespace, i/perNamespace, needs)
	}
	e.Stack(stack.String())
	return e
}

func wantAll(t *testing.T, result harness.Result, releases int, phase api.Phase) {
	t.Helper()
	all := result.Status().Releases
	if i := slices.IndexFunc(all, func(r api.ReleaseStatus) bool { return r.Phase != phase }); i >= 0 || len(all) != releases {
		t.Fatalf("%d releases, and not all %s: %+v", len(all), phase, all[max(i, 0)])
	}
}

// deploy logs what a deploy cost. Meanwhile it calls during, if there is one.
func deploy(t *testing.T, e *harness.Env, releases int, phase api.Phase, during func(*harness.Process)) time.Duration {
	t.Helper()
	before, started := len(e.Proxy.Requests()), time.Now()
	run := e.Start("deploy", "-o", "json")
	peak := harness.WatchMemory(run.PID())
	if during != nil {
		during(run)
	}
	result := run.WaitFor(time.Hour)
	took := time.Since(started)
	t.Logf("%d releases %s in %s: peak %d MB, %.1f requests each, at most %d in flight", releases, phase, took.Round(10*time.Millisecond),
		peak()/1e6, float64(len(e.Proxy.Requests())-before)/float64(releases), e.Proxy.PeakInFlight())
	wantAll(t, result.Exits(0), releases, phase)
	return took
}

func logHistories(t *testing.T, c client.Client) {
	t.Helper()
	runs, err := outcome.List(t.Context(), c, outcome.RunsQuery, 0, nil)
	if err != nil {
		t.Fatal(err)
	}
	var events, bytes int64
	for _, run := range runs {
		events, bytes = max(events, run.GetHistoryLength()), max(bytes, run.GetHistorySizeBytes())
	}
	t.Logf("%d executions of Stack and Rollout; the longest has %d events, the largest %d KB", len(runs), events, bytes/1000)
	if events > 51200/2 || bytes > 50<<20/2 {
		t.Error("that is more than half of Temporal's limit")
	}
}

// steer follows and signals a run from another terminal, once it is well under way.
func steer(t *testing.T, e *harness.Env, releases int) func(*harness.Process) {
	return func(run *harness.Process) {
		id := run.RunID()
		for len(e.Proxy.Requests()) < releases*6 && !run.Ended() {
			time.Sleep(time.Second)
		}
		started := time.Now()
		status := e.Must("status", id, "-o", "json").Status()
		t.Logf("status of %d releases in mid-run took %s", len(status.Releases), time.Since(started).Round(10*time.Millisecond))
		if !status.Phase.Final() {
			e.Must("remediate", id)
		}
	}
}

func TestSoakWideStacksGrowLinearly(t *testing.T) {
	tenth := deploy(t, stackOf(t, *widest/10, false), *widest/10, api.PhaseDeployed, nil)
	e := stackOf(t, *widest, false)
	whole := deploy(t, e, *widest, api.PhaseDeployed, steer(t, e, *widest))
	t.Logf("ten times the releases took %.1f times as long", float64(whole)/float64(tenth))
	deploy(t, e, *widest, api.PhaseUnchanged, nil)

	before := len(e.Writes())
	run := e.Start("deploy", "--redeploy", "-o", "json")
	e.Eventually("the run is at work", func() bool { return len(e.Writes()) > before+500 })
	started := time.Now()
	e.Must("cancel", run.RunID())
	t.Logf("cancelling %d releases took %s", *widest, time.Since(started).Round(10*time.Millisecond))
	for _, r := range run.Wait().Exits(3).Status().Releases {
		if r.Phase != api.PhaseDeployed && r.Phase != api.PhaseCancelled {
			t.Fatalf("after the cancellation: %+v", r)
		}
	}
	logHistories(t, e.LocalTemporal())
}

func TestSoakDeepChainKeepsItsOrder(t *testing.T) {
	e := stackOf(t, *deepest, true)
	deploy(t, e, *deepest, api.PhaseDeployed, steer(t, e, *deepest))
	next := 0
	for _, write := range e.Writes() {
		if write.Resource == "configmaps" {
			if write.Name != fmt.Sprint("r", next) {
				t.Fatalf("%s was applied in place %d", write.Name, next)
			}
			next++
		}
	}
	deploy(t, e, *deepest, api.PhaseUnchanged, nil)
	logHistories(t, e.LocalTemporal())
}

func TestSoakLongHistoryCostsLittle(t *testing.T) {
	for _, revisions := range []int{2, 500} {
		e := harness.New(t)
		e.Proxy.SetLatency(20 * time.Millisecond)
		e.Helm("install", "app", "./app")
		store := storage.Init(driver.NewSecrets(e.Kube.CoreV1().Secrets(e.Namespace)))
		last := e.Records("app")[0]
		for last.Labels = nil; last.Version < revisions; {
			last.Info.Status = release.StatusSuperseded
			e.Check(store.Update(last))
			last.Version, last.Info.Status = last.Version+1, release.StatusDeployed
			e.Check(store.Create(last))
		}
		var times []time.Duration
		for i := range 7 {
			started := time.Now()
			e.Must("upgrade", "app", "./app", "--wait", "--history-max", "0", "--set", fmt.Sprint("message=", i))
			times = append(times, time.Since(started))
		}
		slices.Sort(times)
		t.Logf("an upgrade after %d revisions takes %s (median of 7)", revisions, times[3].Round(10*time.Millisecond))
		if got := len(e.Records("app")); got != revisions+7 {
			t.Errorf("there are %d revisions", got)
		}
	}
}
