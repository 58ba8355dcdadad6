package merge

import (
	"encoding/base64"
	"encoding/pem"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// e2e/objects holds merging against the apiserver. These are the cases that need somebody else's writes.

const (
	pod    = "apiVersion: v1, kind: Pod"
	widget = "apiVersion: example.com/v1, kind: Widget"
)

func parse(t *testing.T, kind, rest string) *unstructured.Unstructured {
	t.Helper()
	parsed, err := kube.Parse("---\n{" + kind + ", " + rest + "}")
	require.NoError(t, err)
	return parsed[0]
}

func TestWhatOthersHaveAddedKeepsItsPlace(t *testing.T) {
	for name, c := range map[string]struct{ kind, before, target, live, want string }{
		"an init container that must run first": {
			pod, "spec: {initContainers: [{name: a}]}", "spec: {initContainers: [{name: a}, {name: b}]}",
			"spec: {initContainers: [{name: mesh}, {name: a}, {name: last}]}", "spec: {initContainers: [{name: mesh}, {name: a}, {name: b}, {name: last}]}",
		},
		"a port of another protocol": {
			pod, "spec: {containers: [{name: a, ports: [{containerPort: 53}]}]}", "spec: {containers: [{name: a, ports: []}]}",
			"spec: {containers: [{name: a, ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]}]}",
			"spec: {containers: [{name: a, ports: [{containerPort: 53, protocol: UDP}]}]}",
		},
		"but not a Service's one port under another number": {
			"apiVersion: v1, kind: Service", "spec: {ports: [{port: 80}]}", "spec: {ports: [{port: 80}]}", "spec: {ports: [{port: 81}]}", "spec: {ports: [{port: 80}]}",
		},
		"a custom resource's finalizer": {
			widget, "metadata: {finalizers: [a]}", "metadata: {finalizers: [b]}", "metadata: {finalizers: [a, theirs]}", "metadata: {finalizers: [b, theirs]}",
		},
		"a field of a custom resource that the chart leaves null": {
			widget, "spec: {a: 1}", "spec: {a: null, b: null}", "spec: {a: 1, b: 2}", "spec: {b: 2}",
		},
		"nothing, where the chart goes from one kind of blank to another": {
			widget, "spec: {a: []}", "spec: {a: ''}", "spec: {a: []}", "spec: {a: ''}",
		},
		"a variable, when the chart drops all of its own": {
			pod, "spec: {containers: [{name: a, env: [{name: A}]}]}", "spec: {containers: [{name: a}]}",
			"spec: {containers: [{name: a, env: [{name: A}, {name: B}]}]}", "spec: {containers: [{name: a, env: [{name: B}]}]}",
		},
		"a map that the chart has always left null": {
			pod, "spec: {nodeSelector: null}", "spec: {nodeSelector: null}", "spec: {nodeSelector: {a: b}}", "spec: {nodeSelector: {a: b}}",
		},
	} {
		got := Object(Input{Target: parse(t, c.kind, c.target), Live: parse(t, c.kind, c.live), Earlier: []Form{{Unstructured: parse(t, c.kind, c.before), Applied: true}}})
		require.Equal(t, parse(t, c.kind, c.want), got, name)
	}
}

func TestAFieldOfTheWrongTypeIsLeftForTheApiserverToRefuse(t *testing.T) {
	const right = "spec: {containers: [{name: a, env: [{name: A}], resources: {limits: {cpu: 1}}}], nodeSelector: {a: b}}"
	for _, wrong := range []string{"spec: {containers: {a: b}}", "spec: {containers: [text, [a]]}", "spec: {nodeSelector: [a]}", "spec: [a]", "spec: text"} {
		got := Object(Input{Target: parse(t, pod, wrong), Live: parse(t, pod, right), Earlier: []Form{{Unstructured: parse(t, pod, right), Applied: true}}})
		require.Equal(t, parse(t, pod, wrong), got)
		got = Object(Input{Target: parse(t, pod, right), Live: parse(t, pod, right), Earlier: []Form{{Unstructured: parse(t, pod, wrong), Applied: false}}})
		require.Equal(t, parse(t, pod, right), got)
	}
}

func TestOnlyAPlaceholderGivesWayToAnInjectedBundle(t *testing.T) {
	certificate := func(content string) string {
		return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(content)}))
	}
	old, next, injected := certificate("old"), certificate("next"), certificate("injected")
	for name, c := range map[string]struct{ before, target, live, by, want string }{
		"a line break":                          {"Cg==", "Cg==", injected, "kubectl-patch", injected},
		"a dummy that a controller replaced":    {old, old, injected, "cainjector", injected},
		"a certificate that a person replaced":  {old, old, injected, "kubectl-edit", old},
		"a certificate that the chart renews":   {old, next, injected, "cainjector", next},
		"a certificate that the chart gives up": {old, "", old, "helm", ""},
	} {
		with := func(bundle, more string) *unstructured.Unstructured {
			return parse(t, widget, "webhooks: [{name: a, caBundle: '"+bundle+"'}], "+more)
		}
		live := with(c.live, "metadata: {managedFields: [{manager: "+c.by+", fieldsV1: {'f:webhooks': {}}}]}")
		require.Equal(t, with(c.want, ""), WithInjected(Input{Target: with(c.target, ""), Live: live, Earlier: []Form{{Unstructured: with(c.before, ""), Applied: true}}}), name)
	}
}

func TestAFieldThatIsOnlyCalledCABundleIsLikeAnyOther(t *testing.T) {
	for live, wanted := range map[string]string{"{secretName: old}": "{secretName: new}", "false": "true", "/etc/old.pem": "/etc/new.pem"} {
		target := parse(t, widget, "spec: {caBundle: "+wanted+"}")
		require.Equal(t, target, WithInjected(Input{Target: target, Live: parse(t, widget, "spec: {caBundle: "+live+"}")}))
	}
}
