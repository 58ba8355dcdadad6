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

func TestAnUndoingNamesAHookThatStays(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/settings.yaml", `{apiVersion: v1, kind: ConfigMap, data: {message: {{ .Values.message }} },
  metadata: {name: settings, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}}`)
	s.asks(undoes+", "+oneWave, "name: db")
	s.deploy().Exits(0)
	s.asks(undoes+", "+oneWave, "name: db, set: [message=bad]")
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("rolled-back", "the hook ConfigMap/settings of revision 2 has run")
}
