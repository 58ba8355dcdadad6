package kube

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
)

func parseOne(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	parsed, err := Parse("---\n{" + fields + "}")
	require.NoError(t, err)
	return parsed[0]
}

func TestAManifestsListsAreFlattenedInOrder(t *testing.T) {
	parsed, err := Parse(`# nothing
---
{apiVersion: v1, kind: List, items: null}
---
{apiVersion: v1, kind: SecretList, items: [{metadata: {name: a}}]}
---
{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, metadata: {name: b}}]}]}
`)
	require.NoError(t, err)
	require.Len(t, parsed, 2)
	require.Equal(t, "Secret/a Pod/b", fmt.Sprint(Object{Unstructured: parsed[0]}, " ", Object{Unstructured: parsed[1]}))
}

func TestABadManifestIsRefusedWithoutQuotingItsValues(t *testing.T) {
	for _, manifest := range []string{"- hunter2", "hunter2", "kind: Secret\nstringData: {password: hunter2}"} {
		_, err := Parse(manifest)
		require.ErrorContains(t, err, "object 1 of the manifest")
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestBindingPlacesAnObjectAndTellsAMissingKindFromASilentGroup(t *testing.T) {
	served := &API{Broken: []string{"metrics.k8s.io"}}
	served.index(nil, []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{
		{Name: "pods", Kind: "Pod", Namespaced: true}, {Name: "pods/status", Kind: "Pod", Namespaced: true}, {Name: "nodes", Kind: "Node"},
	}}})
	for fields, want := range map[string]string{
		"kind: Pod, metadata: {name: a, resourceVersion: '7', uid: b}": "pods true map[name:a namespace:shop]",
		"kind: Pod, metadata: {name: a, namespace: other}":             "pods true map[name:a namespace:other]",
		"kind: Node, metadata: {name: a, namespace: other}":            "nodes false map[name:a]",
	} {
		o, err := served.Bind(parseOne(t, "apiVersion: v1, "+fields), "shop")
		require.NoError(t, err)
		require.Equal(t, want, fmt.Sprint(o.Resource.Resource, " ", o.HasStatus, " ", o.Object["metadata"]))
	}
	_, err := served.Bind(parseOne(t, "apiVersion: example.com/v1, kind: Widget"), "shop")
	require.ErrorIs(t, err, ErrUnknownKind)
	_, err = served.Bind(parseOne(t, "apiVersion: metrics.k8s.io/v1, kind: Widget"), "shop")
	require.Equal(t, fault.ClassTransient, fault.Classify(err).Class)
}

func TestOfOneObjectInTwoVersionsTheLaterWins(t *testing.T) {
	var objects []Object
	for _, apiVersion := range []string{"autoscaling/v1", "example.com/v1", "autoscaling/v2"} {
		objects = append(objects, Object{Unstructured: parseOne(t, "apiVersion: "+apiVersion+", kind: HorizontalPodAutoscaler, metadata: {name: a}")})
	}
	distinct, replaced := Distinct(objects)
	require.Equal(t, objects[1:], distinct)
	require.Equal(t, objects[:1], replaced)
}

func TestATargetMatchesWholeNamesAndBothSelectors(t *testing.T) {
	o := Object{Unstructured: parseOne(t, "apiVersion: apps/v1, kind: Deployment, metadata: {name: web-1, labels: {tier: front}, annotations: {team: shop}}")}
	for target, want := range map[api.Target]bool{
		{}:                                       true,
		{Kind: "Job|Deployment", Name: "web-.*"}: true,
		{Name: "web"}:                            false,
		{Group: "batch"}:                         false,
		{LabelSelector: "tier in (front)", AnnotationSelector: "team"}:  true,
		{LabelSelector: "tier in (front)", AnnotationSelector: "!team"}: false,
	} {
		got, err := Matches(target, o)
		require.NoError(t, err)
		require.Equal(t, want, got, "%+v", target)
	}
}

func TestAFieldsManagersAreFoundThroughTheKeysOfLists(t *testing.T) {
	live := parseOne(t, `apiVersion: v1, kind: Service, spec: {ports: [{port: 53, protocol: TCP}, {port: 53, protocol: UDP}]}, metadata: {managedFields: [
  {manager: helm, fieldsV1: {"f:spec": {"f:ports": {'k:{"port":53,"protocol":"TCP"}': {"f:port": {}}}}}},
  {manager: person, fieldsV1: {"f:spec": {"f:ports": {'k:{"port":53,"protocol":"UDP"}': {"f:port": {}}}}}}]}`)
	for position, want := range map[string]string{"0": "helm", "1": "person"} {
		managers := Managers(live, "spec", "ports", position, "port")
		require.Len(t, managers, 1)
		require.Equal(t, want, managers[0].Manager)
	}
	require.Len(t, Managers(live, "spec"), 2)
	require.Empty(t, Managers(live, "spec", "type"))
}

func TestAManifestKeepsEachCharacterAndEachDigit(t *testing.T) {
	const object = `{"apiVersion": "v1", "kind": "A", "text": "a\u0085b\u007f", "long": 1234567890123456789, "whole": 2.0, "part": 0.5}`
	for _, manifest := range []string{object, "---\n" + object} {
		parsed, err := Parse(manifest)
		require.NoError(t, err)
		require.Equal(t, map[string]any{
			"apiVersion": "v1", "kind": "A", "text": "a\u0085b\u007f", "long": int64(1234567890123456789), "whole": int64(2), "part": 0.5,
		}, parsed[0].Object)
	}
}
