package estate_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/report"
)

const migrationHangs = "web:migration.enabled=true,migration.outcome=hold"

func TestAnOrderForOneClusterTouchesNoOther(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	web := s.Namespace + "/web"
	s.Stack("releases: [{name: web, chart: ./app}]\nenvironments: {production: {clusters: [{name: eu}, {name: us}]}, staging: {clusters: [{name: asia, kubeContext: eu}]}}")
	s.Must("deploy", "-e", "production")
	run := s.Must("deploy", "-e", "production", "--set", "web:message=two", "-o", "json").Status().ID
	s.Must("rollback", "--run", run, "--cluster", "us")
	s.Run("rollback", "--run", run, "--cluster", "asia").Exits(2).Says("has no cluster")
	s.wantHistories("web", "1:superseded 2:deployed", "1:superseded 2:superseded 3:deployed", "")
	s.Run("rollback", web, "--cluster", "asia").Exits(2).Says("may be any of the contexts asia, eu")
	s.Run("freeze", web, "us:"+web).Exits(2).Says("name it for all")

	one := s.Start("deploy", "-e", "production", "--cluster", "eu", "--set", migrationHangs)
	s.AwaitRunning("hook=web-migrate")
	s.Run("remediate", one.RunID(), "--release", "us:"+web, "--action", "uninstall").Exits(2).Says("has no cluster")
	s.Run("cancel", one.RunID(), "--cluster", "us").Exits(2).Says("has no cluster")
	s.Must("cancel", one.RunID(), "--cluster", "eu")
	s.on["eu"].WantHistory("web", "1:superseded 2:deployed 3:failed")

	listed := func() report.Listed {
		rows := s.Must("list", "-e", "production", "--cluster", "eu", "-o", "json")
		return decode[struct{ Releases []report.Listed }](t, rows).Releases[0]
	}
	running := listed().Images
	require.NotEmpty(t, running)
	s.Finish("hook=web-migrate", true)
	s.Run("upgrade", "web", "./app", "--cluster", "eu", "--set", "image=does-not-exist", "--wait", "--timeout", "1s").Exits(1)
	row := listed()
	require.Equal(t, [][]string{running, {"does-not-exist"}}, [][]string{row.Images, row.FailedImages})
}

func TestStopHooksSparesALiveMigrationAndFreesARollbackThatWaits(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	web := s.Namespace + "/web"
	s.Stack("releases: [{name: web, chart: ./app}]")
	s.Must("deploy")
	deploy := s.Start("deploy", "--set", migrationHangs)
	s.AwaitRunning("hook=web-migrate")
	s.Run("remediate", web, "--action", "stop-hooks").Exits(2).Says("waits for no earlier hook")
	other := s.NewMachine().Start("remediate", web, "--action", "stop-hooks")
	other.Await("which holds the lock")
	other.Kill()
	s.NewMachine().Must("status", web).Says("held by run "+deploy.RunID(), "last alive at")
	s.WantDid("delete", "jobs", 0)

	s.Must("remediate", web, "--action", "rollback")
	deploy.Await("stop-hooks would delete it")
	s.Must("remediate", web, "--action", "stop-hooks")
	deploy.Wait().Exits(1).Says("rolled back to revision 1", "deleted the hook Job/web-migrate")
	s.WantHistory("web", "1:superseded 2:failed 3:deployed")
}

func TestAnAlertsAdviceWorksOnAnotherMachineAndFindsTheRunByTheRecordsNamespace(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	to := s.notified()
	s.on["us"].CreateNamespace(s.Namespace + "-records")
	s.Stack(`notify: [{events: [paused], slack: {urlEnv: SLACK}}]
defaults: {chart: ./app, storageNamespace: ` + s.Namespace + `-records}
releases: [{name: db}, {name: web, needs: [db], onInstallFailure: pause}]
environments: {production: {clusters: [{name: prod-us, kubeContext: us}]}}`)
	web := s.Namespace + "/web"
	deploy := s.Start("deploy", "-e", "production", "--set", "web:migration.enabled=true,migration.outcome=fail")
	deploy.Await("web: paused")
	s.Eventually("Slack is told", func() bool { return len(to.Got("slack")) > 0 })
	alert, onCall := to.Got("slack")[0].Text, *s
	onCall.Env = s.NewMachine().With("HELMFLOW_CLUSTER=eu")
	onCall.paste(alert, "Next:").Exits(0).Says("Job/web-migrate failed")
	ended := s.Run("remediate", deploy.RunID(), "--release", "db", "--action", "retry").Exits(2)
	ended.Says("helmflow remediate " + s.Namespace + "-records/db --kube-context us --action retry")
	s.Run("cancel", "us:"+web).Exits(2).Says("the context us is the cluster prod-us")
	s.paste(deploy.Await(`(to try again: helmflow .*--action) retry`)+" skip", "to try again:").Exits(0)
	deploy.Wait().Exits(0)

	// The name that tables print has the namespace of the objects.
	printed := "prod-us:" + web
	s.Must("deploy", "-e", "production").Says(web)
	s.Must("deploy", "-e", "production", "--set", "web:message=two")
	s.Must("status", printed).Says("superseded")
	s.Must("logs", printed, "--revision", "1").Says("Job/web-migrate")
	s.Must("freeze", printed, "--reason", "a sale")
	s.Run("deploy", "-e", "production").Exits(3)
	s.Must("rollback", printed)
	require.Equal(t, "hello", s.on["us"].Message("web"))
	s.Must("history", printed).Says("rollback 3 → 4")

	// With no checkout, us: could be what another stack file has printed for another context.
	onCall.Dir = t.TempDir()
	refused := onCall.Run("rollback", "us:"+web).Exits(2).Says("the context us is the cluster prod-us")
	onCall.paste(refused.Stderr, "as in:").Exits(0).Says("Rollback to 2")
	onCall.Must("list", "-n", s.Namespace, "--cluster", "us").Says(web)
}

func TestAClusterWithNoWorkerCanBeSkippedAndABareActionIsRefusedForAll(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.share("eu", "us", "asia")
	s.Stack("releases: [{name: web, chart: ./app}]\nenvironments: {production: {approval: {waves: [1]}, clusters: [{name: eu}, {name: asia, wave: 2}, {name: us, wave: 3}]}}")
	deploy := s.Start("deploy", "-e", "production", "-o", "json")
	deploy.Await("Wave 1 will do this")
	send := func(signal string) {
		require.NoError(t, s.client().SignalWorkflow(t.Context(), deploy.RunID(), "", signal, nil))
	}
	send("skip")
	deploy.Await("skip needs a release")
	s.workers["asia"].Kill()
	send("approve-wave-1")
	s.Eventually("asia's turn has come", func() bool {
		return s.Must("status", deploy.RunID(), "-o", "json").Status().Clusters[1].Message == "waiting for a worker"
	})
	send("skip-cluster-asia")
	s.wantClusters(deploy.Wait().Exits(0), "eu:deployed asia:skipped us:deployed")
}
