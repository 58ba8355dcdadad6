package estate_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADroppedClaimOutlastsAFailedSoakAndGoesOnceEveryWaveHasPassed(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, e *estate) {
		s := shopOf(e)
		s.asks(undoes+", "+twoWaves, "name: db, set: [claim=true]")
		s.deploy().Exits(0)
		eu, us := s.claimOn("eu", "db"), s.claimOn("us", "db")
		require.NotEmpty(t, eu)

		s.asks(undoes+", "+twoWaves, "name: db, set: [message=bad]")
		s.answer("us", broken)
		s.wantClusters(s.deploy().Exits(1), "eu:rolled-back us:rolled-back")
		require.Equal(t, eu+us, s.claimOn("eu", "db")+s.claimOn("us", "db"))

		s.asks(undoes+", "+twoWaves, "name: db, set: [message=good]")
		deploy := s.deployUpTo("us")
		require.Equal(t, eu+us, s.claimOn("eu", "db")+s.claimOn("us", "db"))
		s.answer("us", healthy)
		deploy.Wait().Exits(0)
		require.Empty(t, s.claimOn("eu", "db")+s.claimOn("us", "db"))
	})
}

func TestADroppedClaimOutlastsAReleasesOwnSoakAndItsTests(t *testing.T) {
	s := newShop(t)
	const guarded = "name: db, test: true, onUpgradeFailure: rollback, " + soaked
	s.asks(oneWave, guarded+", set: [claim=true]")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")
	s.answer("eu", broken)
	for _, values := range []string{"test.enabled=true, test.outcome=fail", "message=bad"} {
		s.asks(oneWave, guarded+", set: ["+values+"]")
		s.deploy().Exits(1).Phases("db:rolled-back")
		require.Equal(t, claim, s.claimOn("eu", "db"))
	}
}

func TestAPrunedDatabaseComesBackWithItsData(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: db, set: [claim=true]", "name: api, needs: [db]")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")

	s.asks(undoes+", "+oneWave, "name: api, set: [message=bad]")
	deploy := s.deployUpTo("eu", "--prune")
	require.Empty(t, s.Kubectl("get", "deployment", "db", "--ignore-not-found"), "the soak must see that its workloads are gone")
	s.answer("eu", broken)
	s.wantClusters(deploy.Wait().Exits(1), "eu:rolled-back")
	require.Equal(t, claim, s.claimOn("eu", "db"))
	s.wantMessages("db", "hello")
	s.wantMessages("api", "hello")

	s.answer("eu", healthy)
	s.asks(undoes+", "+oneWave, "name: api, set: [message=good]")
	s.deploy("--prune").Exits(0).Phases("api:deployed db:uninstalled")
	require.Empty(t, s.claimOn("eu", "db"))
	s.WantHistory("db", "")
}

func TestAnUndoingLeavesAClaimThatWasAdopted(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: db")
	s.deploy().Exits(0)
	s.Write("claim.yaml", `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db-data},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	s.Kubectl("create", "-f", "claim.yaml")
	claim := s.claimOn("eu", "db")

	s.asks(undoes+", "+oneWave, "name: db, takeOwnership: true, set: [claim=true]")
	s.answer("eu", broken)
	s.wantClusters(s.deploy().Exits(1), "eu:rolled-back")
	require.Equal(t, claim, s.claimOn("eu", "db"))

	s.asks(undoes+", "+oneWave, "name: db, set: [message=next]")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	require.Equal(t, claim, s.claimOn("eu", "db"), "no run that has succeeded has ever had it")
}

func TestTheNextRunDeletesWhatAKilledOneHasLeft(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+twoWaves, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	s.asks(undoes+", "+twoWaves, "name: db")
	s.deployUpTo("us").Kill()
	require.NotEmpty(t, s.claimOn("eu", "db"))
	s.Must("plan").Says("PersistentVolumeClaim")
	s.answer("us", healthy)
	s.deploy().Exits(0)
	require.Empty(t, s.claimOn("eu", "db")+s.claimOn("us", "db"))
	s.wantHistories("db", upgraded, upgraded, "")
}

func TestWhatWaitsStaysIfItIsUsedAgainOrMadeAnew(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/store.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: store}, spec: {
  selector: {matchLabels: {a: store}}, template: {metadata: {labels: {a: store}}, spec: {containers: [{name: a, image: a}],
  volumes: [{{ if .Values.claim }}{name: d, persistentVolumeClaim: {claimName: db-data}},
    {name: s, secret: {secretName: used}}{{ end }}]}}}}
{{ if .Values.claim }}{{ range list "used" "anew" "unused" }}
---
{apiVersion: v1, kind: Secret, metadata: {name: {{ . }}, labels: {dropped: "yes"}}}
{{ end }}{{ end }}`)
	s.asks(undoes+", "+twoWaves, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")
	s.asks(undoes+", "+twoWaves, "name: db")
	deploy := s.deployUpTo("us")
	s.Kubectl("rollout", "undo", "deployment/store")
	s.Write("anew.yaml", s.Kubectl("get", "secret", "anew", "-o", "yaml"))
	s.Kubectl("replace", "--force", "-f", "anew.yaml")
	s.answer("us", healthy)
	deploy.Wait().Exits(0).Says("Secret/used stays: it is used by Deployment", "Secret/anew stays: somebody has made it anew")
	require.Equal(t, claim, s.claimOn("eu", "db"))
	require.Equal(t, "anew used", s.Kubectl("get", "secrets", "-l", "dropped", "-o", "jsonpath={.items[*].metadata.name}"))
}

func TestARunThatOnlyUninstallsIsSoaked(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")
	s.asks(undoes+", "+oneWave, "name: db, state: absent")
	s.answer("eu", broken)
	s.wantClusters(s.deploy().Exits(1), "eu:rolled-back")
	require.Equal(t, claim, s.claimOn("eu", "db"))
	s.wantMessages("db", "hello")
}

func TestTheCleanUpOfAFailedInstallDoesNotFinishAPruneThatIsOpen(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: db, set: [claim=true]", "name: api")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")
	s.asks(undoes+", "+oneWave, "name: api")
	s.deployUpTo("eu", "--prune").Kill()
	s.With("HELMFLOW_ENVIRONMENT=").Run("upgrade", "--install", "db", "./app", "--atomic",
		"--set", "claim=true,migration.enabled=true,migration.outcome=fail").Exits(1).Says("uninstalled")
	require.Equal(t, claim, s.claimOn("eu", "db"))
}

func TestAClaimMovesBetweenReleasesAndBack(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/claim.yaml", strings.Replace(claimOfApp, "{{ .Release.Name }}", "db", 1))
	s.asks(undoes+", "+oneWave, "name: old, set: [claim=true]", "name: new")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")
	owner := func() string {
		return s.Kubectl("get", "pvc", "db-data", "-o", `jsonpath={.metadata.annotations.meta\.helm\.sh/release-name}`)
	}

	s.asks(undoes+", "+oneWave, "name: old", "name: new, needs: [old], set: [claim=true]")
	s.answer("eu", broken)
	s.deploy().Exits(1).Phases("old:rolled-back new:rolled-back")
	require.Equal(t, "old", owner())

	s.answer("eu", healthy)
	s.deploy("--redeploy").Exits(0)
	require.Equal(t, "new", owner())

	s.asks(undoes+", "+oneWave, "name: old", "name: renamed, takeOwnership: true, set: [claim=true]")
	s.answer("eu", broken)
	s.deploy("--prune").Exits(1).Says("stays with the release")
	s.wantMessages("new", "hello")
	require.Equal(t, claim, s.claimOn("eu", "db"))
}

func TestAPrunedOperatorAndItsNamespaceGoAfterWhatNeedsThem(t *testing.T) {
	s := newShop(t)
	group, inner := s.Namespace+".example.com", s.Namespace+"-inner"
	s.Write("app/templates/crd.yaml", `{{ if .Values.crd }}
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: dbs.`+group+`}, spec: {
  group: `+group+`, scope: Namespaced, names: {kind: Db, plural: dbs},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: `+inner+`}}
{{ end }}`)
	s.Chart("db", "{apiVersion: "+group+"/v1, kind: Db, metadata: {name: main, finalizers: [example.com/backup]}}")
	s.asks(undoes+", "+oneWave, "name: api", "name: operator, set: [crd=true]",
		"name: db, chart: ./db, namespace: "+inner+", needs: ["+s.Namespace+"/operator]")
	s.deploy().Exits(0)
	going := func(kind, name string) bool {
		const deletion = "jsonpath={.metadata.name}{.metadata.deletionTimestamp}"
		return s.Tool("kubectl", "-n", inner, "get", kind, name, "--ignore-not-found", "-o", deletion).Exits(0).Stdout != name
	}

	s.asks(undoes+", "+oneWave, "name: api")
	deploy := s.deployUpTo("eu", "--prune")
	require.False(t, going("dbs."+group, "main"))
	s.answer("eu", healthy)
	s.Eventually("the database is being deleted", func() bool { return going("dbs."+group, "main") })
	require.NotEmpty(t, s.Kubectl("get", "deployment", "operator", "--ignore-not-found"))
	s.Tool("kubectl", "-n", inner, "patch", "dbs."+group, "main", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`).Exits(0)
	deploy.Wait().Exits(0)
	require.True(t, going("namespace", inner) && going("crd", "dbs."+group))
}

func TestARunThatHasLostOneWaveDeletesNothingAnywhere(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+twoWaves, "name: db, set: [claim=true]", "name: api")
	s.deploy().Exits(0)
	claims := s.claimOn("eu", "db") + s.claimOn("us", "db")
	s.asks(undoes+", "+twoWaves, "name: api, set: [message=alone]")
	deploy := s.deployUpTo("us", "--prune")
	s.on["eu"].Helm("rollback", "api", "1", "-n", s.Namespace)
	s.answer("us", healthy)
	deploy.Wait().Exits(3)
	require.Equal(t, claims, s.claimOn("eu", "db")+s.claimOn("us", "db"))

	s.With("HELMFLOW_ENVIRONMENT=").Must("rollback", s.Namespace+"/db", "--cluster", "eu")
	s.wantMessages("db", "hello")
}

func TestAPasswordWaitsWithItsData(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/password.yaml", `{{ $old := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }}},
  data: {password: "{{ dig "data" "password" (randAlphaNum 12 | b64enc) $old }}"}}`)
	const stops = "rollout: {" + soaked + "}, " + oneWave
	password := func() string { return s.Kubectl("get", "secret", "db", "-o", "jsonpath={.data.password}") }
	s.asks(stops, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	before := password()
	s.asks(stops, "name: db, state: absent")
	s.answer("eu", broken)
	s.deploy().Exits(1)
	s.asks(stops, "name: db, set: [claim=true]")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	require.Equal(t, before, password())
}

func TestAPasswordStaysUntilTheVerdictWhateverBecomesOfItsClaim(t *testing.T) {
	const secret = `{{ if .Values.password }}
apiVersion: v1
kind: Secret
metadata: {name: password}
{{ if ne .Values.password "filled" }}stringData: {password: {{ randAlphaNum 20 }}}{{ end }}
{{ end }}`
	for name, versions := range map[string][2]string{
		"it is dropped, and kept": {"claim=true, password=random", "claim=false"},
		"it stays":                {"claim=true, password=random", "claim=true"},
		"it is another's":         {"password=random", "claim=false"},
		"there is none":           {"password=filled", "claim=false"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.Write("app/templates/secret.yaml", secret)
			s.Write("app/templates/claim.yaml", strings.Replace(claimOfApp, `-data"}`, `-data", annotations: {helm.sh/resource-policy: keep}}`, 1))
			s.asks(undoes+", "+oneWave, "name: db, set: ["+versions[0]+"]")
			s.deploy().Exits(0)
			s.Kubectl("patch", "secret", "password", "-p", `{"stringData": {"password": "as the database knows it"}}`)
			uid := func() string {
				return s.Kubectl("get", "secret", "password", "--ignore-not-found", "-o", "jsonpath={.metadata.uid}")
			}
			before := uid()
			s.asks(undoes+", "+oneWave, "name: db, set: ["+versions[1]+"]")
			s.answer("eu", broken)
			s.deploy().Exits(1)
			require.Equal(t, before, uid())
			s.answer("eu", healthy)
			s.deploy("--redeploy").Exits(0)
			require.Empty(t, uid())
		})
	}
}

func TestWhatAControllerHasFilledInOutlastsAnUndoing(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/token.yaml", `{{ if .Values.token }}{apiVersion: v1, kind: Secret, metadata: {name: token}, data: {key: ""}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: token}}{{ end }}`)
	key := func() string {
		return s.Kubectl("get", "secret/token", "configmap/token", "-o", "jsonpath={.items[*].data.key}")
	}
	s.asks(undoes+", "+oneWave, "name: api")
	s.deploy().Exits(0)

	s.asks(undoes+", "+oneWave, "name: api, set: [token=true]")
	adding := s.deployUpTo("eu")
	s.Kubectl("patch", "secret", "token", "--field-manager", "key-controller", "-p", `{"data": {"key": "b25seQ=="}}`)
	s.Kubectl("patch", "configmap", "token", "--field-manager", "key-controller", "-p", `{"data": {"key": "only"}}`)
	s.answer("eu", broken)
	adding.Wait().Exits(1)
	require.Equal(t, "b25seQ== only", key())
	s.answer("eu", healthy)
	s.deploy("--redeploy").Exits(0)

	s.asks(undoes+", "+oneWave, "name: api, set: [message=bad]")
	s.answer("eu", broken)
	s.deploy().Exits(1)
	require.Equal(t, "b25seQ== only", key())
}

func TestAnUpgradeThatChangesNothingCommitsNothing(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")
	s.asks(undoes+", "+oneWave, "name: db, set: [message=bad]")
	deploy := s.deployUpTo("eu")
	s.NewMachine().Must("upgrade", "db", "./app", "--set", "message=bad").Says("unchanged")
	s.answer("eu", broken)
	deploy.Wait().Exits(1).Says("rolled-back")
	require.Equal(t, claim, s.claimOn("eu", "db"))
}

func TestWhatHasWaitedComesBackWithoutWhatTheChartHasDroppedMeanwhile(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/secret.yaml", `{{ with .Values.keys }}{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {{ toJson . }} }{{ end }}`)
	const stops = "rollout: {" + soaked + "}, " + oneWave
	s.asks(stops, "name: db, set: [keys.a=one, keys.b=two]")
	s.deploy().Exits(0)
	s.asks(stops, "name: db")
	s.answer("eu", broken)
	s.deploy().Exits(1)
	s.asks(stops, "name: db, set: [keys.a=one]")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	require.JSONEq(t, `{"a": "b25l"}`, s.Kubectl("get", "secret", "keys", "-o", "jsonpath={.data}"))
}

func TestTheOnlyCopyInASecretOutlastsAChartThatAdoptsItAndThenDropsItsKey(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/token.yaml", `{apiVersion: v1, kind: Secret, metadata: {name: token}, data: {x: eA== {{ if .Values.key }}, key: "" {{ end }} }}`)
	s.Kubectl("create", "secret", "generic", "token", "--from-literal=key=only")
	for _, key := range []string{"true", "false"} {
		s.asks(oneWave, "name: api, takeOwnership: true, set: [key="+key+"]")
		s.deploy().Exits(0)
		require.Equal(t, "b25seQ==", s.Kubectl("get", "secret", "token", "-o", "jsonpath={.data.key}"))
	}
}
