package estate_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

const holdsItsRollback = "migration.enabled=true, migration.events=pre-rollback, migration.outcome=hold"

func TestAnUndoingTakesBackWhatAKilledJobHasBegunWhateverHelmHasWiped(t *testing.T) {
	s := newShop(t)
	stack := func(message string) {
		s.asks(undoes+", "+twoWaves, "name: api, set: [test.enabled=true, message="+message+"]", "name: web, set: [message="+message+"]")
	}
	stack("good")
	s.deploy().Exits(0)
	stack("bad")
	s.deployUpTo("us").Kill()
	s.on["eu"].Helm("test", "api")
	s.answer("us", broken)
	s.wantClusters(s.deploy().Exits(1), "eu:rolled-back us:rolled-back")
	s.wantMessages("api", "good", "good")
	s.wantMessages("web", "good", "good")
}

func TestAnUndoingLeavesWhatAnEarlierRunHasCommittedWithoutItsSoak(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: app", "name: web")
	s.deploy().Exits(0)
	s.asks(undoes+", "+oneWave, "name: app, set: [claim=true]", "name: web")
	skipped := s.deployUpTo("eu")
	s.Must("remediate", skipped.RunID(), "--action", "skip")
	skipped.Wait().Exits(0)
	claim := s.claimOn("eu", "app")

	s.asks(undoes+", "+oneWave, "name: app, set: [claim=true]", "name: web, set: [message=bad]")
	s.answer("eu", broken)
	s.deploy().Exits(1).Phases("app:unchanged web:rolled-back")
	s.WantHistory("app", upgraded)
	require.Equal(t, claim, s.claimOn("eu", "app"))
}

func TestARetryFinishesTheRollbackOfARejectedRelease(t *testing.T) {
	s := newShop(t)
	const api = "name: api, onUpgradeFailure: rollback, " + soaked + ", set: [" + holdsItsRollback
	s.asks(oneWave, api+"]")
	s.deploy().Exits(0)
	s.asks(oneWave, api+", message=bad]")
	s.answer("eu", broken)
	deploy := s.startDeploy()
	s.AwaitRunning(rollbackHook)
	deploy.Kill()
	s.Finish(rollbackHook, true)
	s.deploy().Exits(1).Says("was rejected")
	s.WantHistory("api", takenBack)
	s.wantMessages("api", "hello")
	s.WantDid("create", "jobs", 1)
}

func TestEarlierWavesAreUndoneWhileTheFailedOneIsDown(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+twoWaves, "name: api, set: ["+holdsItsRollback+"]")
	s.deploy().Exits(0)
	s.asks(undoes+", "+twoWaves, "name: api, set: ["+holdsItsRollback+", message=bad]")
	s.answer("us", broken)
	deploy := s.startDeploy()
	s.on["us"].AwaitRunning(rollbackHook)
	s.fail("us", faultproxy.ConnectionReset())
	s.on["eu"].Finish(rollbackHook, true)
	s.Eventually("eu is undone", func() bool { return s.History("api") == takenBack })
	s.fail("us", faultproxy.Pass())
	s.on["us"].Finish(rollbackHook, true)
	s.wantClusters(deploy.Wait().Exits(1), "eu:rolled-back us:rolled-back")
}

func TestARunIsRolledBackThoughAWavesHistoryHasExpired(t *testing.T) {
	t.Parallel()
	e := newEstate(t)
	e.share("eu", "us")
	s := shopOf(e)
	s.asks(twoWaves, "name: api")
	s.deploy().Exits(0)
	s.asks(twoWaves, "name: api, set: [message=bad]")
	run, c := s.deploy().Exits(0).Status().ID, s.client()
	wave := &commonpb.WorkflowExecution{WorkflowId: run + "@eu"}
	_, err := c.WorkflowService().DeleteWorkflowExecution(t.Context(),
		&workflowservice.DeleteWorkflowExecutionRequest{Namespace: s.Namespace, WorkflowExecution: wave})
	s.Check(err)
	s.Eventually("the history is gone", func() bool {
		_, err := c.DescribeWorkflowExecution(t.Context(), wave.WorkflowId, "")
		return err != nil
	})
	s.With("HELMFLOW_ENVIRONMENT=").Must("rollback", "--run", run)
	s.wantMessages("api", "hello", "hello")
}

func TestAnUndoingNamesTheMigrationsThatStayAndNoRollbackBringsItsVersionBack(t *testing.T) {
	s := newShop(t)
	const rollsBack = "rollout: {onFailure: rollback}, clusters: [{name: eu}, {name: us, wave: 2, releases: {api: {values: [{migration: {outcome: fail}}]}}}]"
	for _, message := range []string{"old", "good"} {
		s.asks(rollsBack, "name: api, set: [message="+message+"]")
		s.deploy().Exits(0)
	}
	s.asks(rollsBack, "name: api, set: [message=bad, migration.enabled=true]")
	undone := s.deploy().Exits(1)
	require.Equal(t, api.PhaseRolledBack, undone.Status().Phase)
	require.Contains(t, s.Run("status", undone.Status().ID).Stdout+undone.Stderr, "Job/api-migrate")
	s.wantMessages("api", "good", "good")
	s.Run("rollback", s.Namespace+"/api", "--cluster", "eu")
	require.NotEqual(t, "bad", s.Message("api"))
}

func TestAnUndoingBringsBackAKeptObjectThatHasLostItsAnnotations(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/kept.yaml", `{{ if .Values.kept }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}, data: {message: precious}}
{{ end }}`)
	s.asks(undoes+", "+oneWave, "name: api, set: [kept=true]")
	s.deploy().Exits(0)
	s.Kubectl("annotate", "configmap", "kept", "helm.sh/resource-policy-", "meta.helm.sh/release-name-", "meta.helm.sh/release-namespace-")
	s.asks(undoes+", "+oneWave, "name: api")
	s.answer("eu", broken)
	s.wantClusters(s.deploy().Exits(1), "eu:rolled-back")
	s.WantHistory("api", takenBack)
	s.wantMessages("kept", "precious")
	s.WantDid("delete", "configmaps", 0)
}

func TestAGatewayThatRefusesTheLoginUndoesAndRejectsNothing(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+twoWaves, "name: api")
	s.deploy().Exits(0)
	s.asks(undoes+", "+twoWaves, "name: api, set: [message=good]")
	s.fail("us", faultproxy.Gateway(401, "application/json", `{"message": "Unauthorized"}`))
	s.wantClusters(s.deploy().Exits(1), "eu:deployed us:failed")
	s.WantHistory("api", upgraded)

	s.fail("us", faultproxy.Pass())
	s.answer("us", 401)
	deploy := s.startDeploy()
	s.Eventually("the check has refused twice", func() bool { return s.samples("us") > 1 || deploy.Ended() })
	s.answer("us", healthy)
	deploy.Wait().Exits(0)
	s.wantHistories("api", upgraded, upgraded, "")
}

func TestARollbackNeverLandsOnARevisionThatWasReplacedWhileItWasOpen(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: api")
	s.deploy().Exits(0)
	s.deployUpTo("eu", "--set", "api:message=unproven").Kill()
	s.answer("eu", healthy)
	s.deploy("--set", "api:message=next").Exits(0)
	s.With("HELMFLOW_ENVIRONMENT=").Must("rollback", s.Namespace+"/api", "--cluster", "eu")
	s.wantMessages("api", "hello")
}

func TestATakeoverIsFinalOnlyOnceItIsCommitted(t *testing.T) {
	s := newShop(t)
	s.Helm("install", "db", "./app", "--set", "claim=true")
	claim := s.claimOn("eu", "db")
	takes := func(values string) {
		s.asks(undoes+", "+oneWave, "name: db, takeOwnership: true, set: [claim=true"+values+"]")
	}
	prunes := func() {
		s.asks(undoes+", "+oneWave, "name: api")
		s.answer("eu", healthy)
		s.deploy("--prune").Exits(0)
	}
	for _, values := range []string{"", ", message=bad"} {
		takes(values)
		s.answer("eu", broken)
		s.deploy().Exits(1)
		prunes()
	}
	takes(", message=killed")
	s.deployUpTo("eu").Kill()
	prunes()
	require.Equal(t, claim, s.claimOn("eu", "db"))

	s.Helm("upgrade", "db", "./app", "--reset-values", "--set", "claim=true")
	takes("")
	s.deploy().Exits(0).Phases("db:unchanged")
	prunes()
	require.Empty(t, s.claimOn("eu", "db"), "a takeover that has passed makes it the stack's")
}

func TestAReleaseThatARolloutTakesOverIsSafeFromItsFormerStackInEveryWave(t *testing.T) {
	s := newShop(t)
	former := func(release string) {
		s.Write("former.yaml", "apiVersion: helmflow/v1\nname: former-"+s.Namespace+"\ndefaults: {chart: ./app}\n"+
			"releases: [{"+release+"}]\nenvironments: {production: {"+twoWaves+"}}")
	}
	former("name: db, set: [claim=true]")
	s.deploy("-f", "former.yaml").Exits(0)
	claim := s.claimOn("us", "db")
	s.asks(undoes+", "+twoWaves, "name: db, takeOwnership: true, set: [claim=true]", "name: api")
	taking := s.deployUpTo("eu")
	s.Eventually("us knows of the takeover", func() bool { return s.on["us"].Ledger("db").Taker != "" })
	former("name: web")
	s.deploy("-f", "former.yaml", "--prune").Exits(0)
	require.Equal(t, claim, s.claimOn("us", "db"))

	s.answer("us", silent)
	s.answer("eu", healthy)
	s.Eventually("us soaks", func() bool { return s.samples("us") > 0 })
	twin := s.startDeploy()
	s.Eventually("a second job has taken it too", func() bool {
		return s.on["us"].Ledger("db").Taker == twin.RunID() && len(s.on["us"].Locks()) == 0
	})
	twin.Kill()
	s.answer("us", healthy)
	taking.Wait().Exits(0)
	former("name: db, set: [claim=true]")
	s.deploy("-f", "former.yaml", "--cluster", "us").Exits(1).Says("belongs to the stack " + s.Namespace)
}

func TestAnUninstallThatHasFailedHalfwayIsTakenBackToItsOwnRevision(t *testing.T) {
	s := newShop(t)
	const hook = ", migration.enabled=true, migration.events=post-delete, migration.outcome=fail]"
	for _, message := range []string{"first", "second"} {
		s.asks(undoes+", "+oneWave, "name: db, set: [message="+message+hook)
		s.deploy().Exits(0)
	}
	s.asks(undoes+", "+oneWave, "name: db, state: absent")
	s.wantClusters(s.deploy().Exits(1), "eu:rolled-back")
	s.wantMessages("db", "second")
}

func TestTakingARunBackLandsOnNoVersionThatAnEarlierOneHasLeftOpen(t *testing.T) {
	s := newShop(t)
	stack := func(message string) {
		s.asks("rollout: {"+soaked+"}, "+twoWaves, "name: api, set: [message="+message+"]")
	}
	stack("good")
	s.deploy().Exits(0)
	stack("bad")
	s.deployUpTo("us").Kill()
	stack("worse")
	s.answer("us", broken)
	s.Must("rollback", "--run", s.deploy().Exits(1).Status().ID)
	s.wantMessages("api", "good", "good")
}
