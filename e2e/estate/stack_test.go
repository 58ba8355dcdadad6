package estate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

func TestIncludesManifestsStatesAndStorageNamespacesDeploy(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	records := e.With()
	records.Namespace += "-records"
	e.CreateNamespace(records.Namespace)
	e.Helm("install", "legacy", "./app")
	e.Helm("install", "theirs", "./app")
	e.Write("k8s/plain.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: plain}\ndata: {message: '{{ .Values.x }}'}\n")
	e.Write("k8s/base/kustomization.yaml", "namePrefix: my-\nresources: [map.yaml]\n")
	e.Write("k8s/base/map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: map}\ndata: {message: built}\n")
	e.Write("stacks/web.yaml", "defaults: {values: [{message: included}]}\nreleases: [{name: web, chart: ../app, needs: [raw, theirs], storageNamespace: "+records.Namespace+"}]\n")
	const rest = `releases: [{name: raw, manifests: [k8s]}, {name: legacy, state: absent}, {name: theirs, chart: ./app, state: ignored, values: [{message: mine}]}]`
	e.Stack("include: [stacks/*.yaml]\n" + rest)

	e.Must("plan").Says("legacy: uninstall", "its state is ignored", "2 to install")
	e.Must("deploy", "-o", "json").Phases("raw:deployed legacy:uninstalled theirs:skipped web:deployed")
	for name, want := range map[string]string{"plain": "{{ .Values.x }}", "my-map": "built", "web": "included", "theirs": "hello"} {
		if got := e.Message(name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
	e.WantHistory("legacy", "")
	e.WantHistory("web", "")
	records.WantHistory("web", installed)
	e.Must("plan", "--exit-code")

	e.Stack(rest)
	e.Must("deploy", "--prune", "-o", "json").Phases("raw:unchanged legacy:unchanged theirs:skipped web:uninstalled")
	records.WantHistory("web", "")
	if left := e.Kubectl("get", "deployments", "-o", "name"); left != "deployment.apps/theirs\n" {
		t.Errorf("the Deployments left are %q", left)
	}
}

func TestARemovedEntryIsAnOrphanUntilItIsPruned(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Write("other.yaml", "apiVersion: helmflow/v1\nname: other-"+e.Namespace+"\nreleases: [{name: foreign, chart: ./app}]\n")
	e.Must("deploy", "-f", "other.yaml")
	e.Stack(`releases: [{name: web, chart: ./app}, {name: db, chart: ./app}, {name: job, chart: ./app, needs: [db]}]`)
	e.Must("deploy")

	e.Stack(`releases: [{name: web, chart: ./app}]`)
	e.Must("deploy", "-o", "json").Phases("web:unchanged")
	t.Log(e.Must("plan").Says("db: orphan", "job: orphan", "deploy with --prune").NeverSays("foreign").Stdout)
	e.Run("plan", "--prune", "--exit-code").Exits(5).Says("2 to uninstall", "delete Deployment")
	e.Run("deploy", "--prune", "-l", "name=web").Exits(2).Says("selector")
	e.Run("deploy", "--prune", "--set", "web:migration.enabled=true,migration.outcome=fail", "-o", "json").Exits(1).Phases("web:failed db:blocked job:blocked")
	e.WantHistory("db", installed)

	pruned := e.Must("deploy", "--prune", "-o", "json").Phases("web:deployed db:uninstalled job:uninstalled")
	if pruned.Release("db").StartedAt.Before(pruned.Release("job").FinishedAt) {
		t.Errorf("db was uninstalled before the release that needed it: %s", pruned)
	}
	e.WantHistory("db", "")
	e.WantHistory("foreign", installed)
}

func TestClustersOfAnEnvironmentThatAreReallyOneDoNotPruneEachOther(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.on["us"] = s.on["eu"]
	s.share("eu", "us")
	const environments = `
environments: {production: {clusters: [{name: eu}, {name: us, wave: 2, releases: {web: {namespace: %s-us, createNamespace: true}}}]}}`
	s.Stack(fmt.Sprintf("releases: [{name: web, chart: ./app}, {name: old, chart: ./app}]"+environments, s.Namespace))
	s.Must("deploy", "-e", "production")
	s.Stack(fmt.Sprintf("releases: [{name: web, chart: ./app}]"+environments, s.Namespace))
	s.Must("plan", "-e", "production").Says("old: orphan").NeverSays("web: orphan")
	s.Must("deploy", "-e", "production", "--prune", "-o", "json").Phases("web:unchanged old:uninstalled web:unchanged")
}

func TestAWorkerWhoseNamespaceIsMissingDoesNotStart(t *testing.T) {
	t.Parallel()
	e := harness.New(t).With(temporal.Env()...)
	e.Run("worker", "--cluster", "eu", "--namespace", "missing", "--listen=127.0.0.1:0").Exits(2).Says("no namespace missing")
}

func TestTwoStacksCannotClaimOneRelease(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack(`releases: [{name: web, chart: ./app}]`)
	e.Must("deploy")
	rival := func(more string) {
		e.Write("rival.yaml", "apiVersion: helmflow/v1\nname: rival-"+e.Namespace+"\nreleases: [{name: web, chart: ./app"+more+"}]\n")
	}
	rival("")
	for _, command := range []string{"plan", "deploy"} {
		e.Run(command, "-f", "rival.yaml").Exits(1).Says("belongs to the stack "+e.Namespace, "takeOwnership")
	}
	rival(", takeOwnership: true")
	e.Must("plan", "-f", "rival.yaml").Says("moves here from the stack " + e.Namespace)
	e.Must("deploy", "-f", "rival.yaml")
	e.Run("deploy").Exits(1).Says("belongs to the stack rival-")
	e.Stack(`releases: [{name: other, state: absent}]`)
	e.Must("deploy", "--prune")
	e.WantHistory("web", installed)
}

func TestValidatePrintsAnEnvironmentResolvedAndMasked(t *testing.T) {
	t.Parallel()
	e := harness.New(t).With("KUBECONFIG=/dev/null", "GREETING=from-the-vault")
	e.Stack(`defaults: {timeout: 1m}
releases: [{name: web, chart: ./app, values: [{dbPassword: inline-secret}], valuesFrom: [{env: GREETING, targetPath: message}]}]
environments:
  production:
    defaults: {timeout: 15m}
    clusters: [{name: eu}, {name: us, wave: 2, releases: {web: {timeout: 20m, values: [{image: for-us}]}}}]`)
	printed := e.Must("validate", "-e", "production", "-o", "yaml").Says("timeout: 15m", "timeout: 20m", "dbPassword").NeverSays("from-the-vault", "inline-secret").Stdout
	if strings.Count(printed, "for-us") != 1 {
		t.Errorf("want the overlay on one cluster:\n%s", printed)
	}
	e.Run("validate", "-e", "prod").Exits(2).Says("production")
}
