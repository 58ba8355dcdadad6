package parity_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

// The tests here hold both sides of lines in docs/helm-differences.md.

// apart is upgrade for a step that leaves different things behind.
func (w *twin) apart(ourCode, helmsCode int, args ...string) (ours, helms harness.Result) {
	w.T.Helper()
	args = append([]string{"upgrade", "--install", "r"}, args...)
	ours, helms = w.both(args, args)
	return ours.Exits(ourCode), helms.Exits(helmsCode)
}

// sides fails the test unless look finds these on the two clusters.
func (w *twin) sides(look func(*harness.Env) string, ours, helms string) {
	w.T.Helper()
	equal(w.T, "helmflow's side", look(w.Env), ours)
	equal(w.T, "Helm's side", look(w.helm), helms)
}

func history(e *harness.Env) string { return e.History("r") }

func TestUnlikeHelmAnUnchangedReleaseIsNotTouched(t *testing.T) {
	w := newTwin(t)
	w.upgrade(w.holding(configMap("a", "")))
	w.kubectl("delete", "configmap", "a")
	ours, helms := w.apart(0, 0, "./c", "-o", "json")
	ours.Phases("r:unchanged")
	helms.Says(`"manifest":`)
	w.sides(history, "1:deployed", "1:superseded 2:deployed")
	w.sides(names, "", "ConfigMap/a")
	w.Must("upgrade", "r", "./c", "--redeploy")
	w.same([]string{"--redeploy"})
}

const failingHook = `{apiVersion: v1, kind: Pod, metadata: {name: hook, annotations: {sim.helmflow.io/outcome: fail, helm.sh/hook-delete-policy: hook-failed,
  helm.sh/hook: "post-install,post-upgrade"}}, spec: {restartPolicy: Never, containers: [{name: main, image: registry.example.com/hook:1}]}}`

func TestUnlikeHelmWhatAFailedRevisionSetIsUndone(t *testing.T) {
	w := newTwin(t)
	w.Write("c/crds/widget.yaml", crd(w.Namespace, "v1"))
	good := []string{widget(w.Namespace, "v1", "w", "size: 1"), configMap("a", "data: {k: v}")}
	w.upgrade(w.holding(good...))
	w.fails(w.holding(widget(w.Namespace, "v1", "w", "size: 2"), configMap("a", "data: {k: v, stray: v}"), configMap("stray", ""), failingHook))
	w.apart(0, 0, w.holding(good...))
	w.sides(func(e *harness.Env) string {
		return e.Kubectl("get", widgets(e.Namespace), "w", "-o", "jsonpath={.spec.size}")
	}, "1", "2")
	w.sides(func(e *harness.Env) string { return data(e, "a")["stray"] }, "", "v")
	w.sides(names, "ConfigMap/a", "ConfigMap/a ConfigMap/stray")
}

func TestUnlikeHelmARollbackSkipsFailedRevisions(t *testing.T) {
	w := newTwin(t)
	w.upgrade(w.holding(configMap("r", "data: {message: good}")))
	w.fails(w.holding(configMap("r", "data: {message: bad}"), failingHook))
	w.upgrade(w.holding(configMap("r", "data: {message: new}")))
	w.Must("rollback", w.Namespace+"/r")
	w.helm.Helm("rollback", "r")
	w.sides(func(e *harness.Env) string { return e.Message("r") }, "good", "bad")
}

func TestUnlikeHelmARollbacksRecordShowsOnlyItsOwnHookRuns(t *testing.T) {
	w := newTwin(t)
	w.upgrade(w.holding(configMap("seed, annotations: {helm.sh/hook: pre-install}", "")))
	w.rollback("1")
	w.sides(func(e *harness.Env) string { return e.Records("r")[1].Hooks[0].LastRun.Phase.String() }, "", "Succeeded")
}

func TestUnlikeHelmAFailedInstallIsFollowedByAnInstall(t *testing.T) {
	w := newTwin(t)
	w.fails(w.holding(failingHook))
	w.apart(0, 0, w.holding(configMap("seed, annotations: {helm.sh/hook: pre-install}", "")))
	w.sides(names, "ConfigMap/seed", "")
	w.sides(history, "1:failed 2:deployed", "1:superseded 2:deployed")
}

func TestUnlikeHelmAnotherReleasesObjectIsNeverDeleted(t *testing.T) {
	w := newTwin(t)
	w.upgrade(w.holding(configMap("a", ""), configMap("moved", "")))
	w.kubectl("annotate", "--overwrite", "configmap", "moved", "meta.helm.sh/release-name=other")
	w.apart(0, 0, w.holding(configMap("a", "")))
	w.sides(names, "ConfigMap/a ConfigMap/moved", "ConfigMap/a")
}

func TestUnlikeHelmARemovedAPIVersionBlocksNoUpgrade(t *testing.T) {
	w := newTwin(t)
	serve := func(versions ...string) {
		w.Write("crd.yaml", strings.Replace(crd(w.Namespace, "v1", "v2"), "v1, served: true", "v1, served: "+map[int]string{1: "false", 2: "true"}[len(versions)], 1))
		w.kubectl("apply", "-f", "crd.yaml")
		for _, e := range []*harness.Env{w.Env, w.helm} {
			e.Eventually("discovery follows", func() bool {
				return strings.Count(e.Kubectl("api-versions"), "\n"+e.Namespace+".example.com/") == len(versions)
			})
		}
	}
	serve("v1", "v2")
	w.upgrade(w.holding(widget(w.Namespace, "v1", "stays", "old: 1"), widget(w.Namespace, "v1", "goes", "")))
	serve("v2")
	_, helms := w.apart(0, 1, w.holding(widget(w.Namespace, "v2", "stays", "new: 1")))
	helms.Says("no matches for kind")
	equal(t, "widgets", w.Kubectl("get", widgets(w.Namespace), "-o", "jsonpath={.items[*].spec}"), `{"new":1}`)
	w.WantDid("create", "widgets", 2)
}

func TestUnlikeHelmMissingCRDsAreCreatedOnAnUpgrade(t *testing.T) {
	w := newTwin(t)
	w.upgrade(w.holding(configMap("a", "")))
	w.Write("c/crds/widget.yaml", crd(w.Namespace, "v1"))
	w.apart(0, 1, w.holding(widget(w.Namespace, "v1", "w", "")))
	w.sides(history, "1:superseded 2:deployed", "1:deployed")
}

func TestUnlikeHelmTheWaitCoversCustomResourcesAndNoService(t *testing.T) {
	w := newTwin(t)
	w.Write("c/crds/widget.yaml", crd(w.Namespace, "v1"))
	w.upgrade(w.holding(configMap("a", "")))
	balancer := "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {type: LoadBalancer, ports: [{port: 80}]}}"
	w.apart(0, 1, w.holding(balancer), "--wait", "--timeout", "3s")
	unready := strings.Replace(widget(w.Namespace, "v1", "w", ""), "spec:", "status: {conditions: [{type: Ready, status: 'False', message: warming}]}, spec:", 1)
	w.helm.Helm("upgrade", "r", w.holding(unready), "--wait")
	w.Run("upgrade", "r", "./c", "--wait", "--timeout", "1s").Exits(1).Says("warming")
}

func TestUnlikeHelmEveryDryRunLooksUp(t *testing.T) {
	w := newTwin(t)
	w.Chart("c", `{apiVersion: v1, kind: ConfigMap, metadata: {name: blind-{{ lookup "v1" "Namespace" "" "default" | empty }} } }`)
	ours, helms := w.apart(0, 0, "./c", "--dry-run=client")
	ours.Says("blind-false")
	helms.Says("blind-true")
	equal(t, "writes", len(w.Writes()), 0)
}

func TestUnlikeHelmTheNamespaceIsCreatedBeforeRendering(t *testing.T) {
	w := newTwin(t)
	fresh := w.Namespace + "-fresh"
	w.Chart("c", `{{ fail "no" }}`)
	w.apart(1, 1, "./c", "--namespace", fresh, "--create-namespace")
	w.sides(func(e *harness.Env) string {
		return e.Kubectl("get", "namespace", fresh, "--ignore-not-found", "-o", "name")
	}, "namespace/"+fresh+"\n", "")
}

func TestUnlikeHelmARunHoldsALeaseAndMarksItsHook(t *testing.T) {
	e := alone(t)
	upgrade := e.Start("upgrade", "--install", "r", "./app", "--set", "migration.enabled=true,migration.outcome=hold,migration.ttl=3600")
	e.AwaitRunning("hook=r-migrate")
	ttl := func() string {
		return e.Kubectl("get", "job", "r-migrate", "-o", "jsonpath={.spec.ttlSecondsAfterFinished}")
	}
	leases := func() int { return len(e.Locks()) }
	equal(t, "while it runs", []any{ttl(), leases()}, []any{"", 1})
	e.Finish("hook=r-migrate", true)
	upgrade.Wait().Exits(0)
	equal(t, "afterwards", []any{ttl(), leases()}, []any{"3600", 0})
	e.Tool("kubectl", "get", "job", "r-migrate", "-n", e.Namespace, "-o", "yaml").Says("helmflow.io/hook")
}

func TestAnUnknownFieldIsDroppedAsInHelm(t *testing.T) {
	w := newTwin(t)
	w.upgrade(w.holding(deployment("replcias: 2,", "")))
	w.upgrade(w.holding(deployment("replcias: 3,", "")))
}

func TestUnlikeHelmAListIsNotValidatedInTheClient(t *testing.T) {
	w := newTwin(t)
	_, helms := w.apart(0, 1, w.holding("{apiVersion: v1, kind: List, items: ["+deployment("replcias: 2,", "")+"]}"))
	helms.Says(`unknown field "replcias"`)
}

func TestUnlikeHelmANullAmongReusedValuesLeavesTheEarlierRecordAlone(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Helm("install", "r", "./app", "--set", "gone=here,kept=too")
	e.Must("upgrade", "r", "./app", "--reuse-values", "--set", "gone=null")
	records := e.Records("r")
	equal(t, "the first revision's values", fmt.Sprint(records[0].Config), "map[gone:here kept:too]")
	equal(t, "the second revision's values", fmt.Sprint(records[1].Config), "map[kept:too]")
}
