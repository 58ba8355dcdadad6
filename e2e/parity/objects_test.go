package parity_test

import (
	"fmt"
	"strings"
	"testing"
)

// listed is a template of the objects that the values list.
const listed = "{{ range .Values.objects }}\n---\n{{ toYaml . }}{{ end }}\n"

func configMap(name, rest string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, %s}", name, rest)
}

func kept(name string) string {
	return configMap(name+", annotations: {helm.sh/resource-policy: keep}", "")
}

func deployment(spec, container string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, spec: {` + spec + ` selector: {matchLabels: {app: d}},
  template: {metadata: {labels: {app: d}}, spec: {containers: [{name: main, image: registry.example.com/d:1, ` + container + `}]}}}}`
}

// holding makes ./c a chart of these objects.
func (w *twin) holding(objects ...string) string {
	w.Chart("c", listed)
	w.Write("c/values.yaml", "objects: [\n  "+strings.Join(objects, ",\n  ")+"]\n")
	return "./c"
}

func TestRemovedObjectsAndFieldsGoAndOthersFieldsStay(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		list := func(items ...string) string {
			return "{apiVersion: v1, kind: List, items: [" + strings.Join(items, ",") + "]}"
		}
		service := func(ports string) string {
			return "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [" + ports + "]}}"
		}
		w.upgrade(w.holding(configMap("a", "data: {one: x, two: x}"), configMap("b", ""), kept("kept"), kept("stays"), configMap("pinned", ""),
			list(configMap("l1", ""), configMap("l2", "")), service("{name: a, port: 80}, {name: b, port: 81}"),
			deployment("replicas: 2,", "env: [{name: A, value: a}, {name: B, value: b}], args: [x]")), "--wait")
		w.kubectl("patch", "configmap", "a", "-p", `{"data":{"one":"edited","foreign":"x"}}`)
		w.kubectl("annotate", "configmap", "pinned", "helm.sh/resource-policy=keep")
		w.kubectl("set", "env", "deployment/d", "FOREIGN=x")
		w.kubectl("delete", "configmap", "l1")
		w.upgrade(w.prevailing(w.holding(configMap("a", "data: {one: x}"), kept("stays"), list(configMap("l1", "")), service("{name: b, port: 81}"),
			deployment("", "env: [{name: B, value: c}], resources: null")))...)
		equal(t, "data", data(w.Env, "a"), map[string]string{"one": "x", "foreign": "x"})
		w.upgrade(w.replacing(w.holding(configMap("a", "data: {three: x}"), kept("stays"), service("{name: b, port: 82}")))...)
		equal(t, "replaced data", data(w.Env, "a"), map[string]string{"three": "x"})
		w.uninstall()
		equal(t, "objects", names(w.Env), "ConfigMap/kept ConfigMap/pinned ConfigMap/stays")
	})
}

func TestObjectsAreAdoptedAndRefusedAsInHelm(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		for _, name := range []string{"stray", "labelled", "theirs"} {
			w.kubectl("create", "configmap", name, "--from-literal=old=x")
		}
		w.kubectl("label", "configmap", "labelled", "theirs", "app.kubernetes.io/managed-by=Helm")
		w.kubectl("annotate", "configmap", "labelled", "meta.helm.sh/release-name=r", "meta.helm.sh/release-namespace="+w.Namespace)
		w.kubectl("annotate", "configmap", "theirs", "meta.helm.sh/release-name=other", "meta.helm.sh/release-namespace="+w.Namespace)
		stray, labelled, theirs := configMap("stray", "data: {new: x}"), configMap("labelled", "data: {new: x}"), configMap("theirs", "data: {new: x}")
		w.fails(w.holding(labelled, stray)).Says("stray", "invalid ownership metadata")
		w.upgrade(w.holding(labelled))
		w.fails(w.holding(labelled, theirs)).Says(w.Namespace + "/other")
		w.upgrade(w.prevailing(w.holding(labelled, theirs, stray), "--take-ownership")...)
	})
}

func TestAnObjectSurvivesAChangeOfItsAPIVersion(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		scaler := func(version, spec string) string {
			return "{apiVersion: autoscaling/" + version + ", kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: none}, " + spec + "}}"
		}
		w.upgrade(w.holding(scaler("v1", "minReplicas: 2, maxReplicas: 3, targetCPUUtilizationPercentage: 50")))
		w.upgrade(w.holding(scaler("v2", "maxReplicas: 4, metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}]")))
		w.rollback()
		w.WantDid("create", "horizontalpodautoscalers", 1)
	})
}

func TestAnImmutableFieldFailsTheRevisionAsInHelm(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		w.upgrade(w.holding(configMap("a", "immutable: true, data: {k: one}")))
		changed := w.holding(configMap("a", "immutable: true, data: {k: two}"))
		w.fails(changed).Says("immutable")
		w.fails(w.replacing(changed)...).Says("immutable")
		w.rollback("1")
		w.WantHistory("r", "1:superseded 2:failed 3:failed 4:deployed")
	})
}

func TestALabelThatIsNoStringIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		w.fails(w.holding(configMap("a", ""), configMap("b, labels: {version: 1.10}", ""))).Says("version in metadata.labels", "quote it")
		w.upgrade(w.holding(configMap("b, labels: {empty: null, full: x}, annotations: null", "")))
	})
}

// crd defines the kind Widget in a group named after the namespace, in these versions. The last is stored.
func crd(namespace string, versions ...string) string {
	var served []string
	for i, version := range versions {
		served = append(served, fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}",
			version, i == len(versions)-1))
	}
	return fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s.example.com}
spec: {group: %[1]s.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [%s]}
`, namespace, strings.Join(served, ", "))
}

func widget(namespace, version, name, spec string) string {
	return fmt.Sprintf("{apiVersion: %s.example.com/%s, kind: Widget, metadata: {name: %s}, spec: {%s}}", namespace, version, name, spec)
}

func widgets(namespace string) string { return "widgets." + namespace + ".example.com" }

func TestCRDsAndTheirObjectsAreHandledAsInHelm(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		w.custom = append(w.custom, resource("widgets.v1."+w.Namespace+".example.com"))
		w.Write("c/crds/widget.yaml", crd(w.Namespace, "v1"))
		w.upgrade(w.holding(widget(w.Namespace, "v1", "w", "a: 1, b: [1, 2], c: {d: 1}")), "--wait")
		w.kubectl("patch", widgets(w.Namespace), "w", "--type=merge", "-p", `{"spec":{"foreign":1}}`)
		w.upgrade(w.holding(widget(w.Namespace, "v1", "w", "b: [2], c: {e: 1}")))
		w.uninstall()
		w.kubectl("get", "crd", widgets(w.Namespace))
	})
}

func TestTheConfigMapDriverKeepsHelmsRecords(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		w.Env, w.helm = w.With("HELM_DRIVER=configmap"), w.helm.With("HELM_DRIVER=configmap")
		w.upgrade("./app")
		w.upgrade("./app", "--set", "message=two")
		w.rollback()
		equal(t, "records", len(w.records(w.Env)), 3)
		equal(t, "history in Secrets", w.History("r"), "")
		w.uninstall()
		w.With("HELM_DRIVER=sql").Run("upgrade", "--install", "r", "./app").Exits(2).Says(`"sql"`, "HELM_DRIVER")
	})
}
