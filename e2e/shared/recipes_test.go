package shared

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testidentity"
)

const gitHubIssuer = "https://token.actions.githubusercontent.com"

// ciJob is a job of a recipe: the variables by which it signs, and the script that runs helmflow.
type ciJob struct {
	vars   []string
	script string
}

func gitHubJobs(t *testing.T, text string, issuer *testidentity.Issuer) map[string]ciJob {
	t.Helper()
	var recipe struct {
		Permissions map[string]string
		Jobs        map[string]struct {
			Permissions map[string]string
			Steps       []struct{ Run string }
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(text), &recipe))
	jobs := map[string]ciJob{}
	for name, spec := range recipe.Jobs {
		job, permissions := ciJob{}, spec.Permissions
		if permissions == nil {
			permissions = recipe.Permissions
		}
		if permissions["id-token"] == "write" {
			job.vars = issuer.GitHubJob("acme/shop", "refs/heads/main", "ada")
		}
		for _, step := range spec.Steps {
			if strings.Contains(step.Run, "helmflow deploy") {
				job.script = step.Run
			}
		}
		jobs[name] = job
	}
	return jobs
}

func gitLabJobs(t *testing.T, text string, issuer *testidentity.Issuer) map[string]ciJob {
	t.Helper()
	var recipe map[string]struct {
		Tokens map[string]struct{ Aud []string } `yaml:"id_tokens"`
		Script []string
	}
	require.NoError(t, yaml.Unmarshal([]byte(text), &recipe))
	jobs := map[string]ciJob{}
	for name, spec := range recipe {
		job := ciJob{script: strings.Join(spec.Script, "\n")}
		for variable, token := range spec.Tokens {
			job.vars = append(job.vars, variable+"="+issuer.GitLabToken("acme/shop", "main", "ada", token.Aud...))
		}
		jobs[name] = job
	}
	return jobs
}

// advisedIdentity returns the entry for a policy that a recipe's first comment has.
func advisedIdentity(recipe string) string {
	return strings.ReplaceAll(regexp.MustCompile(`#   - name: .*\n(#     .*\n)+`).FindString(recipe), "#", "")
}

func TestEachCIRecipeStagesAndPromotesWithItsJobsOwnToken(t *testing.T) {
	t.Parallel()
	e, issuer := newTeam(t), testidentity.NewIssuer(t)
	// Other tests share the Temporal, so the clusters' names begin with this one's namespace.
	ours := strings.NewReplacer(
		"helmflow-staging", "helmflow-"+e.Namespace+"-staging", "helmflow-production", "helmflow-"+e.Namespace+"-production",
		gitHubIssuer, issuer.URL, "https://gitlab.com", issuer.URL, "OWNER/NAME", "acme/shop")
	github := ours.Replace(string(e.read(harness.Root(), "deploy/ci/github-actions.yaml")))
	gitlab := ours.Replace(string(e.read(harness.Root(), "deploy/ci/gitlab-ci.yaml")))
	policy := "apiVersion: helmflow/v1\nkind: Policy\nidentities:\n" + advisedIdentity(github) + advisedIdentity(gitlab)

	stack := `vars: {tag: null}
defaults: {namespace: ` + e.Namespace + `-$(helmflow.environment), createNamespace: true}
releases: [{name: app, chart: ./app, set: [message=$(vars.tag)]}]
environments:
`
	for _, environment := range []string{"staging", "production"} {
		cluster := e.Namespace + "-" + environment
		key := strings.TrimSpace(e.Must("worker-key", "--cluster", cluster, "-n", e.Namespace).Stdout)
		stack += fmt.Sprintf("  %s: {shared: true, clusters: [{name: %s, workerKey: %s}]}\n", environment, cluster, key)
		e.Write(cluster+".yaml", strings.ReplaceAll(policy, "CLUSTER", cluster))
		e.StartWorker(temporal, cluster, "--policy", filepath.Join(e.Dir, cluster+".yaml"))
	}
	e.Stack(stack)
	bin := t.TempDir()
	e.Check(os.Symlink(e.Binary, filepath.Join(bin, "helmflow")))
	runner := e.job.With("HELMFLOW_CLUSTER=", "PATH="+bin+":"+os.Getenv("PATH"))

	for service, jobs := range map[string]map[string]ciJob{"github": gitHubJobs(t, github, issuer), "gitlab": gitLabJobs(t, gitlab, issuer)} {
		commit := "commit-on-" + service
		run := func(as, script string) harness.Result {
			return runner.With(jobs[as].vars...).With("GITHUB_SHA="+commit, "CI_COMMIT_SHA="+commit).
				Spawn(nil, "sh", "-ec", jobs[script].script).Wait()
		}
		run("check", "staging").Exits(1).Says("takes only signed requests")
		run("staging", "staging").Exits(0)
		run("production", "production").Exits(0).Says("from staging")
		require.Equal(t, commit, e.Kubectl("get", "configmap", "app", "-n", e.Namespace+"-production", "-o", "jsonpath={.data.message}"))
		runner.With(jobs["production"].vars...).Must("history", "-e", "production").Says(service + " for ada")
	}
}

func TestTheRecipeForTwoTeamsConfinesOnlyTheShop(t *testing.T) {
	t.Parallel()
	e, issuer := newTeam(t), testidentity.NewIssuer(t)
	ada, bob := testidentity.NewKey(t), testidentity.NewKey(t)
	shop, platform := e.Namespace+"-shop", e.Namespace+"-platform"
	ours := strings.NewReplacer(
		"namespace: helmflow", "namespace: "+e.Namespace, "namespace: shop", "namespace: "+shop, "namespace: platform", "namespace: "+platform,
		"shop/deployer", shop+"/deployer", "platform/deployer", platform+"/deployer", "platform-deployer", platform,
		"../chart", filepath.Join(harness.Root(), "deploy/chart"), gitHubIssuer, issuer.URL)
	for _, name := range []string{"helmflow.yaml", "accounts.yaml"} {
		e.Write("teams/"+name, ours.Replace(string(e.read(harness.Root(), "deploy/teams/"+name))))
	}
	for _, namespace := range []string{shop, shop + "-data", platform} {
		e.CreateNamespace(namespace)
	}
	e.Kubectl("create", "secret", "generic", "temporal", "--from-literal=api-key=unused")
	e.Must("deploy", "-f", "teams/helmflow.yaml", "--var", "version=1.0.0", "--var", "cluster="+e.Namespace,
		"--var", "owner=acme", "--var", "adaKey="+ada.Public, "--var", "bobKey="+bob.Public)

	// The cluster's pods are simulated, so a process gets the account and the policy of the chart's.
	account := &clientcmdapi.AuthInfo{Token: strings.TrimSpace(e.Kubectl("create", "token", "workers"))}
	kubeconfig, err := e.Cluster.KubeconfigWith(e.Cluster.URL(), "pod", account)
	e.Check(err)
	e.Write("policy.yaml", e.Kubectl("get", "configmap", "workers-policy", "-o", `jsonpath={.data.policy\.yaml}`))
	e.Shared(temporal).With("KUBECONFIG="+kubeconfig).
		Serve("worker", "--cluster", e.Namespace, "--namespace", e.Namespace, "--policy", filepath.Join(e.Dir, "policy.yaml"))
	pinned := e.job.With("HELMFLOW_WORKER_KEY=" + strings.TrimSpace(e.Must("worker-key", "--cluster", e.Namespace, "-n", e.Namespace).Stdout))
	job := func(repository string) *harness.Env {
		return pinned.With(issuer.GitHubJob("acme/"+repository, "refs/heads/main", "eve")...)
	}
	stack := func(name, namespace string) {
		const text = "{apiVersion: helmflow/v1, name: %s, releases: [{name: app, namespace: %s, chart: ./app}]}"
		e.Write("helmflow.yaml", fmt.Sprintf(text, name, namespace))
	}

	stack("platform", platform)
	job("platform").Must("deploy")
	job("shop").Run("plan").Exits(1).Says("shop-ci has no rights for the stack platform")
	stack("shop", platform)
	job("shop").Run("plan").Exits(1).Says("forbidden")
	stack("shop", shop+"-data")
	deploy := job("shop").Start("deploy")
	deploy.Await("helmflow approve")
	pinned.With("HELMFLOW_IDENTITY="+ada.File).Must("approve", deploy.RunID())
	deploy.Wait().Exits(0)
	pinned.With("HELMFLOW_IDENTITY="+bob.File).Must("history").Says("shop-ci for eve", "approved by ada")
}
