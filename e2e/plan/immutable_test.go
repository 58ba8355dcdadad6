package plan_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// workload is a template for one whose selector has the value "selector", from the fields of its spec.
func workload(kind, fields string) string {
	return `---
apiVersion: apps/v1
kind: ` + kind + `
metadata: {name: app}
spec:
  selector: {matchLabels: {app: "{{ .Values.selector }}"}}
  template:
    metadata: {labels: {app: "{{ .Values.selector }}"}}
    spec: {containers: [{name: app, image: "registry.example.com/app:1"}]}
  ` + fields + "\n"
}

const selectingService = `---
{apiVersion: v1, kind: Service, metadata: {name: app}, spec: {selector: {app: "{{ .Values.selector }}"}, ports: [{port: 80}]}}
`

func uidOf(e *harness.Env, object string) string {
	e.T.Helper()
	return e.Kubectl("get", object, "--ignore-not-found", "-o", "jsonpath={.metadata.uid}")
}

func TestAnImmutableFieldFailsBeforeTheFirstWriteUnlessTheObjectIsRecreated(t *testing.T) {
	t.Parallel()
	harness.InEachMode(t, func(t *testing.T, mode harness.Mode) {
		t.Parallel()
		e := harness.New(t)
		e.Chart("c", selectingService+workload("DaemonSet", ""))
		stack := func(fields string) { e.Stack("releases: [{name: r, chart: ./c, " + mode.And(fields) + "}]") }
		selector := func() string {
			return e.Kubectl("get", "service/app", "daemonset/app", "-o", "jsonpath={..spec.selector..app}")
		}
		stack("set: [selector=old]")
		e.Must("deploy")

		stack("set: [selector=new]")
		e.Run("plan").Exits(1).Says("this will fail", "DaemonSet/app", "spec.selector", "onImmutableChange: recreate")
		e.Run("deploy").Exits(1).Says("spec.selector", "--recreate")
		require.Equal(t, "old old", selector())
		e.WantDid("patch", "services", 0)

		e.Must("plan", "--recreate", "--summary").Says("DESTRUCTIVE: recreate DaemonSet", "its pods keep running")
		old := e.Kubectl("get", "pods", "-o", "name")
		e.Must("deploy", "--recreate").Says("DaemonSet/app is recreated")
		e.Eventually("the old pod is replaced", func() bool { return uidOf(e, old) == "" })
		require.Equal(t, "new new", selector())
		e.Must("deploy").Says("unchanged")

		e.Must("rollback", e.Namespace+"/r", "1")
		require.Equal(t, "old old", selector())
	})
}

func TestUpgradeRecreatesOnlyIfAsked(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("c", workload("Deployment", ""))
	e.Must("upgrade", "--install", "r", "./c", "--set", "selector=old", "--wait")
	pod := e.Kubectl("get", "pods", "-o", "name")
	e.Run("upgrade", "r", "./c", "--set", "selector=new").Exits(1)
	e.WantHistory("r", "1:deployed 2:failed")
	e.Must("upgrade", "r", "./c", "--set", "selector=new", "--recreate", "--wait")
	e.Eventually("the new Deployment has replaced the old pod", func() bool { return uidOf(e, pod) == "" })
}

func TestARecreatedStatefulSetKeepsItsPodsAndItsClaims(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("c", workload("StatefulSet", `persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: {{ .Values.size }} }}}}]`))
	deploy := func(size string) harness.Result {
		e.Stack("releases: [{name: r, chart: ./c, onImmutableChange: recreate, set: [selector=db, size=" + size + "]}]")
		return e.Must("deploy")
	}
	deploy("1Gi")
	set, pod, claim := uidOf(e, "statefulset/app"), uidOf(e, "pod/app-0"), uidOf(e, "pvc/data-app-0")
	deploy("2Gi").Says("spec.volumeClaimTemplates", "it keeps its claims, and its pods until")
	require.NotEqual(t, set, uidOf(e, "statefulset/app"))
	require.Equal(t, []string{pod, claim}, []string{uidOf(e, "pod/app-0"), uidOf(e, "pvc/data-app-0")})
}

func claim(name, class string) string {
	return `---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: ` + name + `},
  spec: {storageClassName: ` + class + `, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
`
}

func TestWhatHoldsDataIsNeverRecreated(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack("releases: [{name: r, chart: ./c, wait: false, onImmutableChange: recreate}]")
	const settings = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: %s}}"
	e.Chart("c", claim("data", "slow")+fmt.Sprintf(settings, "old"))
	e.Must("deploy")
	e.Kubectl("patch", "configmap/settings", "-p", `{"immutable": true, "data": {"theirs": "x"}}`)
	e.Chart("c", claim("data", "fast")+fmt.Sprintf(settings, "new"))
	e.Run("plan").Exits(1).Says("never recreated, as it holds data", "never recreated, as somebody has added keys")
	e.Run("deploy").Exits(1).Says("it is never recreated")
	e.WantDid("delete", "persistentvolumeclaims", 0)
}

func TestAServiceIsNotRecreatedWithAPortThatAnotherHolds(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	const service = "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s, ports: [{port: 80, nodePort: %s}]}}"
	apply(e, fmt.Sprintf(service, "other", "type: NodePort", "null"))
	e.Stack("releases: [{name: r, chart: ./c, onImmutableChange: recreate}]")
	e.Chart("c", fmt.Sprintf(service, "app", "clusterIP: None", "null"))
	e.Must("deploy")
	e.Chart("c", fmt.Sprintf(service, "app", "type: NodePort", e.Kubectl("get", "service/other", "-o", "jsonpath={..nodePort}")))
	e.Run("deploy").Exits(1).Says("is left as it is")
	e.WantDid("delete", "services", 0)
}

func TestAHookMayClearTheWay(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("c", workload("Deployment", "")+`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: clear}, rules: [{apiGroups: [apps], resources: [deployments], verbs: [delete]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: clear, labels: {hook: clear}, annotations: {helm.sh/hook: pre-upgrade, sim.helmflow.io/outcome: hold}}
spec: {serviceAccountName: default, restartPolicy: Never, containers: [{name: clear, image: "registry.example.com/kubectl:1"}]}
`)
	e.Stack("releases: [{name: r, chart: ./c, set: [selector=old]}]")
	e.Must("deploy")
	e.Stack("releases: [{name: r, chart: ./c, set: [selector=new]}]")
	e.Must("plan").Says("unless a hook clears the way")
	deploy := e.Start("deploy")
	e.AwaitRunning("hook=clear")
	e.Kubectl("delete", "deployment/app")
	e.Finish("hook=clear", true)
	deploy.Wait().Exits(0)
}

func TestAnOrdinaryUpgradeAsksForNoDryRun(t *testing.T) {
	t.Parallel()
	harness.InEachMode(t, func(t *testing.T, mode harness.Mode) {
		e := harness.New(t)
		e.Chart("c", selectingService+workload("Deployment", "replicas: {{ .Values.replicas }}"))
		for _, replicas := range []string{"1", "2"} {
			e.Stack("releases: [{name: r, chart: ./c, " + mode.And("set: [selector=a, replicas="+replicas+"]") + "}]")
			e.Must("deploy")
		}
		for _, event := range e.Cluster.Audit(testcluster.AuditFilter{User: e.User.Name}) {
			require.False(t, event.DryRun, event.URI)
		}
	})
}

func TestACRDThatDropsAStoredVersionHasItsObjectsRewritten(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	versions := func(names ...string) {
		text := crd(e, "")
		head, version, _ := strings.Cut(text, "  versions:\n")
		text = head + "  versions:\n"
		for i, name := range names {
			text += strings.NewReplacer("name: v1", "name: "+name, "storage: true", fmt.Sprint("storage: ", i == 0)).Replace(version)
		}
		e.Write("c/crds/widgets.yaml", text)
	}
	e.Chart("c", "")
	e.Stack("releases: [{name: r, chart: ./c, crds: update}]")
	versions("v1beta1")
	e.Must("deploy")
	apply(e, "{apiVersion: "+group(e)+"/v1beta1, kind: Widget, metadata: {name: w}, spec: {size: 3}}")

	versions("v1")
	e.Run("plan").Exits(1).Says("first deploy a version of the chart that has both v1beta1 and v1")
	e.Run("deploy").Exits(1).Says("first deploy a version of the chart that has both")
	versions("v1beta1", "v1")
	e.Must("deploy")
	e.Write("c/crds/widgets.yaml", crd(e, "size: {type: nmber}"))
	e.Run("plan").Exits(1).Says("nmber")
	versions("v1")
	e.Chart("c", "{apiVersion: "+group(e)+"/v1beta1, kind: Widget, metadata: {name: own}}")
	e.Run("plan").Exits(1).Says("Widget/own is in the version v1beta1")
	e.Run("deploy").Exits(1).Says("Widget/own is in the version v1beta1")
	e.Chart("c", "")
	e.Must("plan").Says("rewritten from v1beta1 to v1")
	e.Must("deploy")
	require.JSONEq(t, `["v1"]`, e.Kubectl("get", "crd", "widgets."+group(e), "-o", "jsonpath={.status.storedVersions}"))
	require.Contains(t, e.Kubectl("get", "--raw", "/apis/"+group(e)+"/v1/namespaces/"+e.Namespace+"/widgets/w"), `"size":3`)
}

func TestAPlanSeesACustomResourcesImmutableFieldWhileItsCRDChanges(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	const fixed = `class: {type: string, x-kubernetes-validations: [{rule: "self == oldSelf"}]}`
	e.Write("c/crds/widgets.yaml", crd(e, fixed))
	e.Chart("c", "{apiVersion: "+group(e)+`/v1, kind: Widget, metadata: {name: w}, spec: {class: "{{ .Values.class }}"}}`)
	e.Stack("releases: [{name: r, chart: ./c, wait: false, crds: update, set: [class=old]}]")
	e.Must("deploy")
	e.Must("deploy", "--redeploy")
	for _, write := range e.Writes() {
		require.False(t, write.Resource == "customresourcedefinitions" && write.Verb == "patch", "an unchanged CRD is patched")
	}
	e.Kubectl("annotate", "widgets."+group(e), "w", "note=by-hand")
	require.Regexp(t, `- +note: by-hand`, e.Must("plan", "--set", "r:class=new", "--recreate").Stdout)
	e.Write("c/crds/widgets.yaml", crd(e, fixed+", size: {type: integer}"))
	e.Run("plan", "--set", "r:class=new").Exits(1).Says("spec.class")
	e.Must("plan", "--set", "r:class=new", "--recreate").Says("DESTRUCTIVE: recreate Widget")
	e.Write("c/crds/widgets.yaml", crd(e, "class: {type: string}"))
	e.Must("plan", "--set", "r:class=new").Says("unless its new CRD allows it")
}

func TestAPasswordThatTheChartLooksUpAndAWorkloadToKeepAreNeverRecreated(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("c", password+strings.Replace(workload("Deployment", ""), "{name: app}", "{name: app, annotations: {helm.sh/resource-policy: keep}}", 1))
	e.Stack("releases: [{name: r, chart: ./c, onImmutableChange: recreate, set: [selector=old]}]")
	e.Must("deploy")
	for change, why := range map[string]string{"r:type=example.com/other": "the chart reads its values from it", "r:selector=new": "resource-policy"} {
		e.Run("plan", "--set", change).Exits(1).Says("never recreated", why)
		e.Run("deploy", "--set", change).Exits(1).Says("never recreated", why)
	}
}

func TestAnUninstallTakesThePodsOfAWorkloadWhoseRecreationWasCutShort(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("c", workload("Deployment", ""))
	e.Stack("releases: [{name: r, chart: ./c, onImmutableChange: recreate, set: [selector=old]}]")
	e.Must("deploy")
	var reached atomic.Bool
	e.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if r.Resource != "replicasets" {
			return faultproxy.Pass()
		}
		reached.Store(uidOf(e, "deployment/app") == "")
		return faultproxy.Unavailable()
	})
	deploy := e.Start("deploy", "--set", "r:selector=new")
	e.Eventually("the old Deployment is gone", reached.Load)
	deploy.Kill()
	e.Proxy.Intercept(nil)
	e.Must("destroy", "--yes")
	e.Eventually("no pod is left", func() bool { return e.Kubectl("get", "pods,replicasets", "-o", "name") == "" })
}

func TestNoStoredVersionIsDroppedWhileAnObjectHasAFieldThatWouldBeLost(t *testing.T) {
	t.Parallel()
	version := func(name, served, storage, fields string) string {
		return `{name: ` + name + `, served: ` + served + `, storage: ` + storage +
			`, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {size: {type: integer}, ` + fields + `}}}}}}`
	}
	const old = "old: {type: string}"
	for name, c := range map[string]struct{ served, liveFields, spec, says string }{
		"the live schema lacks it":      {"true", "", "old: x", "no place for spec.old"},
		"only the new chart's lacks it": {"true", old, "old: x", "no place for spec.old"},
		"its version is not served":     {"false", "", "old: x", "no place for spec.old"},
		"no object has it":              {"false", "", "size: 1", "rewritten"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			versions := func(all ...string) {
				e.Write("c/crds/widgets.yaml", `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.`+group(e)+`},
  spec: {group: `+group(e)+`, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [`+strings.Join(all, ", ")+`]}}`)
			}
			e.Chart("c", "")
			e.Stack("releases: [{name: r, chart: ./c, crds: update}]")
			versions(version("v1beta1", "true", "true", old))
			e.Must("deploy")
			apply(e, "{apiVersion: "+group(e)+"/v1beta1, kind: Widget, metadata: {name: w}, spec: {"+c.spec+"}}")
			versions(version("v1beta1", c.served, "false", old), version("v1", "true", "true", c.liveFields))
			e.Must("deploy")
			versions(version("v1", "true", "true", ""))
			e.Run("plan").Says(c.says)
		})
	}
}
