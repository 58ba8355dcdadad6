//go:build soak

package released_test

import (
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// The stories in which somebody acts while no worker is up.

const heldUpgrade = "values: [{message: two, outcome: hold, migration: {enabled: true}}]"

func withHotfixMeanwhile(s *story) {
	s.Stack(defaults + "releases: [{name: app}]")
	s.old.Must("deploy", onEU)
	s.Stack(defaults + "releases: [{name: app, " + heldUpgrade + "}]")
	s.deploy(onEU).Await("waiting for Deployment")

	s.stopOldWorkers()
	s.Helm("rollback", "app", "1")
	s.startTodaysWorkers()
	s.end().Exits(3).Phases("app:superseded")
	require.Len(s.T, s.Records("app"), 3)
	require.Equal(s.T, "hello", s.Message("app"))
	s.WantDid("create", "jobs", 1)
}

func withNewInputMeanwhile(s *story) {
	repo := testrepo.HTTP(s.T, testrepo.Options{})
	repo.PublishDir(filepath.Join(s.Dir, "app"))
	s.Kubectl("create", "secret", "generic", "words", "--from-literal=message=the-first-one")
	s.Stack(defaults + `releases:
  - name: app
    chart: app
    repo: ` + repo.URL + `
    version: 1.x
    valuesFrom: [{secret: words, key: message, targetPath: message}]
    values: [{outcome: hold, migration: {enabled: true}}]`)
	s.deploy(onEU).Await("waiting for Deployment")

	s.stopOldWorkers()
	s.Write("app/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.9.0\n")
	repo.PublishDir(filepath.Join(s.Dir, "app"))
	s.Kubectl("delete", "secret", "words")
	s.startTodaysWorkers()
	s.Finish("app=app", true)
	result := s.end().Exits(0).Phases("app:deployed")
	require.Equal(s.T, "app-1.0.0", result.Release("app").Chart)
	require.Equal(s.T, "the-first-one", s.Message("app"))
	s.WantHistory("app", installed)
	s.WantDid("create", "jobs", 1)
}

func inRollbackAfterCancel(s *story) {
	s.Stack(defaults + "releases: [{name: app, " + heldRollbackHook + "}]")
	s.old.Must("deploy", onEU)
	s.Stack(defaults + "releases: [{name: app, onUpgradeFailure: rollback, values: [{outcome: hold}]}]")
	s.deploy(onEU).Await("waiting for Deployment")
	cancel := s.old.Start("cancel", s.run, "--release", "app", "--by", "ada")
	s.AwaitRunning(migration)
	cancel.Kill()

	s.swapWorkers()
	s.Finish(migration, true)
	s.wantOrders(s.end().Exits(3).Phases("app:cancelled"), "cancel:ada")
	s.WantHistory("app", rolledBack)
}

// stopInUpgradesSoak leaves the first wave in a soak that will pass.
func (s *story) stopInUpgradesSoak() {
	s.Stack(defaults + "releases: [{name: app}]" + production(s.Env, "", "app"))
	s.old.Must("deploy", "-e", "production")
	health := startHealth(s.Env)
	health.set("us", "old", true)
	releases := "releases: [{name: app, set: [message=two]}]"
	s.Stack(defaults + health.declaration() + releases + production(s.Env, "rollout: {"+soak+"},", "app"))
	s.deploy("-e", "production")
	health.awaitSample(s.Env, "eu", "old")
	s.stopOldWorkers()
	health.set("eu", "old", true)
}

func inWavesSoakWithHelmMeanwhile(s *story) {
	s.stopInUpgradesSoak()
	s.Helm("rollback", "app", "1")
	s.startTodaysWorkers()
	require.Equal(s.T, api.PhaseSuperseded, s.end().Exits(3).Status().Phase)
	inUS(s.Env).WantHistory("app", installed)
}

func rolledBackWithNoWorker(s *story) {
	s.stopInUpgradesSoak()
	signal := api.Signal{Action: api.ActionRollback, By: "ada"}
	s.Check(s.swap.temporal.SignalWorkflow(s.T.Context(), s.run, "", api.SignalRemediate, signal))
	s.startTodaysWorkers()
	require.Equal(s.T, api.PhaseRolledBack, s.end().Exits(1).Status().Phase)
	require.Equal(s.T, "hello", s.Message("app"))
	inUS(s.Env).WantHistory("app", installed)
}

func withReinstallMeanwhile(s *story) {
	s.Stack(defaults + "releases: [{name: app, " + heldUpgrade + "}]")
	s.deploy(onEU).Await("waiting for Deployment")

	s.stopOldWorkers()
	s.Helm("uninstall", "app")
	s.Helm("install", "app", filepath.Join(s.Dir, "app"), "--set", "message=fresh")
	s.startTodaysWorkers()
	s.end().Exits(3).Phases("app:superseded")
	s.WantHistory("app", installed)
	require.Equal(s.T, "fresh", s.Message("app"))
}

func withRescueFromDestroyMeanwhile(s *story) {
	s.Stack(defaults + "releases: [{name: app, values: [{migration: {enabled: true, events: pre-delete, outcome: hold}}]}]")
	s.old.Must("deploy", onEU)
	s.command = s.old.Start("destroy", onEU, "--yes")
	s.run = s.command.RunID()
	s.AwaitRunning(migration)

	s.stopOldWorkers()
	s.Helm("rollback", "app", "1")
	s.startTodaysWorkers()
	s.end().Exits(3).Phases("app:superseded")
	require.Len(s.T, s.Records("app"), 2)
	require.Equal(s.T, "hello", s.Message("app"))
}

func inDriftCorrectionWithHotfixMeanwhile(s *story) {
	s.Stack(defaults + "releases: [{name: app, drift: {mode: correct}, values: [{outcome: hold}]}]")
	first := s.old.Start("deploy", onEU)
	s.Finish("app=app", true)
	first.Wait().Exits(0)
	s.Kubectl("delete", "deployment", "app", "--cascade=foreground")
	s.deploy(onEU).Await("waiting for Deployment")

	s.stopOldWorkers()
	s.Helm("upgrade", "app", filepath.Join(s.Dir, "app"), "--set", "message=hotfix")
	s.startTodaysWorkers()
	s.end().Exits(3).Phases("app:superseded")
	require.Equal(s.T, "hotfix", s.Message("app"))
}

func inReleasesSoakWithEditMeanwhile(s *story) {
	health := startHealth(s.Env)
	s.Stack(defaults + health.declaration() + `releases: [{name: app, drift: {mode: correct}, ` + soak + `}]
environments: {production: {clusters: [{name: eu}]}}`)
	s.deploy("-e", "production")
	health.awaitSample(s.Env, "eu", "old")

	s.stopOldWorkers()
	s.edit("edited")
	health.set("eu", "old", true)
	s.startTodaysWorkers()
	s.end().Exits(0).Phases("app:deployed")
	require.Equal(s.T, "edited", s.Message("app"))
}
