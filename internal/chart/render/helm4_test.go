package render

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
)

func with4(request Request) Request {
	request.HelmVersion = api.Helm4
	return request
}

func TestAFailureThatHelm4WouldNotHaveSaysSo(t *testing.T) {
	const advice = "helmVersion: 4"
	twoDocuments := notes(t, `{{ required "b is missing" .Values.b }}`)
	twoDocuments.Values = []api.Values{{Data: []byte("a: 1\n---\nb: 2\n")}}
	for _, request := range []Request{
		notes(t, `{{ mustToYaml .Values }}`), twoDocuments,
		notes(t, `{{ if semverCompare "<4" .Capabilities.HelmVersion.Version }}{{ fail "too old" }}{{ end }}`),
	} {
		_ = refused(t, shared, request, fault.ClassPermanent, advice)
		rendered(t, shared, with4(request))
	}
	_ = refused(t, shared, notes(t, "{{ mustToYaml .Values }}\n{{ fail `and more` }}"), fault.ClassPermanent, advice)
	for _, template := range []string{`{{ noSuchFunction }}`, `{{ fail "no" }}`, `{{ .Values.a.b }}`, `{{ if }}`} {
		require.NotContains(t, refused(t, shared, notes(t, template), fault.ClassPermanent, "NOTES.txt").Error(), advice)
	}
}

func TestHelm4RefusesTheExperimentalChartFormatByName(t *testing.T) {
	request := notes(t, "", "Chart.yaml", "{apiVersion: v3, name: app, version: 1.0.0}")
	_ = refused(t, shared, with4(request), fault.ClassPermanent, "apiVersion: v3")
}

func TestARecursionsMessageIsShortInHelm4Too(t *testing.T) {
	for _, request := range []Request{
		notes(t, `{{ define "x" }}{{ include "x" . }}{{ end }}{{ include "x" . }}`),
		notes(t, `{{ define "x" }}{{ include "y" . }}{{ end }}{{ define "y" }}{{ include "x" . }}{{ end }}{{ include "x" . }}`),
	} {
		require.Less(t, len(refused(t, shared, with4(request), fault.ClassPermanent, "nested reference").Error()), 1000)
	}
}

func TestPatchesAndImagesReachHooksWhereAsked(t *testing.T) {
	pod := func(metadata string) string {
		return "---\n{apiVersion: v1, kind: Pod, metadata: {" + metadata + "}, spec: {containers: [{name: a, image: 'web:1'}]}}\n"
	}
	request := notes(t, "", "templates/pods.yaml", pod("name: p")+pod("name: p, annotations: {helm.sh/hook: pre-install}")+
		pod("generateName: g-, annotations: {helm.sh/hook: test}")+pod("name: named, annotations: {helm.sh/hook: post-install}"))
	request.Images = []api.Image{{Name: "web", NewTag: "2"}}
	request.Patches = []api.Patch{{Patch: "{apiVersion: v1, kind: Pod, metadata: {name: named}, spec: {hostname: merged}}"}}
	request.PostRenderHooks = true
	for _, request := range []Request{request, with4(request)} {
		got := rendered(t, shared, request)
		require.Contains(t, got.Manifest, "web:2")
		require.Len(t, got.Hooks, 3)
		for _, hook := range got.Hooks {
			require.Contains(t, hook.Manifest, "web:2")
			require.Equal(t, "app/templates/pods.yaml", hook.Path)
			require.NotContains(t, hook.Manifest, "postrender")
			require.NotContains(t, hook.Manifest, " name: g-")
		}
		require.Contains(t, got.Hooks[2].Manifest, "hostname: merged")
	}
	request.Patches = []api.Patch{{Patch: "{apiVersion: v1, kind: Pod, metadata: {name: absent}}"}}
	_ = refused(t, shared, request, fault.ClassPermanent, "absent")
}
