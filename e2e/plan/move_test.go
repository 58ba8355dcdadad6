package plan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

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

const (
	// password is made once, and then kept by a lookup.
	password = `---
{{ $old := lookup "v1" "Secret" .Release.Namespace "password" }}
{apiVersion: v1, kind: Secret, metadata: {name: password}, type: {{ .Values.type | default "Opaque" }},
  data: {password: "{{ dig "data" "password" (randAlphaNum 12 | b64enc) $old }}"}}
`
	failingHook = `---
{apiVersion: v1, kind: ConfigMap, metadata: {name: refused, annotations: {helm.sh/hook: pre-install}}, data: {"not a key": x}}
`
	claimTemplate = "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"
)

// giver deploys the release a with a claim and its password, and empties its chart. It returns a check that both are the same.
func giver(t *testing.T) (_ *harness.Env, stack func(releases string), same func()) {
	t.Helper()
	t.Parallel()
	e := harness.New(t)
	stack = func(releases string) {
		e.Stack("defaults: {wait: false}\nreleases: [{name: a, chart: ./a}, " + releases + "]")
	}
	e.Chart("a", claim("data-app-0", "slow")+password)
	stack("")
	e.Must("deploy")
	uids := func() string { return uidOf(e, "pvc/data-app-0") + " " + uidOf(e, "secret/password") }
	before := uids()
	e.Chart("a", "")
	e.Chart("b", claim("data-app-0", "slow")+password)
	return e, stack, func() { t.Helper(); require.Equal(t, before, uids()) }
}

func TestDataWaitsForAReleaseThatCannotBeRenderedYet(t *testing.T) {
	e, stack, same := giver(t)
	e.Chart("c", `{apiVersion: v1, kind: Secret, metadata: {name: settings}, stringData: {values.yaml: "{}"}}`)
	stack("{name: c, chart: ./c, needs: [a]}, {name: b, chart: ./b, needs: [c], valuesFrom: [{secret: settings}]}")
	e.Must("plan").Says("DESTRUCTIVE", "/b has it")
	e.Must("deploy")
	same()
}

func TestWhatHasWaitedForABrokenReleaseGoesOnceThatIsSeenNotToHaveIt(t *testing.T) {
	e, stack, same := giver(t)
	e.Chart("b", `{{ fail "broken" }}`)
	stack("{name: b, chart: ./b}")
	e.Run("deploy").Exits(1).Says("cannot be rendered yet")
	same()
	e.Chart("b", "")
	e.Must("deploy")
	require.Empty(t, uidOf(e, "secret/password"))
}

func TestDataWaitsForItsTakerThroughDeploysOfTheGiverAlone(t *testing.T) {
	e, stack, same := giver(t)
	e.Chart("b", claim("data-app-0", "slow")+password+failingHook)
	stack("{name: b, chart: ./b, needs: [a]}")
	e.Run("deploy").Exits(1)
	e.Must("deploy", "-l", "name=a", "--redeploy")
	e.Chart("b", claim("data-app-0", "slow")+password)
	e.Must("deploy", "-l", "name=b")
	same()
	e.Must("rollback", e.Namespace+"/a", "1").Says("stays with the release")
	same()
}

func TestAPasswordWaitsForAnUnselectedReleaseThatTakesOwnership(t *testing.T) {
	e, stack, same := giver(t)
	stack("{name: b, chart: ./b, takeOwnership: true}")
	e.Must("deploy", "-l", "name=a")
	e.Must("deploy", "-l", "name=b")
	same()
}

func TestAClaimStaysForAStatefulSetThatTakesItOver(t *testing.T) {
	e, stack, same := giver(t)
	e.Chart("b", workload("StatefulSet", claimTemplate)+password)
	stack("{name: b, chart: ./b, needs: [a], set: [selector=db]}")
	e.Must("plan").NeverSays("DESTRUCTIVE")
	e.Must("deploy")
	same()
}

func TestAnObjectStaysForAnUnchangedReleaseThatHasItToo(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("a", claim("data", "slow"))
	e.Chart("b", claim("data", "slow"))
	e.Stack("defaults: {wait: false, takeOwnership: true}\nreleases: [{name: b, chart: ./b}, {name: a, chart: ./a, needs: [b]}]")
	e.Must("deploy")
	before := uidOf(e, "pvc/data")
	e.Chart("a", "")
	e.Must("deploy")
	require.Equal(t, before, uidOf(e, "pvc/data"))
}

func TestAnObjectThatMovesLosesWhatOnlyItsFormerReleaseHasSet(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stack := func(releases string) {
		e.Stack("defaults: {wait: false, set: [selector=x]}\nreleases: [" + releases + "]")
	}
	e.Chart("a", strings.Replace(workload("Deployment", ""), "name: app, image", "name: app, command: [old], image", 1))
	stack("{name: a, chart: ./a}")
	e.Must("deploy")
	e.Chart("a", "")
	e.Chart("b", workload("Deployment", ""))
	stack("{name: a, chart: ./a}, {name: b, chart: ./b}, {name: c, chart: ./b}")
	e.Run("plan").Exits(1).Says("is also in the release")
	stack("{name: a, chart: ./a, needs: [b]}, {name: b, chart: ./b}")
	e.Must("deploy").NeverSays("belongs to")
	require.Empty(t, e.Kubectl("get", "deployment/app", "-o", "jsonpath={..command}"))
}
