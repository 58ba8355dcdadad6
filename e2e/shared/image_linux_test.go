package shared

import (
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/e2e/harness"
)

func TestTheImageDeploysTheExampleUnderTheChartsRights(t *testing.T) {
	t.Parallel()
	deployThroughImage(t, harness.Binary)
}

func deployThroughImage(t *testing.T, binary string) {
	e := newTeam(t)
	repository, digest := e.buildImage(binary)
	install := func(home, rbac string) *pod {
		e.Must("upgrade", "--install", "workers", filepath.Join(harness.Root(), "deploy", "chart"), "--namespace", home, "--create-namespace", "--wait", "--set", rbac,
			"--set", "cluster="+home+",image.repository="+repository+",image.digest="+digest+",temporal.address="+e.server.Address)
		deployment, err := e.Kube.AppsV1().Deployments(home).Get(t.Context(), "workers", metav1.GetOptions{})
		e.Check(err)
		return e.startPod(home, deployment.Spec.Template.Spec)
	}
	job := e.job.With("HELM_NAMESPACE=")
	job.Dir = filepath.Join(harness.Root(), "examples", "shop")
	const apps = "--selector=tier!=platform"

	everywhere := install(e.Namespace+"-all", "rbac.clusterWide=true")
	admin := job.With("HELMFLOW_CLUSTER=" + everywhere.namespace)
	admin.Must("deploy", "-o", "json").Phases("operator:deployed database:deployed api:deployed frontend:deployed")
	admin.Must("plan", "--exit-code")
	admin.Must("destroy", "--yes", apps)
	logged := everywhere.terminate().Exits(0).NeverSays(`"level":"ERROR"`).Says(`"level":"WARN","msg":"there is no policy`)
	if warnings := strings.Count(logged.Stderr, `"level":"WARN"`); warnings != 1 {
		t.Errorf("the worker has warned %d times:\n%s", warnings, logged.Stderr)
	}

	confined := install(e.Namespace+"-shop", "rbac.namespaces={shop}")
	team := job.With("HELMFLOW_CLUSTER=" + confined.namespace)
	team.Must("deploy", apps, "-o", "json").Phases("database:deployed api:deployed frontend:deployed")
	team.Run("deploy", "--selector=tier=platform").Exits(1).Says("--allowed-namespaces")

	confined.rotateToken()()
	team.Must("deploy", apps, "--set-string", "api:image.tag=2.0.0", "-o", "json").Phases("database:unchanged api:deployed frontend:unchanged")
	team.Must("destroy", "--yes", apps)
	confined.terminate().Exits(0)
}
