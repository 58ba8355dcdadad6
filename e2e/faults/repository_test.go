package faults_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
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
