package shared

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

func TestAConfinedWorkerTouchesNoOtherNamespace(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	other := e.Namespace + "-other"
	e.CreateNamespace(other)
	e.Kubectl("create", "secret", "generic", "theirs", "--namespace", other, "--from-literal=values.yaml=message: "+marker)
	e.worker("--allowed-namespaces", e.Namespace)
	const configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x, %s}\n"
	e.Chart("object", fmt.Sprintf(configMap, "namespace: "+other))
	e.Chart("hook", fmt.Sprintf(configMap, "namespace: "+other+", annotations: {helm.sh/hook: pre-install}"))
	e.Chart("lookup", `{{ lookup "v1" "Secret" "`+other+`" "theirs" | toJson | fail }}`)
	e.Chart("lookup-all", `{{ lookup "v1" "Secret" "" "" | toJson | fail }}`)
	e.Chart("global", "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: "+other+"}")
	e.Stack(strings.ReplaceAll(`releases:
  - {name: inside, chart: ./app}
  - {name: release, chart: ./app, namespace: OTHER}
  - {name: object, chart: ./object}
  - {name: hook, chart: ./hook}
  - {name: values, chart: ./app, valuesFrom: [{secret: OTHER/theirs, optional: true}]}
  - {name: lookup, chart: ./lookup}
  - {name: lookup-all, chart: ./lookup-all}
  - {name: global, chart: ./global}`, "OTHER", other))

	result := e.job.Run("deploy", "-o", "json").Exits(1).NeverSays(marker)
	e.WantHistory("inside", "1:deployed")
	for _, release := range result.Status().Releases[1:] {
		if release.Phase != "failed" || !strings.Contains(release.Message, "--allowed-namespaces") {
			t.Errorf("%s is %s: %s", release.Name, release.Phase, release.Message)
		}
		e.WantHistory(release.Name, "")
	}
	if requests := e.Cluster.Audit(testcluster.AuditFilter{User: e.User.Name, Namespace: other}); len(requests) > 0 {
		t.Errorf("the worker asked %+v", requests)
	}
}

func TestTheWorkerChartGivesAWorkerWhatItNeeds(t *testing.T) {
	t.Parallel()
	for name, rbac := range map[string]string{"cluster-wide": "rbac.clusterWide=true", "listed namespaces": "rbac.namespaces={NS}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newTeam(t)
			home := e.Namespace + "-workers"
			e.Must("upgrade", "--install", "workers", filepath.Join(harness.Root(), "deploy", "chart"), "--namespace", home, "--create-namespace", "--wait",
				"--set", "cluster="+e.Namespace+",image.repository=registry.example.com/helmflow,image.tag=1.0.0,temporal.address="+e.server.Address,
				"--set", strings.ReplaceAll(rbac, "NS", e.Namespace))

			deployment, err := e.Kube.AppsV1().Deployments(home).Get(t.Context(), "workers", metav1.GetOptions{})
			e.Check(err)
			pod := deployment.Spec.Template.Spec
			token, err := e.Cluster.ServiceAccountToken(t.Context(), home, pod.ServiceAccountName)
			e.Check(err)
			kubeconfig, err := e.Cluster.KubeconfigFor(token, "pod")
			e.Check(err)
			container := e.With()
			container.Vars = nil
			for _, variable := range pod.Containers[0].Env {
				container.Vars = append(container.Vars, variable.Name+"="+variable.Value)
			}
			container.With("HOME="+t.TempDir(), "KUBECONFIG="+kubeconfig).Serve(pod.Containers[0].Args...)

			deploy := e.startDAG()
			e.Finish(migration, true)
			e.wantOnce(deploy.Wait())
			e.job.Must("plan", "--exit-code")
			e.job.Must("destroy", "--yes")
			e.WantHistory("api", "")
		})
	}
}
