// Package deploy_test drives stacks, failure policies and signals in local mode.
package deploy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

func TestMain(m *testing.M) { harness.Main(m) }

const missingImage = "registry.example.com/does-not-exist:1"

// one writes a stack whose only release, app, has these fields.
func one(e *harness.Env, fields string) {
	e.T.Helper()
	e.Stack("releases:\n  - {name: app, chart: ./app, " + fields + "}")
}

func TestExampleStackInstallsUpgradesAndStaysHelms(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	shop := filepath.Join(harness.Root(), "examples", "shop", "helmflow.yaml")
	quick := []string{"deploy", "-f", shop, "-o", "json", "--set", "api:migration.simulatedRunTime=10ms"}
	// The database holds an object of a kind that the operator's chart brings.
	e.Must(quick...).Phases("operator:deployed database:deployed api:deployed frontend:deployed")

	before := len(e.Writes())
	e.Must(quick...).Phases("operator:unchanged database:unchanged api:unchanged frontend:unchanged")
	e.NewMachine().Must(quick...).Phases("operator:unchanged database:unchanged api:unchanged frontend:unchanged")
	if writes := e.Writes()[before:]; len(writes) > 0 {
		t.Errorf("identical runs wrote %+v", writes)
	}

	e.Must(append(quick, "--set-string", "api:image.tag=2.0.0")...).Phases("operator:unchanged database:unchanged api:deployed frontend:unchanged")
	shopEnv := e.With("HELM_NAMESPACE=shop")
	shopEnv.Namespace = "shop"
	shopEnv.WantHistory("api", "1:superseded 2:deployed")
	shopEnv.Tool("helm3", "list").Exits(0).Says("api-0.1.0", "database-0.1.0", "frontend-0.1.0")
	shopEnv.Tool("helm3", "history", "api").Exits(0).Says("Install complete", "Upgrade complete")
	shopEnv.Tool("helm3", "get", "all", "api").Exits(0).Says("tag: 2.0.0", "kind: Deployment", "NOTES:", "Phase:          Succeeded")
	shopEnv.Helm("rollback", "api", "1")
	if image := shopEnv.Kubectl("get", "deployment", "api", "-o", "jsonpath={..image}"); !strings.HasSuffix(image, ":1.4.0") {
		t.Errorf("after Helm's rollback the image is %s", image)
	}
	shopEnv.Helm("uninstall", "frontend", "api")
	if left := shopEnv.Kubectl("get", "deployments", "-o", "name") + strings.Join(shopEnv.Locks(), " "); left != "" {
		t.Errorf("after Helm's uninstall there is still %s", left)
	}
}

func TestFiftyHungReleasesDoNotHoldUpAHealthyChain(t *testing.T) {
	e := harness.New(t)
	var stack strings.Builder
	stack.WriteString("defaults: {chart: ./app}\nreleases:\n")
	for i := range 50 {
		// Only the timeout is not the default. The chain must end before the first of these does.
		fmt.Fprintf(&stack, "  - {name: broken-%d, timeout: 25s, values: [{image: %s}]}\n", i, missingImage)
	}
	stack.WriteString("  - {name: after, needs: [broken-7]}\n  - {name: last, needs: [after]}\n  - {name: db}\n  - {name: api, needs: [db]}")
	e.Stack(stack.String())
	run := e.Start("deploy", "-o", "json")
	run.Await(`broken-\d+: progressing: wait: .*ImagePullBackOff`)
	result := run.Wait().Exits(1)

	chain := result.Release("api")
	if chain.Phase != api.PhaseDeployed {
		t.Fatalf("the healthy chain ended %+v", chain)
	}
	for _, release := range result.Status().Releases {
		switch {
		case strings.HasPrefix(release.Name, "broken"):
			if release.Phase != api.PhaseFailed || !strings.Contains(release.Message, "ImagePullBackOff") || !strings.Contains(release.Message, "Deployment/"+release.Name) {
				t.Errorf("a broken release ended %+v", release)
			}
			if release.FinishedAt.Before(chain.FinishedAt) {
				t.Errorf("the chain ended after %s", release.Name)
			}
		case release.Name == "after" || release.Name == "last":
			if release.Phase != api.PhaseBlocked || release.Cause != api.PhaseFailed || !strings.Contains(release.Message, "broken-7") {
				t.Errorf("a dependent ended %+v", release)
			}
		}
	}
	e.WantHistory("broken-7", "1:failed")
	e.WantHistory("after", "")
}

func TestDependentStartsOnlyOnceTheNewRevisionOfItsDependencyIsReady(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack("defaults: {chart: ./app}\nreleases: [{name: api, needs: [db]}, {name: db}]")
	e.Must("deploy")

	// The old pod stays ready all along, which must not count.
	run := e.Start("deploy", "-o", "json", "--set", "db:outcome=hold", "--set", "api:message=new")
	run.Await(`db: progressing: wait: waiting for Deployment/db`)
	e.WantHistory("api", "1:deployed")
	e.Must("status").Says("waiting for "+e.Namespace+"/db", "Deployment/db")
	e.Finish("app=db", true)
	run.Wait().Exits(0).Phases("api:deployed db:deployed")
}

func TestSelectorLimitsTheRun(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack("defaults: {chart: ./app, wait: false}\nreleases: [{name: db}, {name: api, needs: [db], labels: {tier: web}}, {name: other}]")
	e.Must("deploy", "-o", "json", "-l", "tier=web").Phases("api:deployed")
	e.Must("deploy", "-o", "json", "-l", "tier=web", "--include-needs").Phases("db:deployed api:unchanged")
	e.WantHistory("other", "")
	e.Must("runs").Says(e.Namespace, "deployed")
}

func TestFailedHookIsNamedWithItsLog(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	one(e, "values: [{migration: {enabled: true, outcome: fail}}]")
	lines := e.Cluster.LogLines()
	e.Run("deploy").Exits(1).Says(e.Namespace+"/app", "pre-install hook", "Job/app-migrate", "exited with code", lines[len(lines)-1])
	e.WantHistory("app", "1:failed")
	e.WantDid("create", "deployments", 0)

	// No revision was ever deployed, so the next one is an install again.
	one(e, "values: [{migration: {enabled: true, events: pre-install}}]")
	e.Must("deploy")
	e.WantHistory("app", "1:failed 2:deployed")
	e.WantDid("create", "jobs", 2)
}

func TestMissingNamespaceIsCreatedOnlyIfAsked(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	one(e, "namespace: "+e.Namespace+"-new")
	e.Run("deploy").Exits(1).Says("does not exist", "createNamespace")
	one(e, "createNamespace: true, namespace: "+e.Namespace+"-new")
	e.Must("deploy")
}

func TestBadStackListsEveryFaultAndTouchesNothing(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack(`defaults: {chart: ./app}
releases:
  - {name: a, needs: [b], timout: 1m}
  - {name: b, needs: [a]}
  - {name: c, needs: [nobody]}
  - {name: c}
  - {name: d, values: [gone.yaml]}
  - {name: twin, namespace: x}
  - {name: twin, namespace: z}
  - {name: e, needs: [twin]}`)
	for _, command := range []string{"validate", "deploy"} {
		e.Run(command).Exits(2).Says("helmflow.yaml:5", `"timout"`, "helmflow.yaml:7", "nobody", "helmflow.yaml:8", "helmflow.yaml:9", "gone.yaml", "helmflow.yaml:12", "x/twin", "cycle")
	}
	if requests := e.Cluster.Audit(testcluster.AuditFilter{User: e.User.Name}); len(requests) > 0 {
		t.Errorf("a bad stack sent %+v", requests)
	}
	e.Run("deploy", "-o", "json").Exits(2).Says(`"faults"`, `"line": 5`)
}

func TestCommandLineMistakesExitWithTwo(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	one(e, "")
	e.Run("deploy", "--nonsense").Exits(2).Says("--nonsense", "deploy --help")
	e.Run("deplo").Exits(2).Says("deploy")
	e.Run("deploy", "--detach").Exits(2).Says("shared mode")
	e.Run("status", "no-such-run").Exits(2).Says("helmflow runs")
	e.Run("deploy", "--kube-context", "nowhere").Exits(2).Says(`no context "nowhere"`)
	e.Must("version", "-o", "json").Says(`"helm": "v3.`)
	e.Must("completion", "bash").Says("__start_helmflow")
	e.Must("__complete", "remediate", "x", "--action", "").Says("unblock", "extend")
}

func TestSettingsComeFromFlagsThenVariablesThenTheFile(t *testing.T) {
	t.Parallel()
	e := harness.New(t).With("HELMFLOW_STATE_DIR=")
	e.Write("settings.yaml", "state-dir: from-file\n")
	e = e.With("HELMFLOW_CONFIG=settings.yaml")
	for _, c := range []struct {
		env  *harness.Env
		args []string
		want string
	}{
		{e.With("HELMFLOW_STATE_DIR=from-variable"), []string{"--state-dir", "from-flag"}, "from-flag"},
		{e.With("HELMFLOW_STATE_DIR=from-variable"), nil, "from-flag from-variable"},
		{e, nil, "from-file from-flag from-variable"},
	} {
		c.env.Must(append([]string{"runs"}, c.args...)...)
		made, err := filepath.Glob(filepath.Join(e.Dir, "from-*"))
		e.Check(err)
		if got := strings.ReplaceAll(strings.Join(made, " "), e.Dir+string(os.PathSeparator), ""); got != c.want {
			t.Errorf("the state directories are %q, want %q", got, c.want)
		}
	}
	e.Write("settings.yaml", "statedir: x\n")
	e.Run("runs").Exits(2).Says("settings.yaml", `unknown setting "statedir"`)
}
