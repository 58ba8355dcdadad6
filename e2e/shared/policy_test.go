package shared

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testidentity"
	"github.com/helmflow/helmflow/internal/testing/testreceiver"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

// guarded is a team whose cluster has a policy.
type guarded struct {
	*team
	keys   map[string]testidentity.Key
	worker *harness.Worker
	// workerKey is pinned for each of its jobs.
	workerKey string
}

// newGuarded starts a worker with a policy of people, each "NAME, FIELDS", and with whatever else that is to have.
func newGuarded(t *testing.T, server *testtemporal.Server, more string, people ...string) *guarded {
	t.Helper()
	g := &guarded{team: newTeamOn(t, server), keys: map[string]testidentity.Key{}}
	g.workerKey = strings.TrimSpace(g.Must("worker-key", "--cluster", g.Namespace, "-n", g.Namespace).Stdout)
	g.job = g.job.With("HELMFLOW_WORKER_KEY=" + g.workerKey)
	g.writePolicy(more, people...)
	g.startWorker()
	return g
}

func (g *guarded) startWorker() {
	g.worker = g.team.worker("--policy", filepath.Join(g.Dir, "policy.yaml"))
}

func (g *guarded) writePolicy(more string, people ...string) {
	text := "apiVersion: helmflow/v1\nkind: Policy\nidentities:\n"
	for _, person := range people {
		name, _, _ := strings.Cut(person, ",")
		text += fmt.Sprintf("  - {sshKey: %s, name: %s}\n", g.key(name).Public, strings.ReplaceAll(person, "$NS", g.Namespace))
	}
	g.Write("policy.yaml", text+strings.ReplaceAll(more, "$NS", g.Namespace))
}

func (g *guarded) changePolicy(more string, people ...string) {
	const changed = "the policy has changed"
	before := strings.Count(g.worker.Output(), changed)
	g.writePolicy(more, people...)
	g.Eventually(changed, func() bool { return strings.Count(g.worker.Output(), changed) > before })
}

func (g *guarded) key(name string) testidentity.Key {
	if _, made := g.keys[name]; !made {
		g.keys[name] = testidentity.NewKey(g.T)
	}
	return g.keys[name]
}

func (g *guarded) as(name string) *harness.Env {
	return g.job.With("HELMFLOW_IDENTITY="+g.key(name).File, "USER=somebody-else")
}

// releaseWrites counts those that are not to the workers' own store.
func (g *guarded) releaseWrites() (count int) {
	for _, write := range g.Writes() {
		if write.Resource != "secrets" || !strings.HasPrefix(write.Name, "helmflow-") {
			count++
		}
	}
	return count
}

func TestEachCommandTakesItsRight(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, temporal, "",
		"reader, may: [read]", "deployer, may: [deploy]", "operator, may: [operate]", "boss, may: [deploy, override]")
	receiver, app := testreceiver.Start(t), g.Namespace+"/app"
	g.Stack("releases: [{name: app, chart: ./app}]\nnotify: [{slack: {urlEnv: SLACK}, events: [succeeded, frozen]}]")
	g.job = g.job.With("SLACK=" + receiver.URL + testreceiver.SlackPath)
	refused := func(who *harness.Env, why string, args ...string) {
		t.Helper()
		before := g.releaseWrites()
		who.Run(append(args, "-o", "json")...).Exits(1).Says(`"reason": "access"`, why)
		require.Equal(t, before, g.releaseWrites(), args)
	}
	refused(g.job, "takes only signed requests", "plan")
	refused(g.as("stranger"), "no identity with the key", "plan")
	refused(g.as("reader"), "reader lacks the right deploy", "deploy")
	g.as("reader").Must("plan").Says("install")
	require.True(t, g.as("deployer").Must("deploy", "-o", "json").Status().Origin.Verified)
	g.as("deployer").Must("deploy", "--set", "app:message=two")
	g.Eventually("it is told", func() bool { return len(receiver.Got("slack")) == 2 })
	require.Contains(t, receiver.Got("slack")[0].Text, "by deployer")

	refused(g.as("deployer"), "lacks the right operate", "rollback", app)
	refused(g.as("deployer"), "lacks the right operate", "freeze", "--reason", "no")
	refused(g.as("operator"), "lacks the right deploy", "upgrade", "app", "./app")
	refused(g.as("operator"), "lacks the right deploy", "destroy", "--yes")
	g.as("operator").Must("rollback", app)
	g.as("operator").Must("remediate", app, "--action", "retry")
	g.as("operator").Must("freeze", "--reason", "audit", "--by", "boss")
	g.Eventually("the freeze is told", func() bool { return len(receiver.Got("slack")) >= 3 })
	g.as("deployer").Run("deploy", "--set", "app:message=three").Exits(3)
	refused(g.as("deployer"), "lacks the right override", "deploy", "--set", "app:message=three", "--override", "why not")
	refused(g.as("operator"), "lacks the right override", "unfreeze")
	g.as("boss").Must("deploy", "--set", "app:message=three", "--override", "hotfix")
	g.as("boss").Must("unfreeze")
	g.With("USER=laptop").Must("upgrade", "app", "./app", "--set", "message=aside")
	g.as("reader").Must("history", "-o", "json").NeverSays("somebody-else").
		Says(`"by": "deployer"`, `"by": "operator"`, `"by": "boss"`, `"by": "laptop (unverified)"`, `"verified": true`)
	for _, reads := range [][]string{{"list"}, {"list", "-A"}, {"drift"}, {"logs", app}, {"status", app}} {
		g.as("reader").Must(reads...)
	}
	g.as("deployer").Must("destroy", "--yes", "--purge")
	g.WantHistory("app", "")
}

func TestTwoTenantsShareWorkersAndCannotReachEachOther(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, temporal, "",
		"shop, may: [deploy, operate], stacks: [shop], as: {serviceAccount: $NS-shop/deployer}",
		"bank, may: [deploy, operate], as: {serviceAccount: $NS-bank/deployer}")
	stack := func(name, namespace, more string) {
		g.Write("helmflow.yaml", fmt.Sprintf("apiVersion: helmflow/v1\nname: %s\nreleases: [{name: app, namespace: %s-%s, chart: ./app%s}]",
			name, g.Namespace, namespace, more))
	}
	for _, name := range []string{"shop", "bank"} {
		namespace := g.Namespace + "-" + name
		g.CreateNamespace(namespace)
		g.Kubectl("create", "serviceaccount", "deployer", "-n", namespace)
		g.Kubectl("create", "rolebinding", "all", "-n", namespace, "--clusterrole=cluster-admin", "--serviceaccount="+namespace+":deployer")
		g.Kubectl("create", "secret", "generic", "key", "-n", namespace, "--from-literal=values.yaml=message: of-the-"+name)
		stack(name, name, "")
		g.as(name).Must("deploy")
		writes := g.Cluster.Audit(testcluster.AuditFilter{User: g.User.Name, Namespace: namespace, Wrote: true})
		require.NotEmpty(t, writes)
		for _, write := range writes {
			require.Equal(t, "system:serviceaccount:"+namespace+":deployer", write.As, write.URI)
		}
	}
	stack("shop", "shop", "")
	g.as("shop").Must("drift", "--every", "1h")
	g.as("bank").Run("drift", "--every", "1h").Exits(1).Says("acts as another account")
	g.as("shop").Must("drift", "--remove")
	stack("bank", "bank", "")
	before, bank := g.releaseWrites(), g.Namespace+"-bank"
	g.as("shop").Run("plan").Exits(1).Says("shop has no rights for the stack bank")
	g.as("shop").Run("list", "-A").Exits(1).Says("only for some stacks")
	g.as("shop").Must("status", g.Namespace+"-shop/app")
	g.as("shop").Run("rollback", bank+"/app").Exits(1).Says("no access")
	stack("shop", "bank", ", takeOwnership: true")
	g.as("shop").Run("plan").Exits(1).Says("forbidden")
	require.Equal(t, before, g.releaseWrites())
	stack("shop", "shop", ", set: [outcome=hold]")
	open := g.as("shop").Start("deploy")
	g.as("bank").Run("remediate", open.RunID(), "--action", "uninstall").Exits(1).Says("acts as another account")
	g.job.Must("cancel", open.RunID())
	open.Wait()
	before = g.releaseWrites()
	g.Write("app/templates/peek.yaml", `{apiVersion: v1, kind: ConfigMap, metadata: {name: peek},
  data: {all: {{ lookup "v1" "Secret" "`+bank+`" "key" | toJson | b32enc | quote }} }}`)
	g.as("shop").Run("plan").Exits(1).Says("forbidden")
	require.Equal(t, before, g.releaseWrites())
}

func TestAPolicysApprovalsBindWhateverTheStackSays(t *testing.T) {
	t.Parallel()
	const two = "approvals: [{stacks: [$NS], count: 2}]"
	g := newGuarded(t, temporal, two, "ada, may: [deploy, approve]", "bob, may: [approve]", "eve, may: [approve]", "dev, may: [deploy]")
	g.Stack("releases: [{name: app, chart: ./app}]")
	deploy := g.as("ada").Start("deploy")
	run := deploy.RunID()
	g.as("ada").Run("approve", run).Exits(1).Says("has started the run")
	g.as("dev").Run("approve", run).Exits(1).Says("lacks the right approve")
	g.as("bob").Must("approve", run, "--diff", "--yes").Says("install", "1 of 2")
	g.as("bob").Must("approve", run).Says("1 of 2")
	g.worker.Kill()
	g.startWorker()
	g.WantHistory("app", "")
	g.as("eve").Must("approve", run).Says("Approved")
	deploy.Wait().Exits(0)
	g.as("bob").Must("history").Says("ada", "approved by bob", "approved by eve")

	// Neither another name for the stack nor having none gets past them, also once Helm has wiped the records' marks.
	g.Helm("upgrade", "app", "./app")
	for _, args := range [][]string{{"upgrade", "app", "./app", "--set", "message=two"}, {"deploy", "-f", "other.yaml"}} {
		g.Write("other.yaml", "{apiVersion: helmflow/v1, name: other, releases: [{name: app, chart: ./app, takeOwnership: true, set: [a=b]}]}")
		waits := g.as("dev").Start(args...)
		g.as("bob").Must("approve", waits.RunID()).Says("1 of 2")
		g.job.Must("reject", waits.RunID(), "--by", "bob")
		waits.Wait().Exits(3).Says("by bob (unverified)")
	}
	g.WantHistory("app", "1:superseded 2:deployed")

	destroy := g.as("dev").Start("destroy", "--yes", "--purge")
	g.as("bob").Must("approve", destroy.RunID()).Says("UNINSTALL")
	g.as("ada").Must("approve", destroy.RunID())
	destroy.Wait().Exits(0)
	g.WantHistory("app", "")
}

func TestAWaveWithNoPolicyCanBeApprovedBesideOneThatHasOne(t *testing.T) {
	t.Parallel()
	g, plain := newGuarded(t, temporal, "", "ada, may: [deploy, approve]"), newTeam(t)
	plain.worker()
	g.Stack(fmt.Sprintf(`releases: [{name: app, chart: ./app}]
environments: {production: {approval: {waves: [2]},
  clusters: [{name: %s}, {name: %s, wave: 2, releases: {app: {set: [message=second]}}}]}}`, g.Namespace, plain.Namespace))
	ada := g.as("ada").With("HELMFLOW_CLUSTER=", "HELMFLOW_WORKER_KEY=")
	deploy := ada.Start("deploy", "-e", "production")
	deploy.Await("helmflow approve")
	ada.Must("approve", deploy.RunID())
	deploy.Wait() // Both are one real cluster, so the first wave has lost its release.
	require.Equal(t, "second", g.Message("app"))
}

func TestAJobDeploysWithItsOwnToken(t *testing.T) {
	t.Parallel()
	issuer, other := testidentity.NewIssuer(t), testidentity.NewIssuer(t)
	g := newGuarded(t, temporal, strings.ReplaceAll(`
  - {name: hub, may: [deploy], oidc: {issuer: URL, audience: helmflow-$NS, claims: {repository: acme/shop, ref: refs/heads/main}}}
  - {name: lab, may: [deploy], oidc: {issuer: URL, audience: helmflow-$NS, claims: {project_path: acme/shop, ref_protected: true}}}`,
		"URL", issuer.URL))
	g.Stack("releases: [{name: app, chart: ./app}]")
	audience := "helmflow-" + g.Namespace
	token := issuer.GitLabToken("acme/shop", "main", "bob", audience, "helmflow-elsewhere")
	expired := testidentity.Claims{"aud": audience, "project_path": "acme/shop", "ref_protected": "true", "exp": 1}
	forged := testidentity.Claims{"aud": audience, "project_path": "acme/shop", "ref_protected": "true", "iss": issuer.URL}
	for why, vars := range map[string][]string{
		"repo:acme/shop:ref:refs/heads/topic": issuer.GitHubJob("acme/shop", "refs/heads/topic", "ada"),
		"for the audience":                    {"HELMFLOW_ID_TOKEN=" + issuer.GitLabToken("acme/shop", "main", "bob", "helmflow-elsewhere")},
		"no identity of the issuer":           {"HELMFLOW_ID_TOKEN=" + other.GitLabToken("acme/shop", "main", "bob", audience)},
		"has expired":                         {"HELMFLOW_ID_TOKEN=" + issuer.Token(expired)},
		"not one that":                        {"HELMFLOW_ID_TOKEN=" + other.Token(forged)},
	} {
		g.job.With(vars...).Run("deploy").Exits(1).Says("no access", why)
	}
	g.job.With("HELMFLOW_ID_TOKEN="+token, "HELMFLOW_WORKER_KEY=").Run("deploy").Exits(2).Says("only to a key that is pinned")
	require.Empty(t, g.Writes()[1:], "the first is the workers' key")

	g.job.With(issuer.GitHubJob("acme/shop", "refs/heads/main", "ada")...).Must("deploy")
	g.job.With("HELMFLOW_ID_TOKEN="+token).Must("deploy", "--redeploy")
	g.job.With("HELMFLOW_ID_TOKEN="+token).Must("history").Says("hub for ada", "lab for bob")
	require.NotContains(t, string(g.DumpTemporal(temporal.Client()))+g.worker.Output(), token[len(token)-40:])
}

func TestThePolicyIsReadAgainAndNeverOpens(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, temporal, "", "ada, may: [deploy]", "bob, may: [read]")
	g.dag()
	deploy := g.as("ada").Start("deploy", "-o", "json")
	g.AwaitRunning(migration)
	g.changePolicy("", "bob, may: [read]")
	g.Finish(migration, true)
	deploy.Wait().Exits(1).Phases("db:deployed api:deployed web:failed").Says("ada is no longer in the policy")

	g.writePolicy("", "bob, may: [deploy], stacks: []")
	g.worker.Await("the last good one stays.*policy.yaml:4: stacks: the list is empty")
	g.as("bob").Must("plan")
	g.as("bob").Run("deploy").Exits(1).Says("lacks the right deploy")
	g.Shared(temporal).With("KUBECONFIG="+g.Proxy.Kubeconfig).Run("worker", "--cluster", "other", "--policy", "policy.yaml").
		Exits(2).Says("policy.yaml:4")
}

func TestSignedOrdersAndUndoingsWorkAsAnyOthers(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, temporal, "", "ada, may: [deploy]", "bob, may: [operate]")
	asks := func(rollout, release string) {
		g.Stack("releases: [{name: app, chart: ./app, " + release + "}]\n" +
			"environments: {production: {shared: true, rollout: {" + rollout + "}, clusters: [{name: " + g.Namespace + "}]}}")
	}
	const fails = "set: [migration.enabled=true, migration.outcome=fail]"
	deploy := []string{"deploy", "-e", "production"}
	asks("", "onInstallFailure: uninstall, "+fails)
	g.Run(deploy...).Exits(2).Says("has shared: true")
	g.as("ada").Run(deploy...).Exits(1).Says("was uninstalled")
	asks("", "drift: {mode: correct}, set: [message=good]")
	g.as("ada").Must(deploy...)
	g.Kubectl("delete", "configmap", "app")
	g.as("ada").Must(deploy...).Says("corrected")
	g.Kubectl("delete", "configmap", "app")
	g.as("ada").Must("drift", "-e", "production", "--every", "1m")
	g.Eventually("the schedule has corrected it", func() bool { return g.Kubectl("get", "configmap", "app", "--ignore-not-found") != "" })
	g.as("ada").Must("drift", "-e", "production", "--remove")

	asks("", "retries: 1, onUpgradeFailure: rollback, "+fails)
	g.as("ada").Run(deploy...).Exits(1).Says("rolled back to revision 1")
	g.WantHistory("app", "1:superseded 2:failed 3:failed 4:deployed")
	asks("onFailure: rollback", "test: true, set: [test.enabled=true, test.outcome=fail]")
	g.as("ada").Run(deploy...).Exits(1).Says("rolled-back")

	asks("", "onUpgradeFailure: pause, "+fails)
	paused := g.as("ada").Start(deploy...)
	paused.Await("paused until")
	g.as("ada").Run("remediate", paused.RunID(), "--action", "rollback").Exits(1).Says("lacks the right operate")
	g.as("bob").Must("remediate", paused.RunID(), "--action", "retry")
	g.Eventually("it has failed again", func() bool { return strings.HasSuffix(g.History("app"), "8:failed") })
	g.Eventually("it is rolled back", func() bool { return g.as("bob").Run("remediate", paused.RunID(), "--action", "rollback").Code == 0 })
	paused.Wait().Exits(1).Says("rolled-back", "by bob")

	asks("soak: {for: 1h}", "set: [message=soaks]")
	soaking := g.as("ada").Start(deploy...)
	g.Eventually("it soaks", func() bool {
		return g.Message("app") == "soaks" && strings.Contains(g.job.Must("status", soaking.RunID()).Stdout, "soak")
	})
	g.as("bob").With("HELMFLOW_CLUSTER=").Must("remediate", soaking.RunID(), "--action", "rollback")
	soaking.Wait().Exits(1).Says("rolled-back")
	require.Equal(t, "good", g.Message("app"))
}
