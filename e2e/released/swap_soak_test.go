//go:build soak

package released_test

import (
	"syscall"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const (
	heldMigration = "values: [{migration: {enabled: true, outcome: hold}}]"
	migration     = "hook=app-migrate"
)

// released returns the environment with the released program in place of the one under test.
func released(e *harness.Env) *harness.Env {
	e = e.With()
	e.Binary = testtool.Path(e.T, "helmflow-released")
	return e
}

func ownTemporal(t *testing.T) *testtemporal.Server {
	t.Helper()
	server, err := testtemporal.Start(testtemporal.Options{SearchAttributes: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Stop() }) // The verdict is in.
	return server
}

func ownCluster(t *testing.T) *testcluster.Cluster {
	t.Helper()
	cluster, err := testcluster.Start(t.Context(), testcluster.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cluster.Stop() }) // The verdict is in.
	return cluster
}

// team is a Temporal, a cluster named after the test's namespace, and a CI job.
type team struct {
	*harness.Env
	server *testtemporal.Server
	job    *harness.Env
}

func newTeam(t *testing.T) *team {
	e := &team{Env: harness.New(t), server: ownTemporal(t)}
	e.job = e.Shared(e.server).With("HELMFLOW_CLUSTER="+e.Namespace, "HELMFLOW_WORKER_TIMEOUT="+harness.Timeout.String())
	return e
}

func (e *team) one(fields string) { e.Stack("releases: [{name: app, chart: ./app, " + fields + "}]") }

func TestSoakRunsThatTheReleasedWorkerLeavesOpenFinishUnderThisOne(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"stopped": syscall.SIGTERM, "killed": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			e := newTeam(t)
			old, job := released(e.Env).StartWorker(e.server, e.Namespace), released(e.job)
			start := func(stack, body string, args ...string) *harness.Process {
				e.Write(stack+".yaml", "apiVersion: helmflow/v1\nname: "+stack+"\ndefaults: {chart: ./app}\n"+body+"\n")
				return job.Start(append([]string{"deploy", "-o", "json", "-f", stack + ".yaml"}, args...)...)
			}
			inHook := start("hook", "releases: [{name: app, "+heldMigration+"}, {name: web, needs: [app], test: true, values: [{test: {enabled: true}}]}]")
			inWait := start("wait", "releases: [{name: slow, values: [{outcome: hold}]}]")
			paused := start("pause", "releases: [{name: broken, onInstallFailure: pause, values: [{migration: {enabled: true, outcome: fail}}]}]")
			atApproval := start("approval", "releases: [{name: later}]\nenvironments: {live: {approval: {waves: [1]}, clusters: [{name: "+e.Namespace+"}]}}", "-e", "live")
			e.AwaitRunning(migration)
			inWait.Await("waiting for Deployment")
			paused.Await("paused until")
			atApproval.Await("waits for approval")

			old.Signal(signal)
			old.Wait()
			e.StartWorker(e.server, e.Namespace)

			e.Finish(migration, true)
			e.Finish("app=slow", true)
			job.Must("approve", atApproval.RunID())
			e.job.Must("remediate", e.Namespace+"/broken", "--action", "uninstall")
			inHook.Wait().Exits(0).Phases("app:deployed web:deployed")
			inWait.Wait().Exits(0).Phases("slow:deployed")
			atApproval.Wait().Exits(0).Phases("later:deployed")
			paused.Wait().Exits(0).Phases("broken:uninstalled")
			for _, name := range []string{"app", "web", "slow", "later"} {
				e.WantHistory(name, "1:deployed")
			}
			e.WantDid("create", "jobs", 2)
		})
	}
}

func TestSoakTheReleasedCommandWorksAgainstThisWorker(t *testing.T) {
	e := newTeam(t)
	e.StartWorker(e.server, e.Namespace)
	job, id := released(e.job), e.Namespace+"/app"
	e.one("onUpgradeFailure: rollback, values: [{migration: {enabled: true}}]")
	job.Must("plan").Says("1 to install")
	job.Must("deploy", "-o", "json").Phases("app:deployed")
	job.Must("deploy", "-o", "json").Phases("app:unchanged")
	job.Run("deploy", "--set", "app:migration.outcome=fail").Exits(1).Says("rolled-back", "Job/app-migrate failed")
	job.Must("upgrade", "app", "./app", "--set", "message=two").Says("REVISION: 4")
	job.Must("rollback", id, "-o", "json").Phases("app:deployed")
	e.Kubectl("patch", "configmap", "app", "-p", `{"data":{"message":"edited"}}`)
	job.Run("drift", "--exit-code").Exits(5).Says("/data/message")
	job.Must("status", id).Says("Rollback to 3")

	e.Stack("releases: [{name: app, chart: ./app, " + heldMigration + "}]\nenvironments: {live: {approval: {waves: [1]}, clusters: [{name: " + e.Namespace + "}]}}")
	deploy := job.Start("deploy", "-e", "live", "-o", "json")
	deploy.Await("waits for approval")
	job.Must("approve", deploy.RunID())
	e.AwaitRunning(migration)
	job.With("HELMFLOW_CLUSTER=").Must("cancel", deploy.RunID())
	deploy.Wait().Exits(3).Phases("app:cancelled")
	e.Finish(migration, true)
	job.Must("runs").Says(deploy.RunID())
	e.Stack("releases: [{name: app, chart: ./app}]\nenvironments: {live: {clusters: [{name: " + e.Namespace + "}]}}")
	job.Must("destroy", "--yes", "-e", "live")
	e.WantHistory("app", "")
}
