package shared

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

func TestARetriedJobAttachesToTheRunOfAKilledOne(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	first := e.startDAG()
	first.Kill()
	cancelled := e.job.Start("deploy")
	cancelled.Await("api: progressing")
	cancelled.Signal(syscall.SIGTERM)
	cancelled.Wait().Exits(4).Says("The run goes on: helmflow status " + first.RunID() + " --watch")

	retried := e.job.Shared(e.server).With("GITHUB_RUN_ID=2").Start("deploy", "-o", "json")
	if id := retried.Await(`Attached to the open run ([\w-]+)`); id != first.RunID() {
		t.Errorf("attached to %s, not to %s", id, first.RunID())
	}
	e.Finish(migration, true)
	e.wantOnce(retried.Wait())
}

// hookAttempt returns the attempt at the held migration, once a worker other than not has taken it.
func (e *team) hookAttempt(not *harness.Worker) (attempt *workflowpb.PendingActivityInfo) {
	e.T.Helper()
	e.Eventually("a worker has taken the hook", func() bool {
		described, _ := e.server.Client().DescribeWorkflowExecution(e.T.Context(), protocol.ReleaseWorkflowID(e.Namespace, e.Namespace+"/api"), "")
		for _, attempt = range described.GetPendingActivities() {
			if attempt.GetLastStartedTime() != nil && attempt.GetLastWorkerIdentity() != "" && (not == nil || !tookIt(not, attempt)) {
				return true
			}
		}
		return false
	})
	return attempt
}

func tookIt(w *harness.Worker, attempt *workflowpb.PendingActivityInfo) bool {
	return strings.HasPrefix(attempt.GetLastWorkerIdentity(), fmt.Sprint(w.PID(), "@"))
}

// busyAmong returns the worker that runs the held migration.
func (e *team) busyAmong(a, b *harness.Worker) *harness.Worker {
	e.T.Helper()
	if tookIt(a, e.hookAttempt(nil)) {
		return a
	}
	return b
}

func TestAnotherWorkerTakesOverFromAKilledOne(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	a, b := e.worker(), e.worker()
	deploy := e.startDAG()
	busy := e.busyAmong(a, b)
	busy.Kill()
	e.hookAttempt(busy)
	e.Finish(migration, true)
	e.wantOnce(deploy.Wait())
}

func TestARunOutlivesAllItsWorkers(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	a, b := e.worker(), e.worker()
	deploy := e.startDAG()
	a.Kill()
	b.Kill()
	e.Finish(migration, true)
	deploy.Await("waiting for a worker on the queue helmflow/" + e.Namespace)
	e.worker()
	e.wantOnce(deploy.Wait())
}

func TestAWorkerThatIsToldToStopHandsItsStepOver(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	a, b := e.worker(), e.worker()
	deploy := e.startDAG()
	busy := e.busyAmong(a, b)
	busy.Signal(syscall.SIGTERM)
	busy.Wait().Exits(0).Says(`"msg":"stopping"`).NeverSays(`"level":"ERROR"`)
	if failure := e.hookAttempt(busy).GetLastFailure(); !strings.Contains(failure.GetMessage(), "the worker is stopping") {
		t.Errorf("the step was not handed over, but ended with %v", failure)
	}
	e.Finish(migration, true)
	e.wantOnce(deploy.Wait())
}

// outage kills Temporal in the middle of the DAG, and brings it back after meanwhile.
// The server has no search attributes, which a run must do without.
func outage(t *testing.T, meanwhile func()) {
	e := newTeamOn(t, ownServer(t, testtemporal.Options{}))
	w := e.worker()
	deploy := e.startDAG()
	e.server.Kill()
	deploy.Await("waiting for Temporal")
	ready, _ := w.Get("/readyz")
	if healthy, _ := w.Get("/healthz"); healthy != http.StatusOK || ready != http.StatusServiceUnavailable {
		t.Errorf("without Temporal /healthz is %d and /readyz is %d", healthy, ready)
	}
	e.Finish(migration, true)
	meanwhile()
	e.Check(e.server.Restart())
	e.wantOnce(deploy.Wait())
	e.Eventually("the run is listed", func() bool { return strings.Contains(e.job.Must("runs").Stdout, deploy.RunID()) })
}

func TestARunOutlivesTemporal(t *testing.T) {
	t.Parallel()
	outage(t, func() {})
}
