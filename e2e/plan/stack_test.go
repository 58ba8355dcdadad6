package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
)

func TestAClaimThatMovesBetweenReleasesIsHandedOver(t *testing.T) {
	t.Parallel()
	for name, releases := range map[string]string{
		"the giver goes first": "{name: a, chart: ./a}, {name: b, chart: ./b, needs: [a], takeOwnership: true}",
		"the taker goes first": "{name: a, chart: ./a, needs: [b]}, {name: b, chart: ./b}",
		"the giver is pruned":  "{name: b, chart: ./b}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			e.Chart("a", claim("data", "slow"))
			e.Stack("defaults: {wait: false}\nreleases: [{name: a, chart: ./a}]")
			e.Must("deploy")
			before := uidOf(e, "pvc/data")
			e.Chart("a", "")
			e.Chart("b", claim("data", "slow"))
			e.Stack("defaults: {wait: false}\nreleases: [" + releases + "]")
			e.Must("plan", "--prune").Says("move PersistentVolumeClaim").NeverSays("DESTRUCTIVE")
			e.Must("deploy", "--prune")
			e.Must("deploy", "--prune", "--redeploy")
			require.Equal(t, before, uidOf(e, "pvc/data"))
			require.Equal(t, "b", e.Kubectl("get", "pvc/data", "-o", `jsonpath={.metadata.annotations.meta\.helm\.sh/release-name}`))
		})
	}
}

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
}

func TestADestroyNamesWhatItLeavesAndPurgesItIfAsked(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	preview := e.Namespace + "-preview"
	e.Chart("c", workload("StatefulSet",
		"volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"))
	e.Stack(`defaults: {createNamespace: true, set: [selector=db]}
releases: [{name: own, chart: ./c, namespace: ` + preview + `}, {name: guest, chart: ./c}]`)
	e.Must("deploy")
	writes := len(e.Writes())
	e.Must("destroy", "--dry-run").Says("keep PersistentVolumeClaim "+preview+"/data-app-0", "keep Namespace "+preview)
	e.Must("destroy", "--dry-run", "--purge").Says("DESTRUCTIVE: delete Namespace " + preview)
	require.Len(t, e.Writes(), writes)

	e.Must("destroy", "--yes").Says("data-app-0 stays", "Namespace "+preview+" stays", "--purge")
	require.NotEmpty(t, uidOf(e, "pvc/data-app-0"))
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
