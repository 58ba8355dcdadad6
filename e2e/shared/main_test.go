// Package shared tests shared mode: a Temporal server, workers and CI jobs as
// separate processes, which have no folder in common.
package shared

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

// temporal serves every test that does it no harm.
var temporal *testtemporal.Server

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if err := harness.Build(); err != nil {
		return err
	}
	if temporal, err = testtemporal.Start(testtemporal.Options{SearchAttributes: true}); err != nil {
		return err
	}
	if harness.Cluster, err = testcluster.Start(context.Background(), testcluster.Options{}); err != nil {
		return errors.Join(err, temporal.Stop())
	}
	m.Run()
	return errors.Join(harness.Cluster.Stop(), temporal.Stop())
}

// team is a cluster, named after the test's namespace, and a CI job that deploys to it.
type team struct {
	*harness.Env
	server *testtemporal.Server
	job    *harness.Env
}

func newTeam(t *testing.T) *team { return newTeamOn(t, temporal) }

func newTeamOn(t *testing.T, server *testtemporal.Server) *team {
	t.Helper()
	e := harness.New(t)
	return &team{Env: e, server: server, job: e.Shared(server).With("HELMFLOW_CLUSTER="+e.Namespace, "HELMFLOW_WORKER_TIMEOUT="+harness.Timeout.String())}
}

func (e *team) worker(args ...string) *harness.Worker {
	e.T.Helper()
	return e.StartWorker(e.server, e.Namespace, args...)
}

// starting keeps two servers from picking the same free port.
var starting sync.Mutex

func ownServer(t *testing.T, options testtemporal.Options) *testtemporal.Server {
	t.Helper()
	starting.Lock()
	defer starting.Unlock()
	server, err := testtemporal.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err)
		}
	})
	return server
}

// dag writes a stack of three releases in a row. The migration of the second runs until finishDAG.
func (e *team) dag() {
	e.Stack(`releases:
  - {name: db, chart: ./app, values: [{migration: {enabled: true}}]}
  - {name: api, chart: ./app, needs: [db], values: [{migration: {enabled: true, outcome: hold}}]}
  - {name: web, chart: ./app, needs: [api], values: [{migration: {enabled: true}}]}`)
}

const migration = "hook=api-migrate"

// startDAG returns a job whose run is in the middle of the DAG.
func (e *team) startDAG() *harness.Process {
	e.T.Helper()
	e.dag()
	deploy := e.job.Start("deploy", "-o", "json")
	deploy.RunID()
	e.AwaitRunning(migration)
	return deploy
}

// wantOnce checks that the DAG has ended in one revision and one hook run for each release.
func (e *team) wantOnce(result harness.Result) {
	e.T.Helper()
	result.Exits(0).Phases("db:deployed api:deployed web:deployed")
	for _, name := range []string{"db", "api", "web"} {
		e.WantHistory(name, "1:deployed")
	}
	e.WantDid("create", "jobs", 3)
	e.WantDid("delete", "jobs", 0)
}
