package deploy_test

import (
	"strings"
	"testing"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
)

// installed returns an environment whose release app has one good revision, with the message "one".
func installed(t *testing.T) *harness.Env {
	t.Helper()
	t.Parallel()
	e := harness.New(t)
	one(e, "values: [{message: one}]")
	e.Must("deploy")
	return e
}

func wantMessage(e *harness.Env, want string) {
	e.T.Helper()
	if got := e.Message("app"); got != want {
		e.T.Errorf("the live message is %q, want %q", got, want)
	}
}

func wantDescription(e *harness.Env, revision int, texts ...string) {
	e.T.Helper()
	for _, record := range e.Records("app") {
		for _, text := range texts {
			if record.Version == revision && !strings.Contains(record.Info.Description, text) {
				e.T.Errorf("revision %d is described as %q, want %q in it", revision, record.Info.Description, text)
			}
		}
	}
}

const failsAfterApply = "migration: {enabled: true, events: 'post-install,post-upgrade', outcome: fail}"

func TestFailedUpgradeIsRolledBackIfThePolicySaysSo(t *testing.T) {
	e := installed(t)
	one(e, "onUpgradeFailure: rollback, values: [{message: two, extra: true, "+failsAfterApply+"}]")
	result := e.Run("deploy", "-o", "json").Exits(1).Phases("app:rolled-back").Says("Job/app-migrate", "rolled back to revision 1")
	if step := result.Release("app").Step; step != "hook post-upgrade Job/app-migrate" {
		t.Errorf("the step that failed is given as %q", step)
	}
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
	wantMessage(e, "one")
	e.Tool("kubectl", "-n", e.Namespace, "get", "configmap", "app-extra").Exits(1).Says("NotFound")

	one(e, "values: [{message: one}]")
	e.Must("deploy", "-o", "json").Phases("app:unchanged")
}

func TestFailedInstallIsUninstalledIfThePolicySaysSo(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	one(e, "onInstallFailure: uninstall, values: [{"+failsAfterApply+"}]")
	e.Run("deploy", "-o", "json").Exits(1).Phases("app:failed").Says("was uninstalled")
	e.WantHistory("app", "")
	if left := e.Kubectl("get", "deployments", "-o", "name") + strings.Join(e.Locks(), " "); left != "" {
		t.Errorf("there is still %s", left)
	}
}

func TestEachRetryIsANewRevisionAndThePolicyFollowsTheLast(t *testing.T) {
	e := installed(t)
	one(e, "retries: 2, onUpgradeFailure: rollback, values: [{message: two, migration: {enabled: true, outcome: fail}}]")
	e.Run("deploy", "-o", "json").Exits(1).Phases("app:rolled-back")
	e.WantHistory("app", "1:superseded 2:failed 3:failed 4:failed 5:deployed")
	e.WantDid("create", "jobs", 3)
}

func TestTemplateErrorMakesNoRevisionAndTriggersNoPolicy(t *testing.T) {
	e := installed(t)
	e.Write("app/templates/broken.yaml", `{{ fail "on purpose" }}`)
	one(e, "retries: 2, onUpgradeFailure: rollback")
	e.Run("deploy", "-o", "json").Exits(1).Phases("app:failed").Says("broken.yaml", "on purpose")
	e.WantHistory("app", "1:deployed")
}

func TestFailedChartTestCountsAsAFailure(t *testing.T) {
	e := installed(t)
	const failing = "test: true, values: [{message: two, test: {enabled: true, outcome: fail}}]"
	one(e, "onUpgradeFailure: rollback, "+failing)
	lines := e.Cluster.LogLines()
	e.Run("deploy", "-o", "json").Exits(1).Phases("app:rolled-back").Says("Pod/app-test", lines[len(lines)-1])
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
	wantMessage(e, "one")

	// A revision that is kept is tested again by the next run, with no new revision.
	one(e, failing)
	e.Run("deploy", "-o", "json").Exits(1).Phases("app:failed")
	e.Run("deploy", "-o", "json").Exits(1).Phases("app:failed")
	e.WantHistory("app", "1:superseded 2:failed 3:superseded 4:deployed")
	e.WantDid("create", "pods", 3)
}

func TestShortHistorySparesTheLastGoodRevisionEvenHelms(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Helm("install", "app", "./app", "--set", "message=one")
	fail := func() {
		for _, message := range []string{"a", "b", "c"} {
			one(e, "maxHistory: 2, values: [{message: "+message+", "+failsAfterApply+"}]")
			e.Run("deploy").Exits(1)
		}
	}
	fail()
	e.WantHistory("app", "1:deployed 4:failed")
	e.Must("rollback", e.Namespace+"/app")
	wantMessage(e, "one")

	fail()
	one(e, "maxHistory: 2, values: [{message: good}]")
	e.Must("deploy")
	e.WantHistory("app", "5:superseded 9:deployed")
	e.Must("rollback", e.Namespace+"/app")
	wantMessage(e, "one")
}

func TestRollbackWorksAfterAPreUpgradeHookFailedInAVersionThatDropsAnObject(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	one(e, "values: [{extra: true}]")
	e.Must("deploy")
	one(e, "onUpgradeFailure: rollback, values: [{migration: {enabled: true, outcome: fail}}]")
	e.Run("deploy", "-o", "json").Exits(1).Phases("app:rolled-back")
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
	e.Kubectl("get", "configmap", "app-extra")
	e.WantDid("delete", "configmaps", 0)
}

func TestPausedReleaseWaitsForAnOperatorWithTheLockFree(t *testing.T) {
	e := installed(t)
	e.Stack(`defaults: {chart: ./app}
releases:
  - {name: app, onUpgradeFailure: pause, values: [{message: two, migration: {enabled: true, outcome: hold}}]}
  - {name: web, needs: [app]}`)
	run := e.Start("deploy", "-o", "json")
	e.Finish("hook=app-migrate", false)
	run.Await(`app: paused`)
	e.Must("runs", "--open").Says("paused")
	e.WantHistory("app", "1:deployed 2:failed")
	if leases := e.Locks(); leases != nil {
		t.Errorf("a paused release holds %s", leases)
	}
	e.Must("remediate", run.RunID())
	e.AwaitRunning("hook=app-migrate")
	e.Finish("hook=app-migrate", true)
	run.Wait().Exits(0).Phases("app:deployed web:deployed")
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
}

func TestAHookThatOutlastsItsRetriesIsRolledBackAndStillWaitedFor(t *testing.T) {
	e := installed(t)
	one(e, "retries: 1, onUpgradeFailure: rollback, timeout: 1s, values: [{message: two, migration: {enabled: true, events: post-upgrade, outcome: hold, generateName: true}}], wait: false")
	result := e.Run("deploy", "-o", "json").Exits(1).Phases("app:rolled-back").Says("timed out waiting for Job/", "after a retry", "has not waited any longer")
	if reason := result.Release("app").Reason; reason != api.ReasonHook {
		t.Errorf("the reason is %q", reason)
	}
	e.WantHistory("app", "1:superseded 2:failed 3:deployed")
	wantMessage(e, "one")

	one(e, "values: [{message: three}]")
	next := e.Start("deploy")
	next.Await("waiting for the earlier hook")
	e.Finish("hook=app-migrate", true)
	next.Wait().Exits(0)
}
