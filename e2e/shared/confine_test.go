package shared

import (
	"fmt"
	"strings"
	"testing"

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
