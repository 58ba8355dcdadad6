package faults_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func stackFrom(e *harness.Env, repo *testrepo.Repo, fields string) {
	e.Stack(fmt.Sprintf("releases:\n  - {name: web, chart: web, repo: %q, version: 1.2.0, %s}\n  - {name: after, chart: ./app, wait: false, needs: [web]}", repo.URL, fields))
}

// wantWaiting fails the test unless the run's status gives the release as waiting, with a cause.
func wantWaiting(e *harness.Env, deploy *harness.Process) {
	e.T.Helper()
	run := deploy.RunID()
	e.Eventually("the status gives the cause", func() bool {
		status := e.Must("status", run, "-o", "json").NeverSays("failed")
		return deploy.Ended() || len(status.Status().Releases) > 0 && status.Release("web").Phase == api.PhaseWaiting && status.Release("web").Message != ""
	})
	if deploy.Ended() {
		e.T.Fatalf("the run did not wait: %s", deploy.Wait())
	}
}

func TestAChartThatIsNotPublishedYetIsWaitedFor(t *testing.T) {
	t.Parallel()
	e, repo := harness.New(t), testrepo.HTTP(t, testrepo.Options{})
	repo.Publish(testrepo.Files("web", "1.1.0"))
	stackFrom(e, repo, "")
	deploy := e.Start("deploy")
	deploy.Await("waiting up to 30s")
	wantWaiting(e, deploy)
	repo.Publish(testrepo.Files("web", "1.2.0"))
	deploy.Wait().Exits(0).NeverSays("failed")
	e.WantHistory("web", "1:deployed")
	e.WantHistory("after", "1:deployed")
}

func TestARepositoryThatIsDownIsWaitedFor(t *testing.T) {
	t.Parallel()
	e, repo := harness.New(t), testrepo.HTTP(t, testrepo.Options{})
	repo.Publish(testrepo.Files("web", "1.2.0"))
	repo.Down()
	stackFrom(e, repo, "")
	deploy := e.Start("deploy")
	deploy.Await("retrying")
	wantWaiting(e, deploy)
	repo.Up()
	deploy.Wait().Exits(0).NeverSays("failed")
	e.WantHistory("web", "1:deployed")
}

func TestAVersionThatStaysMissingFailsAfterItsGraceAndListsTheNearest(t *testing.T) {
	t.Parallel()
	e, repo := harness.New(t), testrepo.HTTP(t, testrepo.Options{})
	repo.Publish(testrepo.Files("web", "1.1.0"))
	repo.Publish(testrepo.Files("web", "1.3.0"))
	stackFrom(e, repo, "transientTimeout: 5s")
	result := e.Run("deploy", "-o", "json").Exits(1).Phases("web:failed after:blocked").Says("waiting up to 5s")
	if message := result.Release("web").Message; !strings.Contains(message, "1.1.0, 1.3.0") {
		t.Errorf("the nearest versions are not in %q", message)
	}
	if writes := e.Writes(); len(writes) > 0 {
		t.Errorf("it wrote %v", writes)
	}
}

func TestAChartThatSwellsFailsAloneAndLeavesTheWorkerSmall(t *testing.T) {
	t.Parallel()
	e, repo := harness.New(t), testrepo.HTTP(t, testrepo.Options{})
	swelling := "x: &long " + strings.Repeat("a", 100_000) + "\ny: [" + strings.Repeat("*long,", 30_000) + "]\n"
	archive, err := pack.Pack("web", []*pack.File{
		{Name: "Chart.yaml", Data: []byte("{apiVersion: v2, name: web, version: 1.2.0}")}, {Name: "values.yaml", Data: []byte(swelling)},
	})
	e.Check(err)
	repo.Intercept(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) })
	e.Stack("releases: [{name: web, chart: '" + repo.URL + "/web-1.2.0.tgz'}, {name: other, chart: ./app}]")
	deploy := e.Start("deploy", "-o", "json")
	peak := harness.WatchMemory(deploy.PID())
	deploy.Wait().Exits(1).Phases("web:failed other:deployed").Says("values.yaml", "aliases")
	if peak := peak(); peak > 500<<20 {
		t.Errorf("it took %d MiB", peak>>20)
	}
	e.Write("app/values.yaml", swelling)
	e.Run("validate").Exits(2).Says("values.yaml", "line 2", "aliases")
}

func TestAReleaseNearTheLimitOfSizeLeavesTheWorkerSmall(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Write("app/templates/NOTES.txt", `{{ repeat 30000000 "x" }}`)
	deploy := e.Start("upgrade", "--install", "web", "./app", "--hide-notes")
	peak := harness.WatchOwnMemory(deploy.PID())
	deploy.Wait().Exits(0)
	if peak := peak(); peak > 500<<20 {
		t.Errorf("it took %d MiB", peak>>20)
	}
}

func TestReleasesWhoseChartsDripHoldUpNoOther(t *testing.T) {
	t.Parallel()
	e, repo := harness.New(t), testrepo.HTTP(t, testrepo.Options{})
	var open atomic.Int32
	repo.Intercept(func(w http.ResponseWriter, r *http.Request) {
		open.Add(1)
		defer open.Add(-1)
		for ; r.Context().Err() == nil; time.Sleep(200 * time.Millisecond) {
			_, _ = w.Write([]byte("#"))
			_ = http.NewResponseController(w).Flush()
		}
	})
	stack := "releases:\n"
	for i := range 64 {
		stack += fmt.Sprintf("  - {name: r%d, chart: web, repo: %q}\n", i, repo.URL)
	}
	e.Stack(stack + "  - {name: first, chart: ./app, wait: false}\n  - {name: second, chart: ./app, needs: [first], wait: false}")
	deploy := e.Start("deploy")
	e.Eventually("the healthy ones are deployed", func() bool { return e.History("second") == "1:deployed" })
	deploy.Await("waiting for the chart web")
	e.Must("cancel", deploy.RunID())
	deploy.Wait().Exits(3)
	e.Eventually("no transfer is left", func() bool { return open.Load() == 0 })
}
