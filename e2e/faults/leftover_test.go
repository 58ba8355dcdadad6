package faults_test

import (
	"fmt"
	"testing"

	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

func TestLeftoversInEveryHelmStatusAreGotPastWithoutUninstalling(t *testing.T) {
	t.Parallel()
	const afterUpgrade = "1:superseded 2:failed 3:deployed"
	leftovers := []struct {
		status   release.Status
		revision int
		want     string
	}{
		{release.StatusPendingInstall, 1, "1:failed 2:deployed"},
		{release.StatusPendingUpgrade, 2, afterUpgrade},
		{release.StatusPendingRollback, 2, afterUpgrade},
		{release.StatusUninstalling, 1, "1:failed 2:deployed"},
		{release.StatusFailed, 2, afterUpgrade},
		{release.StatusUnknown, 2, afterUpgrade},
		{release.StatusUninstalled, 1, "1:uninstalled 2:deployed"},
	}
	e := harness.New(t)
	helmsOwn := storage.Init(driver.NewSecrets(e.Kube.CoreV1().Secrets(e.Namespace)))
	stack := "defaults: {chart: ./app, staleAfter: 2s, values: [{message: new}]}\nreleases:\n"
	for _, left := range leftovers {
		name := left.status.String()
		stack += fmt.Sprintf("  - {name: %s}\n", name)
		e.Helm("install", name, "./app")
		record := e.Records(name)[0]
		record.Version, record.Info.Status, record.Labels = left.revision, left.status, nil
		switch {
		case left.status == release.StatusUninstalled:
			e.Helm("uninstall", name, "--keep-history")
		case left.revision == 1:
			e.Check(helmsOwn.Update(record))
		default:
			e.Check(helmsOwn.Create(record))
		}
	}
	e.Stack(stack)

	e.Must("deploy").NeverSays("another operation")
	for _, left := range leftovers {
		e.WantHistory(left.status.String(), left.want)
		if got := e.Message(left.status.String()); got != "new" {
			t.Errorf("after %s the live message is %q", left.status, got)
		}
	}
	for _, write := range e.Writes() {
		if write.Verb == "delete" && write.Resource != "leases" {
			t.Errorf("it deleted %s/%s", write.Resource, write.Name)
		}
	}
	e.Helm("upgrade", release.StatusPendingInstall.String(), "./app")
}

func TestTheMigrationOfAKilledHelmFinishesBeforeOursBegins(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	helm := e.Spawn(nil, testtool.Path(t, "helm3"), "install", "db", "./app", "--set", "migration.enabled=true,migration.outcome=hold")
	e.AwaitRunning("hook=db-migrate")
	helm.Kill()
	e.Stack("releases: [{name: db, chart: ./app, staleAfter: 1s, values: [{migration: {enabled: true}}]}]")

	deploy := e.Start("deploy")
	deploy.Await("waiting for the earlier hook")
	e.WantHistory("db", "1:failed")
	e.WantDid("create", "jobs", 1)
	e.Finish("hook=db-migrate", true)
	deploy.Wait().Exits(0)
	e.WantHistory("db", "1:failed 2:deployed")
}
