package deploy_test

import (
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// held keeps a run open, with a release beside the others whose migration does not end by itself.
const held = "\n  - {name: slow, chart: ./app, " + heldMigration + "}"

// again starts the command of an open run, and wants a run of its own that ends in the phases.
func again(e *harness.Env, first *harness.Process, phases string) {
	e.T.Helper()
	second := e.Start("deploy", "-o", "json")
	second.Await("waiting for run " + first.RunID())
	e.Finish("hook=slow-migrate", true)
	second.Wait().Exits(0).Phases(phases + " slow:unchanged")
	first.Wait()
}

func TestACommandAttachesOnlyWhileItsValuesInTheClusterAreTheSame(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kubectl("create", "configmap", "settings", "--from-literal", "values.yaml=message: one")
	e.Stack("releases:\n  - {name: app, chart: ./app, valuesFrom: [{configMap: settings}]}" + held)
	first := e.Start("deploy")
	first.Await("app: deployed")
	e.Start("deploy").Await("Attached")
	e.Kubectl("patch", "configmap", "settings", "-p", `{"data": {"values.yaml": "message: two"}}`)
	again(e, first, "app:deployed")
	wantMessage(e, "two")
}

func TestACommandDoesNotAttachToARunThatHadAnOlderChartOfItsRange(t *testing.T) {
	t.Parallel()
	e, repo := harness.New(t), testrepo.HTTP(t, testrepo.Options{})
	repo.Publish(testrepo.Files("db", "1.0.0"))
	e.Stack("releases:\n  - {name: db, chart: db, version: 1.x, repo: '" + repo.URL + "'}" + held)
	first := e.Start("deploy")
	first.Await("db: deployed")
	repo.Publish(testrepo.Files("db", "1.1.0"))
	again(e, first, "db:deployed")
	e.WantHistory("db", "1:superseded 2:deployed")
}

func TestACommandTriesAgainWhatAnOpenRunHasFailedAt(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("small", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: taken}\n")
	e.Kubectl("create", "configmap", "taken")
	e.Stack("releases:\n  - {name: app, chart: ./small}" + held)
	first := e.Start("deploy")
	first.Await("app: failed")
	e.Kubectl("delete", "configmap", "taken")
	again(e, first, "app:deployed")
}

func TestACommandDeploysWhatAnOpenRunWasToldToSkip(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack("releases:\n  - {name: app, chart: ./app, needs: [slow]}" + held)
	first := e.Start("deploy")
	e.AwaitRunning("hook=slow-migrate")
	e.Must("remediate", first.RunID(), "--release", "app", "--action", "skip")
	first.Await("app: skipped")
	again(e, first, "app:deployed")
}

func TestTheNewerRunWinsAlsoThroughAnotherContextOfTheCluster(t *testing.T) {
	e := installed(t)
	config, err := clientcmd.LoadFromFile(e.Proxy.Kubeconfig)
	e.Check(err)
	config.Contexts["other"] = config.Contexts[config.CurrentContext]
	e.Check(clientcmd.WriteToFile(*config, e.Dir+"/kubeconfig"))
	e.Stack("releases:\n  - {name: app, chart: ./app, needs: [slow], values: [{message: two}]}" + held)
	older := e.With("KUBECONFIG="+e.Dir+"/kubeconfig").Start("deploy", "--kube-context", "other", "-o", "json")
	e.AwaitRunning("hook=slow-migrate")
	one(e, "values: [{message: one}]")
	e.Must("deploy", "-o", "json").Phases("app:unchanged")
	e.Finish("hook=slow-migrate", true)
	older.Wait().Exits(3).Phases("app:superseded slow:deployed")
	wantMessage(e, "one")
}
