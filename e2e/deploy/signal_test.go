package deploy_test

import (
	"os"
	"strings"
	"testing"

	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const heldMigration = "values: [{message: two, migration: {enabled: true, outcome: hold}}]"

// inHook starts an upgrade of app, which web needs, and returns once its migration runs.
func inHook(e *harness.Env, fields string) *harness.Process {
	e.T.Helper()
	e.Stack("defaults: {chart: ./app}\nreleases:\n  - {name: app, " + fields + "}\n  - {name: web, needs: [app]}")
	run := e.Start("deploy", "-o", "json")
	e.AwaitRunning("hook=app-migrate")
	return run
}

// inWait starts an upgrade of app, which web needs, that never becomes ready.
func inWait(e *harness.Env, fields string) *harness.Process {
	e.T.Helper()
	e.Stack("defaults: {chart: ./app, timeout: 1h}\nreleases:\n  - {name: app, values: [{message: two, image: " + missingImage + "}], " + fields + "}\n  - {name: web, needs: [app]}")
	run := e.Start("deploy", "-o", "json")
	run.Await("ImagePullBackOff")
	return run
}

func TestNothingIsWrittenAfterACancellationEvenWhenTheHookThenCompletes(t *testing.T) {
	e := installed(t)
	run := inHook(e, heldMigration)
	e.Must("cancel", run.RunID(), "--by", "ada", "--reason", "wrong build").Says("ended cancelled")
	acknowledged := len(e.Writes())
	e.Finish("hook=app-migrate", true)
	e.Kubectl("wait", "--for=condition=Complete", "job/app-migrate", "--timeout=2m")
	run.Wait().Exits(3).Phases("app:cancelled web:cancelled")
	if late := e.Writes()[acknowledged:]; len(late) > 0 {
		t.Errorf("after the cancellation it wrote %+v", late)
	}
	e.WantHistory("app", "1:deployed 2:failed")
	e.WantDid("delete", "jobs", 0)
	wantDescription(e, 2, "cancelled by ada: wrong build")
	wantMessage(e, "one")
	e.Must("cancel", e.Namespace+"/app").Says("nothing to cancel")
}

func TestInterruptCancelsAndFollowsTheFailurePolicy(t *testing.T) {
	e := installed(t)
	run := inWait(e, "onUpgradeFailure: rollback")
	run.Signal(os.Interrupt)
	run.Wait().Exits(3).Phases("app:cancelled web:cancelled").Says("rolled back to revision 1")
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
}

func TestCancellingOneReleaseBlocksOnlyItsDependents(t *testing.T) {
	e := installed(t)
	run := inWait(e, "")
	e.Must("cancel", e.Namespace+"/app")
	run.Wait().Exits(3).Phases("app:cancelled web:blocked")
}

func TestRemediationActsAtOnceOnTheNamedRelease(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		action, phases, history string
		code                    int
	}{
		{"rollback", "app:rolled-back web:blocked", "1:superseded 2:failed 3:deployed", 1},
		{"uninstall", "app:uninstalled web:blocked", "", 3},
		{"skip", "app:skipped web:deployed", "1:deployed 2:failed", 0},
	} {
		t.Run(c.action, func(t *testing.T) {
			e := installed(t)
			run := inWait(e, "")
			e.Must("remediate", e.Namespace+"/app", "--action", c.action, "--by", "ada", "--reason", "no such image")
			run.Wait().Exits(c.code).Phases(c.phases).Says("by ada: no such image")
			e.WantHistory("app", c.history)
			wantDescription(e, 2, "by ada: no such image")
			wantDescription(e, 3, "Rollback to 1", "by ada: no such image")
		})
	}
}

func TestRetryReplacesARunningHookWhileUnblockAndExtendLeaveItAlone(t *testing.T) {
	e := installed(t)
	run := inHook(e, heldMigration)
	id := run.RunID()
	e.Run("remediate", id, "--action", "retry").Exits(2).Says("needs a release")
	e.Run("remediate", id, "--action", "retry", "--release", "ap").Exits(2).Says(`no release "ap"`)
	e.Must("remediate", id)
	e.Must("remediate", id, "--release", "app", "--action", "extend")
	e.WantDid("delete", "jobs", 0)

	e.Must("remediate", id, "--release", "app", "--action", "retry", "--by", "eve")
	e.Eventually("the migration is created again", func() bool { return e.Did("create", "jobs") == 2 })
	e.AwaitRunning("hook=app-migrate")
	e.Finish("hook=app-migrate", true)
	run.Wait().Exits(0).Phases("app:deployed web:deployed")
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
	e.WantDid("create", "jobs", 2)
	if history := e.Must("history", "-o", "json").Stdout; strings.Count(history, `"by": "eve"`) != 1 {
		t.Errorf("want one revision by eve in %s", history)
	}
}

// killedHelm leaves revision 2 pending-upgrade, with its migration running.
func killedHelm(e *harness.Env) {
	e.T.Helper()
	helm := e.With("KUBECONFIG="+e.Cluster.Kubeconfig).Spawn(nil, testtool.Path(e.T, "helm3"),
		"upgrade", "app", "./app", "--set", "message=two,migration.enabled=true,migration.outcome=hold")
	e.AwaitRunning("hook=app-migrate")
	helm.Kill()
	e.WantHistory("app", "1:deployed 2:pending-upgrade")
}

func TestUnblockTakesOverAnotherToolsYoungRevisionButNotItsMigration(t *testing.T) {
	e := installed(t)
	killedHelm(e)
	one(e, "staleAfter: 1h, values: [{message: three}]")
	run := e.Start("deploy", "-o", "json")
	run.Await(`app: waiting: .*another tool has revision 2 pending-upgrade`)
	e.Must("remediate", e.Namespace+"/app", "--by", "ada")
	run.Await(`waiting for the earlier hook Job/app-migrate`)
	e.WantHistory("app", "1:deployed 2:failed")
	e.Finish("hook=app-migrate", true)
	run.Wait().Exits(0)
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
	wantDescription(e, 2, "another tool left it pending-upgrade", "asked by ada")
}

func TestRemediateRepairsAStuckReleaseWithNoRunAndNoStackFile(t *testing.T) {
	e := installed(t)
	killedHelm(e)
	app := e.Namespace + "/app"
	e.Run("remediate", app, "--action", "skip").Exits(2).Says("nothing to skip")
	e.Must("remediate", app, "--reason", "killed job").Says("closed revision 2 as failed")
	e.WantHistory("app", "1:deployed 2:failed")
	wantDescription(e, 2, "by tester: killed job")

	// A new revision waits for the migration, and at its timeout says how to replace it.
	one(e, "timeout: 2s, values: [{message: three}]")
	e.Run("deploy").Exits(1).Says("still running", "helmflow remediate "+app+" --kube-context test --action stop-hooks")
	e.WantHistory("app", "1:deployed 2:failed")
	e.WantDid("delete", "jobs", 0)

	e.Check(os.Remove(e.Dir + "/helmflow.yaml"))
	retry := e.Start("remediate", app, "--action", "retry")
	e.Eventually("the migration is created again", func() bool { return e.Did("create", "jobs") == 2 })
	e.AwaitRunning("hook=app-migrate")
	e.Finish("hook=app-migrate", true)
	retry.Wait().Exits(0)
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
	wantMessage(e, "two")

	e.Must("remediate", app, "--action", "rollback")
	wantMessage(e, "one")
	if status := e.Must("status", app).Stdout; !strings.Contains(status, "Rollback to 1 (asked by tester)") {
		t.Errorf("status says:\n%s", status)
	}
	e.Must("remediate", app, "--action", "uninstall")
	e.WantHistory("app", "")
}

func TestTerminatingARunSkipsAllCleanUpAndACopyOfItHidesNothing(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	temporal := e.LocalTemporal()
	run := inHook(e, "onInstallFailure: uninstall, "+heldMigration)
	id := run.RunID()
	e.Check(temporal.TerminateWorkflow(t.Context(), id, "", "by hand"))
	run.Wait().Exits(4)
	in, err := outcome.Input[protocol.StackInput](t.Context(), temporal, id, "")
	e.Check(err)
	_, err = temporal.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: id, TaskQueue: "nobody"}, protocol.StackWorkflow, in)
	e.Check(err)
	e.Must("status", id).Says("terminated: by hand")
	e.Check(temporal.TerminateWorkflow(t.Context(), id, "", "it has served"))

	e.WantHistory("app", "1:pending-install")
	again := e.Start("deploy")
	again.Await("waiting for Job")
	e.Finish("hook=app-migrate", true)
	again.Wait().Exits(0)
	e.WantHistory("app", "1:deployed")
	e.WantDid("create", "jobs", 1)
}

func TestTheSenderOfAnOrderGetsTheReleasesOwnAnswer(t *testing.T) {
	e := installed(t)
	run := inHook(e, heldMigration)
	id := run.RunID()
	e.Must("remediate", id, "--release", "app").Says(`app has nothing to unblock: it is at the step "hook pre-upgrade Job/app-migrate"`)
	e.Run("remediate", id, "--release", "web", "--action", "extend").Exits(2).Says("web has not started")
	temporal := e.LocalTemporal()
	for _, payload := range []any{"app", api.Signal{Cluster: "elsewhere"}, api.Signal{Release: strings.Repeat("a", 600_000)}} {
		e.Check(temporal.SignalWorkflow(t.Context(), id, "", api.SignalCancel, payload))
	}
	run.Await("ignored a signal at .* larger than the limit")
	e.Finish("hook=app-migrate", true)
	run.Wait().Exits(0).Phases("app:deployed web:deployed")
}
