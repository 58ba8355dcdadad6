package estate_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatOwnsAPasswordWaitsWithIt(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/generator.yaml", `{{ if .Values.claim }}{apiVersion: v1, kind: ConfigMap, metadata: {name: generator}}{{ end }}`)
	s.asks(undoes+", "+oneWave, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	owner := func() string { return s.Kubectl("get", "cm/generator", "-o", "jsonpath={.metadata.uid}") }
	before := owner()
	s.Write("password.yaml", `{apiVersion: v1, kind: Secret, metadata: {name: password,
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: generator, uid: `+before+`}]}}`)
	s.Kubectl("create", "-f", "password.yaml")
	s.asks(undoes+", "+oneWave, "name: db")
	s.answer("eu", broken)
	s.deploy().Exits(1)
	require.Equal(t, before, owner())
}

func TestAPasswordsKeyOutlastsAFailedSoakAndItsRevert(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/password.yaml", `{{ $old := lookup "v1" "Secret" .Release.Namespace "db" }}
{apiVersion: v1, kind: Secret, metadata: {name: db},
  data: {user: YQ== {{ if .Values.claim }}, password: "{{ dig "data" "password" (randAlphaNum 12 | b64enc) $old }}"{{ end }} }}`)
	const stops = "rollout: {" + soaked + "}, " + oneWave
	password := func() string { return s.Kubectl("get", "secret", "db", "-o", "jsonpath={.data.password}") }
	s.asks(stops, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	before := password()
	s.asks(stops, "name: db")
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("keeps its key password")
	s.asks(stops, "name: db, set: [claim=true]")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	require.Equal(t, before, password())
}

func TestAnUndoingPutsAnUpdatedCRDBackAndNamesAHookThatStays(t *testing.T) {
	s := newShop(t)
	group := s.Namespace + ".example.com"
	s.Write("app/templates/settings.yaml", `{apiVersion: v1, kind: ConfigMap, data: {message: {{ .Values.message }} },
  metadata: {name: settings, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}}`)
	version := func(field string) {
		s.Write("app/crds/widgets.yaml", `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.`+group+`},
  spec: {group: `+group+`, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {`+field+`: {type: string}}}}}]}}`)
		s.asks(undoes+", "+oneWave, "name: db, crds: update, set: [message="+field+"]")
	}
	version("good")
	s.deploy().Exits(0)
	version("bad")
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("rolled-back", "the hook ConfigMap/settings of revision 2 has run")
	fields := func() string {
		return s.Kubectl("get", "crd", "widgets."+group, "-o", "jsonpath={..openAPIV3Schema.properties}")
	}
	require.JSONEq(t, `{"good": {"type": "string"}, "bad": {"type": "string"}}`, fields())

	version("next")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	committed := fields()
	s.Must("rollback", s.Namespace+"/db")
	require.JSONEq(t, committed, fields(), "as with Helm, a plain rollback leaves CRDs alone")
}

func TestAnOwnerOfTheWholeClusterWaitsWithItsSecret(t *testing.T) {
	s := newShop(t)
	group := s.Namespace + ".example.com"
	s.Write("app/crds/vaults.yaml", `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: vaults.`+group+`},
  spec: {group: `+group+`, scope: Cluster, names: {kind: Vault, plural: vaults},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	s.Write("app/templates/vault.yaml", "{{ if .Values.vault }}\n{apiVersion: "+group+"/v1, kind: Vault, metadata: {name: main}}\n{{ end }}")
	uid := func() string { return s.Kubectl("get", "vaults."+group, "main", "-o", "jsonpath={.metadata.uid}") }
	s.asks(undoes+", "+oneWave, "name: db, set: [vault=true]")
	s.deploy().Exits(0)
	first := uid()
	s.Write("token.yaml", `{apiVersion: v1, kind: Secret, metadata: {name: token, ownerReferences: [{apiVersion: `+group+`/v1, kind: Vault, name: main, uid: `+first+`}]}}`)
	s.Kubectl("create", "-f", "token.yaml")
	s.asks(undoes+", "+oneWave, "name: db")
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("rolled-back")
	require.Equal(t, first, uid())
}

func TestAFilledInSecretOutlivesAVersionThatMakesItAHook(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/token.yaml", `{apiVersion: v1, kind: Secret, type: Opaque,
  metadata: {name: token {{ if .Values.hook }}, annotations: {helm.sh/hook: pre-upgrade} {{ end }} }}`)
	s.asks(undoes+", "+oneWave, "name: db")
	s.deploy().Exits(0)
	s.Kubectl("patch", "secret", "token", "-p", `{"data": {"key": "b25seQ=="}}`)
	s.asks(undoes+", "+oneWave, "name: db, set: [hook=true]")
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("rolled-back")
	require.Equal(t, "b25seQ==", s.Kubectl("get", "secret", "token", "-o", "jsonpath={.data.key}"))
}
