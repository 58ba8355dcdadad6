package estate_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/testing/testprometheus"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

const rollbackHook = "hook=api-migrate"

// stuckInItsSoak returns a run whose first wave is verified, and whose second has no data. Its undoing will stop in each rollbackHook.
func (s *estate) stuckInItsSoak(prometheus *testprometheus.Server) *harness.Process {
	s.checked(prometheus, "set: [migration.enabled=true, migration.events=pre-rollback, migration.outcome=hold]", "soak: {for: 1s, checks: [errors], unknowns: 999}, onFailure: rollback")
	s.deployTag("production", "v1").Wait().Exits(0)
	deploy := s.deployTag("production", "v2")
	deploy.Await("no data")
	return deploy
}

func (s *estate) wantUndoneOnce(deploy *harness.Process) {
	s.on["asia"].Finish(rollbackHook, true)
	s.on["us"].Finish(rollbackHook, true)
	s.wantClusters(deploy.Wait().Exits(1), "us:rolled-back asia:rolled-back")
	for _, release := range []string{"api", "web"} {
		s.wantHistories(release, "", "1:superseded 2:failed 3:deployed", "1:superseded 2:failed 3:deployed")
	}
	s.on["asia"].WantDid("create", "jobs", 1)
}

// A command is its own worker. Temporal is killed with the command that hosts it, which the run outlives.
func TestALocalRunAndItsTemporalAreKilledInASoakAndInTheUndoing(t *testing.T) {
	t.Parallel()
	s, prometheus := newEstate(t), errorRates(t, "us v1 0", "asia v1 0", "us v2 0")
	hosted := func() *harness.Process {
		s.Env = s.NewMachine()
		host := s.Start("ui")
		host.Await("Web UI")
		return host
	}
	host := hosted()
	deploy := s.stuckInItsSoak(prometheus)
	host.Kill()
	prometheus.Set(`errors{cluster="asia",tag="v2"}`, "NaN")
	deploy.Await("result NaN")
	deploy.Kill()

	prometheus.Set(`errors{cluster="asia",tag="v2"}`, "1")
	host, deploy = hosted(), s.deployTag("production", "v2")
	s.on["asia"].AwaitRunning(rollbackHook)
	host.Kill()
	s.Must("status", deploy.RunID()).Says("undoing wave 2")
	deploy.Kill()
	s.wantUndoneOnce(s.deployTag("production", "v2"))
}

func TestASharedRunOutlivesItsWorkerItsCommandAndTemporalInASoakAndInTheUndoing(t *testing.T) {
	t.Parallel()
	s, prometheus := newEstate(t), errorRates(t, "us v1 0", "asia v1 0", "us v2 0")
	server, err := testtemporal.Start(testtemporal.Options{})
	s.Check(err)
	t.Cleanup(func() { s.Check(server.Stop()) })
	s.shareOn(server, "us", "asia")
	deploy := s.stuckInItsSoak(prometheus)
	run := deploy.RunID()
	killAll := func() {
		deploy.Kill()
		s.workers["asia"].Kill()
		s.Check(server.Restart())
		s.startWorker("asia")
	}
	killAll()
	deploy = s.deployTag("production", "v2")
	require.Equal(t, run, deploy.RunID())
	prometheus.Set(`errors{cluster="asia",tag="v2"}`, "1")
	s.on["asia"].AwaitRunning(rollbackHook)
	killAll()
	s.wantUndoneOnce(s.Start("status", run, "--watch", "-o", "json"))

	histories := s.temporalHistories()
	require.Contains(t, histories, "the check errors has failed")
	require.NotContains(t, histories, "errors{")
	require.NotContains(t, histories, prometheus.URL)
}

// temporalHistories returns all that the shared Temporal has recorded.
func (s *estate) temporalHistories() string {
	c := s.client()
	all, err := outcome.List(s.T.Context(), c, "", 0, nil)
	s.Check(err)
	var histories string
	for _, info := range all {
		for events := c.GetWorkflowHistory(s.T.Context(), info.GetExecution().GetWorkflowId(), info.GetExecution().GetRunId(), false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			event, err := events.Next()
			s.Check(err)
			histories += fmt.Sprint(event)
		}
	}
	return histories
}
