// Package objects_test checks what becomes of a chart's objects on a healthy cluster: what is
// deleted, what an upgrade leaves, when it is ready, and that Helm does no better.
package objects_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// lab is an environment with one release, r, of the chart ./c.
type lab struct {
	*harness.Env
	// fields are more of the release's fields, in YAML's flow style.
	fields string
	mode   harness.Mode
}

func newLab(t *testing.T, fields ...string) *lab {
	t.Helper()
	t.Parallel()
	return serialLab(t, fields...)
}

func serialLab(t *testing.T, fields ...string) *lab {
	t.Helper()
	return &lab{Env: harness.New(t), fields: strings.Join(fields, ", "), mode: harness.OneMode()}
}

// holds makes the chart one of these objects. NS in them stands for the namespace.
func (l *lab) holds(objects ...string) *lab {
	l.T.Helper()
	l.Chart("c", l.manifest(objects...))
	l.Stack("releases: [{name: r, chart: ./c, " + strings.ReplaceAll(l.mode.And(l.fields), "NS", l.Namespace) + "}]")
	return l
}

func (l *lab) manifest(objects ...string) string {
	return "---\n" + strings.ReplaceAll(strings.Join(objects, "\n---\n"), "NS", l.Namespace) + "\n"
}

func (l *lab) deploy(objects ...string) harness.Result {
	l.T.Helper()
	return l.holds(objects...).Must("deploy")
}

func (l *lab) fails(objects ...string) harness.Result {
	l.T.Helper()
	return l.holds(objects...).Run("deploy").Exits(1)
}

func (l *lab) destroy() harness.Result { l.T.Helper(); return l.Must("destroy", "--yes") }

// create makes objects by hand.
func (l *lab) create(objects ...string) {
	l.T.Helper()
	l.Write("by-hand.yaml", l.manifest(objects...))
	l.Tool("kubectl", "create", "-f", "by-hand.yaml", "--namespace="+l.Namespace).Exits(0)
}

// get returns what a JSONPath finds in an object, which is nothing if there is no object.
func (l *lab) get(object, path string, flags ...string) string {
	l.T.Helper()
	return l.Kubectl(append([]string{"get", strings.ReplaceAll(object, "NS", l.Namespace), "--ignore-not-found", "-o", "jsonpath={" + path + "}"}, flags...)...)
}

// want also takes the text as it is, since a random one may have NS in it.
func (l *lab) want(object, path, want string) {
	l.T.Helper()
	if got := l.get(object, path); got != want && got != strings.ReplaceAll(want, "NS", l.Namespace) {
		l.T.Errorf("%s has %s %q, want %q", object, path, got, want)
	}
}

// survives returns a check that the objects are still the same ones, and are not being deleted.
func (l *lab) survives(objects ...string) func() {
	l.T.Helper()
	const identity = ".metadata.uid}{.metadata.deletionTimestamp"
	var before []string
	for _, object := range objects {
		if before = append(before, l.get(object, identity)); before[len(before)-1] == "" {
			l.T.Fatalf("there is no %s", object)
		}
	}
	return func() {
		l.T.Helper()
		for i, object := range objects {
			l.want(object, identity, before[i])
		}
	}
}

// gone fails the test unless the objects have been deleted, or are being.
func (l *lab) gone(objects ...string) {
	l.T.Helper()
	for _, object := range objects {
		if state := l.get(object, ".metadata.uid} {.metadata.deletionTimestamp"); strings.HasSuffix(state, " ") {
			l.T.Errorf("%s is still there", object)
		}
	}
}

// as runs kubectl under a field manager's name.
func (l *lab) as(manager string, args ...string) {
	l.T.Helper()
	l.Kubectl(append(args, "--field-manager="+manager)...)
}

// limited returns the lab of a user who may do all within the namespace, and nothing outside.
func (l *lab) limited() *lab {
	l.T.Helper()
	l.Kubectl("create", "rolebinding", "limited", "--clusterrole=cluster-admin", "--serviceaccount="+l.Namespace+":default")
	token, err := l.Cluster.ServiceAccountToken(l.T.Context(), l.Namespace, "default")
	l.Check(err)
	kubeconfig, err := l.Cluster.KubeconfigFor(token, "test")
	l.Check(err)
	return &lab{l.With("KUBECONFIG=" + kubeconfig), l.fields, l.mode}
}

// The objects below take their name and any more metadata as one text, such as "a, labels: {b: c}".

const (
	image    = "registry.example.com/app:1"
	badImage = "registry.example.com/does-not-exist:1"
	keep     = "helm.sh/resource-policy: keep"
	// refused is a hook that the apiserver refuses, after all objects have been applied.
	refused = `{apiVersion: v1, kind: ConfigMap, metadata: {name: refused, annotations: {helm.sh/hook: "post-install,post-upgrade"}}, data: {"not a key": x}}`
)

func object(version, kind, metadata, rest string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}", version, kind, metadata, rest)
}

func configMap(metadata, rest string) string { return object("v1", "ConfigMap", metadata, rest) }

func secret(metadata, rest string) string { return object("v1", "Secret", metadata, rest) }

func namespace(metadata string) string { return object("v1", "Namespace", metadata, "") }

func service(spec string) string { return object("v1", "Service", "s", "spec: {"+spec+"}") }

func claim(metadata, spec string) string {
	return object("v1", "PersistentVolumeClaim", metadata, "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, "+spec+"}")
}

func annotated(name string, annotations ...string) string {
	return name + ", annotations: {" + strings.Join(annotations, ", ") + "}"
}

func hook(events string) string { return `helm.sh/hook: "` + events + `"` }

// pod is a pod's spec with one container.
func pod(image, container, spec string) string {
	return "{containers: [{name: main, image: " + image + ", " + container + "}], " + spec + "}"
}

// workload is named w.
func workload(kind, spec, podSpec string) string {
	version, selector := "apps/v1", "{matchLabels: {app: w}}"
	if kind == "ReplicationController" {
		version, selector = "v1", "{app: w}"
	}
	return object(version, kind, "w", "spec: {selector: "+selector+", template: {metadata: {labels: {app: w}}, spec: "+podSpec+"}, "+spec+"}")
}

func deployment(spec, container, podSpec string) string {
	return workload("Deployment", spec, pod(image, container, podSpec))
}

func job(metadata, spec, outcome string) string {
	return object("batch/v1", "Job", metadata, "spec: {backoffLimit: 0, template: {metadata: {labels: {job: j}, annotations: {sim.helmflow.io/outcome: "+outcome+"}}, spec: "+
		pod(image, "", "restartPolicy: Never")+"}, "+spec+"}")
}

const (
	widgetCRD = "crd/widgets.NS.example.com"
	widgets   = "widgets.NS.example.com/"
)

// crd defines Widget in a group named after the namespace.
func crd(metadata, spec, version string) string {
	return object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.NS.example.com"+metadata,
		"spec: {group: NS.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true, "+
			"schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}, "+version+"}], "+spec+"}")
}

func widget(metadata, rest string) string {
	return object("NS.example.com/v1", "Widget", metadata, rest)
}

// serve installs a CRD by hand, and waits until its kind is served.
func (l *lab) serve(crd string) {
	l.T.Helper()
	l.create(crd)
	l.Eventually("widgets are served", func() bool { return l.Tool("kubectl", "get", "widgets."+l.Namespace+".example.com").Code == 0 })
}
