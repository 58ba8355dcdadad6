package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
)

func TestAReleaseWaitsForWhatItRequires(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stack := func(version, timeout string) {
		e.Stack(fmt.Sprintf(`releases: [{name: r, chart: ./app, timeout: %s, requires: [{release: %s/platform, version: "%s"}]}]`, timeout, e.Namespace, version))
	}
	stack(">=1", "1s")
	e.Run("plan").Exits(1).Says("platform >=1, which is not installed")
	require.Equal(t, api.ReasonRequires, e.Run("deploy", "-o", "json").Exits(1).Release("r").Reason)
	e.WantHistory("r", "")

	stack(">=1", "5m")
	deploy := e.Start("deploy")
	deploy.Await("waiting for .*platform")
	e.Helm("install", "platform", "./app")
	deploy.Wait().Exits(0)

	stack(">=2", "1s")
	e.Must("deploy").Says("unchanged")
	e.Run("deploy", "--set", "r:message=new").Exits(1).Says("which runs app-1.0.0")
	e.Stack(`releases: [{name: r, chart: ./app, timeout: 5s, drift: {mode: correct}, requires: [{release: ` + e.Namespace + `/absent}]}]`)
	e.Kubectl("delete", "configmap/r")
	e.Must("deploy")
	require.NotEmpty(t, uidOf(e, "configmap/r"))

	stack("1.x", "1s")
	e.Chart("next", "")
	e.Write("next/Chart.yaml", "{apiVersion: v2, name: app, version: 2.0.0}")
	e.Write("next/templates/all.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: Not_A_Name}}")
	e.Tool("helm3", "upgrade", "platform", "./next").Exits(1)
	e.Run("deploy", "--set", "r:message=new").Exits(1).Says("app-2.0.0")
}

func TestADestroyNamesWhatItLeavesAndPurgesItIfAsked(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	preview := e.Namespace + "-preview"
	e.Chart("c", workload("StatefulSet",
		"volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"))
	const hook = "{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s, annotations: {helm.sh/hook: pre-install}}}"
	e.Write("c/templates/hook.yaml", fmt.Sprintf(hook, "ours", `"{{ .Release.Namespace }}"`))
	e.Stack(`defaults: {createNamespace: true, set: [selector=db]}
releases: [{name: own, chart: ./c, namespace: ` + preview + `}, {name: guest, chart: ./c}]`)
	e.Must("deploy")
	writes := len(e.Writes())
	e.Must("destroy", "--dry-run").Says("keep PersistentVolumeClaim "+preview+"/data-app-0", "keep Namespace "+preview)
	e.Must("destroy", "--dry-run", "--purge").Says("DESTRUCTIVE: delete Namespace " + preview)
	require.Len(t, e.Writes(), writes)

	e.Must("destroy", "--yes").Says("data-app-0 stays", "Namespace "+preview+" stays", "--purge")
	require.NotEmpty(t, uidOf(e, "pvc/data-app-0"))
	e.Chart("other", fmt.Sprintf(hook, "theirs", preview))
	e.Must("upgrade", "--install", "other", "./other")
	e.Must("destroy", "--yes", "--purge").Says("Secret " + preview + "/theirs").NeverSays("Deleted Namespace")
	e.Kubectl("delete", "secret/theirs", "--namespace", preview)
	e.NewMachine().Must("destroy", "--yes", "--purge").Says("Deleted Namespace " + preview).NeverSays("Deleted Namespace " + e.Namespace + "\n")
	e.Eventually("both are gone", func() bool { return uidOf(e, "pvc/data-app-0")+uidOf(e, "namespace/"+preview) == "" })
}

func TestASummaryHasALineForEachReleaseAndSaysWhatIsBlocked(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("c", workload("Deployment", ""))
	stack := func(selector string) {
		e.Stack("releases: [{name: a, chart: ./c, set: [selector=" + selector + "]}, {name: b, chart: ./app, needs: [a], set: [message=" + selector + "]}]")
	}
	stack("old")
	require.Less(t, strings.Count(e.Must("diff", "--summary").Stdout, "\n"), 8)
	e.Must("deploy")
	stack("new")
	e.Run("plan", "--summary").Exits(1).Says("will fail", "blocked by "+e.Namespace+"/a", "spec.selector").NeverSays("@@")
}

func TestAPurgeTakesTheClaimsOfEveryRevisionAndNobodyElses(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack(`releases: [{name: r, chart: ./c, set: [selector=db]}]
environments: {production: {clusters: [{name: ` + e.Context() + `}]}, preview: {clusters: [{name: ` + e.Context() + `}]}}`)
	e.Chart("c", workload("StatefulSet", "replicas: 4\n  "+claimTemplate))
	e.Must("deploy", "-e", "production")
	apply(e, claim("data-app-20270104", "slow")+`---
{apiVersion: batch/v1, kind: Job, metadata: {name: export}, spec: {suspend: true, template: {spec: {restartPolicy: Never,
  volumes: [{name: v, persistentVolumeClaim: {claimName: data-app-3}}], containers: [{name: a, image: "registry.example.com/app:1"}]}}}}`)
	e.Chart("c", "")
	e.Must("deploy", "-e", "production")
	e.Must("destroy", "--yes", "-e", "production").Says("data-app-0")
	e.Kubectl("delete", "pvc/data-app-1")
	apply(e, claim("data-app-1", "slow"))
	apply(e, strings.Replace(strings.ReplaceAll(workload("Deployment", "replicas: 0"), "{{ .Values.selector }}", "x"),
		"spec: {containers", "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data-app-2}}], containers", 1))
	left := func() string {
		return e.Kubectl("get", "pvc", "-o", "go-template={{range .items}}{{if not .metadata.deletionTimestamp}}{{.metadata.name}} {{end}}{{end}}")
	}
	e.Must("destroy", "--yes", "--purge", "-e", "preview")
	require.Equal(t, "data-app-0 data-app-1 data-app-2 data-app-20270104 data-app-3 ", left())
	e.Eventually("the pods are gone", func() bool { return e.Kubectl("get", "pods", "-o", "name") == "" })
	e.Must("destroy", "--yes", "--purge", "-e", "production")
	require.Equal(t, "data-app-1 data-app-2 data-app-20270104 data-app-3 ", left())
}

func TestAPurgeSparesTheClaimsOfAStatefulSetThatTheReleaseNeverMade(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	apply(e, claim("data-app-0", "slow"))
	e.Chart("c", workload("StatefulSet", claimTemplate)+failingHook)
	e.Stack("releases: [{name: r, chart: ./c, set: [selector=db]}]")
	e.Run("deploy").Exits(1)
	e.Must("destroy", "--yes", "--purge").NeverSays("data-app-0")

	e.Helm("install", "r", "./c", "--set", "selector=db", "--no-hooks")
	e.Helm("uninstall", "r", "--keep-history")
	e.Must("destroy", "--dry-run", "--purge").NeverSays("data-app-0")
}

func TestAPurgeTakesTheClaimsThatARecreationHasOrphaned(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	set := workload("StatefulSet", "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}\n  "+claimTemplate)
	e.Stack("releases: [{name: r, chart: ./c, onImmutableChange: recreate, set: [selector=db]}]")
	for _, name := range []string{"data", "store"} {
		e.Chart("c", strings.Replace(set, "name: data", "name: "+name, 1))
		e.Must("deploy")
	}
	e.Must("destroy", "--yes", "--purge").Says("Deleted PersistentVolumeClaim " + e.Namespace + "/data-app-0")
}

func TestASummaryHasEachContainersImageAndTheClaimsThatScalingDeletes(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	set := workload("StatefulSet", "replicas: {{ .Values.replicas }}\n  persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n  "+claimTemplate)
	e.Chart("c", strings.Replace(set, "containers: [", `containers: [{name: a, image: "registry.example.com/app:{{ .Values.tag }}"}, {name: b, image: "registry.example.com/app:2"}, `, 1))
	e.Stack("releases: [{name: r, chart: ./c, set: [selector=db, replicas=2, tag=1]}]")
	e.Must("deploy")
	e.Must("plan", "--summary", "--set", "r:replicas=1,tag=2").Says("DESTRUCTIVE: delete PersistentVolumeClaim "+e.Namespace+"/data-app-1", "registry.example.com/app 1 → 2")
	e.Chart("shifted", workload("StatefulSet", "replicas: 2\n  ordinals: {start: 1}\n  "+
		"persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n  "+claimTemplate))
	e.Write("shifted.yaml", "{apiVersion: helmflow/v1, name: "+e.Namespace+", releases: [{name: r, chart: ./shifted, set: [selector=db]}]}")
	e.Must("plan", "--summary", "-f", "shifted.yaml").Says("delete PersistentVolumeClaim " + e.Namespace + "/data-app-0")
	e.Must("plan", "--summary", "--recreate", "--set", "r:replicas=1,selector=new").
		Says("recreate StatefulSet", "delete PersistentVolumeClaim "+e.Namespace+"/data-app-1")
}
