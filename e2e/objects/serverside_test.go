package objects_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
)

// methodLab is a lab whose test says how it is applied, whatever -mode is.
func methodLab(t *testing.T, fields ...string) *lab {
	t.Helper()
	l := newLab(t, fields...)
	l.mode = harness.Helm3
	return l
}

// wantWriters checks by which operations Helm's manager holds an object's fields.
func (l *lab) wantWriters(object, want string) {
	l.T.Helper()
	if got := l.get(object, `.metadata.managedFields[?(@.manager=="helm")].operation`, "--show-managed-fields"); got != want {
		l.T.Errorf("%s is written by %q, want %q", object, got, want)
	}
}

// wantMethods checks what Helm 4 makes of each revision's record.
func (l *lab) wantMethods(want ...string) {
	l.T.Helper()
	var got []string
	for i := range l.Records("r") {
		_, method, _ := strings.Cut(l.Tool("helm4", "get", "metadata", "r", "--revision", fmt.Sprint(i+1)).Exits(0).Stdout, "APPLY_METHOD: ")
		got = append(got, strings.Fields(method)[0])
	}
	if !slices.Equal(got, want) {
		l.T.Errorf("the revisions are %v, want %v", got, want)
	}
}

const server, client = "server-side", "client-side"

func TestAConflictIsNamedByThePlanAndTheDeployAndTakenOnlyByForce(t *testing.T) {
	l := methodLab(t, "helmVersion: 4, values: [{secret: hunter2}]")
	chart := func(value string) []string {
		return []string{secret("s", "stringData: {a: '{{ .Values.secret }}'}"), deployment("", "env: [{name: A, value: "+value+"}], args: ["+value+"]", "")}
	}
	l.deploy(chart("one")...)
	l.as("tuner", "set", "env", "deploy/w", "A=tuned", "B=theirs")
	names := []string{"Deployment/w", `"tuner"`, `.spec.template.spec.containers[name="main"].env[name="A"].value`, "forceConflicts"}
	l.holds(chart("two")...).Run("plan").Exits(1).Says("this will fail").Says(names...)
	failed := l.Run("deploy", "-o", "json").Exits(1).Release("r")
	if failed.Reason != api.ReasonConflict || slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(failed.Message, name) }) {
		t.Errorf("got %s: %s", failed.Reason, failed.Message)
	}
	l.want("deploy/w", "..containers[0].args[0]", "one")
	l.fields += ", forceConflicts: true"
	l.holds(chart("two")...).Must("plan").NeverSays("this will fail")
	l.Must("deploy")
	l.want("deploy/w", "..containers[0].env[*].value", "two theirs")
}

func TestAReleaseChangesItsMethodAndBackWithNothingLeftOver(t *testing.T) {
	l := methodLab(t)
	step := func(method, key string) harness.Result {
		l.fields = method
		l.holds(configMap("a", "data: {same: "+key+", "+key+": x}"), secret("s", "stringData: {"+key+": x}"), deployment("", "env: [{name: "+key+"}]", ""))
		l.Must("plan").NeverSays("fail")
		result := l.Must("deploy")
		l.want("cm/a", ".data", `{"`+key+`":"x","same":"`+key+`"}`)
		l.want("secret/s", ".data", `{"`+key+`":"eA=="}`)
		l.want("deploy/w", "..containers[0].env[*].name", key)
		l.Must("drift", "--exit-code")
		return result
	}
	step("", "a")
	step("helmVersion: 4", "b")
	step("serverSideApply: true", "c")
	l.wantWriters("deploy/w", "Apply")
	step("helmVersion: 4", "d").NeverSays("client-side")
	step("", "e").Says("revision 4 was applied server-side", "serverSideApply: true")
	step("serverSideApply: true", "f")
	l.wantWriters("cm/a", "Apply")
	l.Must("rollback", l.Namespace+"/r", "2")
	l.Must("rollback", l.Namespace+"/r", "3")
	l.want("cm/a", ".data", `{"c":"x","same":"c"}`)
	l.wantWriters("cm/a", "Apply")
	l.wantMethods(client, client, server, server, client, server, client, server)
}

func TestAChangeOfMethodAloneMakesOneRevisionAndRestartsNothing(t *testing.T) {
	l := methodLab(t)
	l.deploy(deployment("", "", ""))
	l.fields = "serverSideApply: true"
	l.deploy(deployment("", "", ""))
	l.Must("deploy", "-o", "json").Phases("r:unchanged")
	l.want("deploy/w", ".metadata.generation", "1")
	l.wantMethods(client, server)
}

func TestServerSideDriftIsFoundAndCorrectedWithoutALaterConflict(t *testing.T) {
	l := methodLab(t, "helmVersion: 4, drift: {mode: correct, ignore: [{target: {name: b}, paths: [/data/free]}]}")
	chart := func(value string) []string {
		return []string{configMap("a", "data: {k: "+value+"}"), configMap("b", "data: {k: "+value+", free: x}"), configMap("c", "data: {k: "+value+"}")}
	}
	l.deploy(chart("one")...)
	l.Kubectl("patch", "cm/a", "-p", `{"data":{"k":"edited","theirs":"x"}}`)
	l.Kubectl("patch", "cm/b", "-p", `{"data":{"k":"edited","free":"edited"}}`)
	l.Kubectl("delete", "cm/c")
	l.Run("drift", "--exit-code").Exits(5).Says("/data/k", "kubectl-patch").NeverSays("/data/theirs", "/data/free")
	l.Must("deploy")
	l.want("cm/a", ".data", `{"k":"one","theirs":"x"}`)
	l.want("cm/b", ".data", `{"free":"edited","k":"one"}`)
	for _, name := range []string{"a", "b", "c"} {
		l.wantWriters("cm/"+name, "Apply")
	}
	l.Kubectl("patch", "cm/b", "-p", `{"data":{"free":"x"}}`)
	l.deploy(chart("two")...)
	l.WantHistory("r", "1:superseded 2:deployed")
}

func TestWhatOnlyServerSideApplyRefusesFailsAtOnceWithTheWayOut(t *testing.T) {
	for name, object := range map[string]string{
		"an unknown field": deployment("replcias: 2", "", ""), "a repeated key": deployment("", "env: [{name: A}, {name: A}]", ""),
	} {
		t.Run(name, func(t *testing.T) {
			l := methodLab(t, "helmVersion: 4")
			l.holds(object).Run("plan").Exits(1).Says("this will fail", "serverSideApply: false")
			l.Run("deploy").Exits(1).Says("Deployment/w", "serverSideApply: false")
			l.fields += ", serverSideApply: false"
			l.deploy(object)
		})
	}
}

func TestAnApplyThatMeansToCreateTakesNobodysObject(t *testing.T) {
	l := methodLab(t, "helmVersion: 4")
	deploy := l.holds(job(annotated("j", hook("pre-install")), "", "hold"), configMap("a", "data: {ours: x}")).Start("deploy")
	l.AwaitRunning("job=j")
	l.create(configMap("a", "data: {theirs: x}"))
	l.Finish("job=j", true)
	deploy.Wait().Exits(1).Says("invalid ownership metadata")
	l.want("cm/a", ".data", `{"theirs":"x"}`)
}

func TestTakingOwnershipIsNoConflict(t *testing.T) {
	l := methodLab(t, "helmVersion: 4, takeOwnership: true")
	l.create(configMap("a, labels: {app.kubernetes.io/managed-by: kustomize}, annotations: {meta.helm.sh/release-name: other}", "data: {k: v}"))
	l.deploy(configMap("a", "data: {k: v}"))
	l.want("cm/a", ".metadata.annotations", `{"meta.helm.sh/release-name":"r","meta.helm.sh/release-namespace":"NS"}`)
}

func TestWhatFluxHasWrittenForTheReleaseIsNoConflict(t *testing.T) {
	l := methodLab(t, "serverSideApply: true")
	owned := "a, labels: {app.kubernetes.io/managed-by: Helm}, annotations: {meta.helm.sh/release-name: r, meta.helm.sh/release-namespace: NS}"
	l.Write("flux.yaml", l.manifest(configMap(owned, "data: {k: old}")))
	l.as("helm-controller", "apply", "--server-side", "-f", "flux.yaml")
	l.deploy(configMap("a", "data: {k: new}"))
	l.want("cm/a", ".data.k", "new")
}

func TestAFieldThatTheChartDropsGoesAlthoughAPersonHasEditedIt(t *testing.T) {
	l := methodLab(t, "helmVersion: 4")
	l.deploy(configMap("a", "data: {edited: x, handed: x, stays: x}"), deployment("replicas: 0", "args: [a]", "nodeSelector: {pool: a}"))
	l.Kubectl("patch", "cm/a", "-p", `{"data":{"edited":"z"}}`)
	l.Kubectl("patch", "deploy/w", "-p", `{"spec":{"template":{"spec":{"nodeSelector":{"pool":"z"},"containers":[{"name":"main","args":["z"]}]}}}}`)
	l.Write("handed.yaml", configMap("a", "data: {handed: x}"))
	l.Kubectl("apply", "--server-side", "-f", "handed.yaml")
	l.deploy(configMap("a", "data: {stays: x}"), deployment("replicas: 0", "", ""))
	l.want("cm/a", ".data", `{"handed":"x","stays":"x"}`)
	l.want("deploy/w", ".spec.template.spec.nodeSelector}{.spec.template.spec.containers[0].args", "")
}

func TestAConflictKeepsNoBadVersionFromBeingRolledBack(t *testing.T) {
	l := methodLab(t, "helmVersion: 4, onUpgradeFailure: rollback")
	chart := func(replicas, version string) string {
		return deployment("replicas: "+replicas, "args: ["+version+"], env: [{name: A.b, value: '"+replicas+"'}]", "")
	}
	l.deploy(chart("1", "good"))
	l.Kubectl("scale", "deploy/w", "--replicas=2")
	l.Kubectl("set", "env", "deploy/w", "A.b=2")
	l.holds(chart("2", "bad"), refused).Run("deploy", "-o", "json").Exits(1).Phases("r:rolled-back").Says(`.spec.replicas as \"kubectl\" has set it`)
	l.want("deploy/w", ".spec.replicas} {..containers[0].args[0]} {..containers[0].env[0].value", "2 good 2")
	l.Run("rollback", l.Namespace+"/r", "3").Exits(1).Says("--force-conflicts")
}

func TestReplicasThatAreKeptForAnAutoscalerOutliveHelm4sNextUpgrade(t *testing.T) {
	l := methodLab(t, "helmVersion: 4")
	scaler := object("autoscaling/v2", "HorizontalPodAutoscaler", "h", "spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: w}}")
	l.deploy(deployment("replicas: 3", "", ""))
	l.deploy(deployment("", "", ""), scaler)
	l.holds(deployment("", "args: [a]", ""), scaler).Tool("helm4", "upgrade", "r", "./c").Exits(0)
	l.want("deploy/w", ".spec.replicas", "3")
	l.deploy(deployment("replicas: 2", "", ""))
	l.want("deploy/w", ".spec.replicas", "2")
}
