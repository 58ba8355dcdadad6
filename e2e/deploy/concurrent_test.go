package deploy_test

import (
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// onBothMachines runs a test with its second command on the first one's Temporal, and on one of its own.
func onBothMachines(t *testing.T, test func(first, second *harness.Env)) {
	t.Parallel()
	t.Run("one state directory", func(t *testing.T) { e := installed(t); test(e, e) })
	t.Run("two machines", func(t *testing.T) { e := installed(t); test(e, e.NewMachine()) })
}

func TestRunThatFixesAnImageDoesNotWaitForTheBrokenOnesTimeout(t *testing.T) {
	onBothMachines(t, func(first, second *harness.Env) {
		broken := inWait(first, "onUpgradeFailure: rollback")
		second.Must("upgrade", "--install", "other", "./app", "--wait").NeverSays("another operation")
		one(second, "values: [{message: fixed}]")
		second.Must("deploy", "-o", "json").Phases("app:deployed").NeverSays("another operation")
		broken.Wait().Exits(3).Phases("app:superseded web:blocked").NeverSays("another operation")
		first.WantHistory("app", "1:superseded 2:failed 3:deployed")
		wantMessage(first, "fixed")
	})
}

func TestRunsWithDifferentValuesTakeTurnsAndTheWaitingOneNamesTheHolder(t *testing.T) {
	onBothMachines(t, func(first, second *harness.Env) {
		one(first, "wait: false, "+heldMigration)
		older := first.Start("deploy", "-o", "json")
		first.AwaitRunning("hook=app-migrate")
		one(second, "values: [{message: three}]")
		newer := second.Start("deploy", "-o", "json")
		newer.Await(`app: waiting: .*waiting for run ` + older.RunID())
		first.WantHistory("app", "1:deployed 2:pending-upgrade")

		first.Finish("hook=app-migrate", true)
		older.Wait().Exits(0).Phases("app:deployed")
		newer.Wait().Exits(0).Phases("app:deployed")
		first.WantHistory("app", "1:superseded 2:superseded 3:deployed")
		first.WantDid("create", "jobs", 1)
		wantMessage(first, "three")
	})
}

func TestUnblockTakesTheLockFromALiveHolder(t *testing.T) {
	onBothMachines(t, func(first, second *harness.Env) {
		older := inHook(first, heldMigration)
		one(second, "values: [{message: three}]")
		newer := second.Start("deploy", "-o", "json")
		newer.Await(`waiting for run ` + older.RunID())
		second.Must("remediate", newer.RunID())
		older.Wait().Exits(3).Phases("app:superseded web:blocked")
		first.Finish("hook=app-migrate", true)
		newer.Wait().Exits(0)
		first.WantHistory("app", "1:superseded 2:failed 3:deployed")
	})
}

func TestNewerRunTakesTheReleasesThatTheOlderHasNotStarted(t *testing.T) {
	e := installed(t)
	older := inHook(e, heldMigration)
	e.Must("deploy", "-l", "name=web", "--set", "web:message=newer")
	e.Finish("hook=app-migrate", true)
	older.Wait().Exits(3).Phases("app:deployed web:superseded")
	e.WantHistory("web", "1:deployed")
	if got := e.Message("web"); got != "newer" {
		t.Errorf("web says %q", got)
	}
}

func TestSameInputAttachesAndCarriesOnIfTheFirstCommandDies(t *testing.T) {
	e := installed(t)
	first := inHook(e, heldMigration)
	second := e.Start("deploy", "-o", "json")
	second.Await("Attached to the open run " + first.RunID())
	first.Kill()
	second.Await(`(?m)^Run `)
	e.Finish("hook=app-migrate", true)
	second.Wait().Exits(0).Phases("app:deployed web:deployed")
	e.WantHistory("app", "1:superseded 2:deployed")
	e.WantDid("create", "jobs", 1)
	e.Must("runs").Says("interrupted", "deployed").NeverSays("progressing")
}

func TestAnOlderRunThatStillWaitsForItsChartNeverUndoesAnUnchangedOne(t *testing.T) {
	e, repo := installed(t), testrepo.HTTP(t, testrepo.Options{})
	repo.Publish(testrepo.Files("bad", "1.0.0"))
	repo.Down()
	older := e.Start("upgrade", "app", "bad", "--repo", repo.URL)
	older.Await("retrying")
	e.Must("deploy", "-o", "json").Phases("app:unchanged")
	repo.Up()
	older.Wait().Exits(3).Says("superseded")
	e.WantHistory("app", "1:deployed")
}

func TestACommandDoesNotAttachToARunWhoseWorkHasBeenUndone(t *testing.T) {
	t.Parallel()
	for name, undo := range map[string]func(*harness.Env){
		"by a newer run": func(e *harness.Env) { e.Must("deploy", "-l", "name=app", "--set", "app:message=other") },
		"by Helm":        func(e *harness.Env) { e.Helm("rollback", "app", "1") },
	} {
		t.Run(name, func(t *testing.T) {
			e := installed(t)
			e.Stack("defaults: {chart: ./app}\nreleases:\n  - {name: app, values: [{message: two}]}\n  - {name: web, needs: [app], " + heldMigration + "}")
			first := e.Start("deploy")
			e.AwaitRunning("hook=web-migrate")
			undo(e)
			again := e.Start("deploy", "-o", "json")
			again.Await("waiting for run " + first.RunID())
			e.Finish("hook=web-migrate", true)
			again.Wait().Exits(0).Phases("app:deployed web:unchanged")
			first.Wait().Exits(0)
			wantMessage(e, "two")
			e.WantDid("create", "jobs", 1)
		})
	}
}
