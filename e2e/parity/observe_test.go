package parity_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

var (
	instant = regexp.MustCompile(`"(first_deployed|last_deployed|deleted|started_at|completed_at)":"2[^"]+"`)
	// documentEnd is in JSON. Helm 3 and the patch releases of Helm 4 differ in the line breaks there.
	documentEnd = regexp.MustCompile(`(?:\\n)+(---|")`)
	// Each program words a failure's cause in its own way.
	cause = regexp.MustCompile(`(?s) failed: .*`)
)

// records returns all that the namespace's records hold, with times reduced to whether they are set.
func (w *twin) records(e *harness.Env) map[string]any {
	e.T.Helper()
	all := map[string]any{}
	add := func(kind string, meta metav1.ObjectMeta, payload string) {
		delete(meta.Labels, "createdAt")
		delete(meta.Labels, "modifiedAt")
		all[meta.Name] = map[string]any{"kind": kind, "labels": meta.Labels, "release": w.decode(payload)}
	}
	helms := metav1.ListOptions{LabelSelector: "owner=helm"}
	secrets, err := e.Kube.CoreV1().Secrets(e.Namespace).List(e.T.Context(), helms)
	e.Check(err)
	for _, secret := range secrets.Items {
		add(string(secret.Type), secret.ObjectMeta, string(secret.Data["release"]))
	}
	configMaps, err := e.Kube.CoreV1().ConfigMaps(e.Namespace).List(e.T.Context(), helms)
	e.Check(err)
	for _, configMap := range configMaps.Items {
		add("ConfigMap", configMap.ObjectMeta, configMap.Data["release"])
	}
	return all
}

func (w *twin) decode(payload string) (release map[string]any) {
	e := w.Env
	e.T.Helper()
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(payload)))
	e.Check(err)
	var text bytes.Buffer
	_, err = text.ReadFrom(reader)
	e.Check(err)
	reduced := instant.ReplaceAll(text.Bytes(), []byte(`"$1":"set"`))
	if w.cli == "helm4" {
		reduced = documentEnd.ReplaceAll(reduced, []byte("$1"))
	}
	if e.Check(json.Unmarshal(reduced, &release)); w.cli == "helm4" {
		dropTimes(release)
		if w.mode.Renders == "helm3" && release["apply_method"] == "csa" {
			delete(release, "apply_method") // Helm 3 writes none, which Helm 4 reads as that.
		}
	} else if w.mode.ServerSide() {
		delete(release, "apply_method")
	}
	info := release["info"].(map[string]any)
	info["description"] = cause.ReplaceAllString(info["description"].(string), " failed")
	// Helm joins the notes of subcharts in the order of a map.
	if notes, ok := info["notes"].(string); ok {
		info["notes"] = slices.Sorted(strings.SplitSeq(notes, "\n"))
	}
	// Helm copies the runs of other events into a rollback's record, and helmflow does not.
	hooks, _ := release["hooks"].([]any)
	for _, hook := range hooks {
		if hook := hook.(map[string]any); strings.HasPrefix(info["description"].(string), "Rollback") && fmt.Sprint(hook["events"]) != "[post-rollback]" {
			delete(hook, "last_run")
		}
	}
	return release
}

// dropTimes removes the blank times that Helm 4 leaves out, and those at which it says that files were saved.
func dropTimes(node any) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			dropTimes(item)
		}
	case map[string]any:
		maps.DeleteFunc(node, func(key string, value any) bool {
			dropTimes(value)
			return strings.HasSuffix(key, "modtime") || value == "" && slices.Contains([]string{"deleted", "started_at", "completed_at"}, key)
		})
	}
}

func resource(name string) schema.GroupVersionResource {
	parsed, _ := schema.ParseResourceArg(name)
	return *parsed
}

var usual = []schema.GroupVersionResource{
	resource("configmaps.v1."), resource("secrets.v1."), resource("services.v1."), resource("serviceaccounts.v1."), resource("pods.v1."),
	resource("deployments.v1.apps"), resource("jobs.v1.batch"), resource("horizontalpodautoscalers.v2.autoscaling"),
	resource("roles.v1.rbac.authorization.k8s.io"), resource("rolebindings.v1.rbac.authorization.k8s.io"),
}

// objects returns what the programs have made in the namespace, without what the cluster assigns.
func objects(e *harness.Env, custom []schema.GroupVersionResource) map[string]any {
	e.T.Helper()
	client, err := dynamic.NewForConfig(e.Cluster.RESTConfig())
	e.Check(err)
	all := map[string]any{}
	for _, kind := range slices.Concat(usual, custom) {
		list, err := client.Resource(kind).Namespace(e.Namespace).List(e.T.Context(), metav1.ListOptions{LabelSelector: "owner notin (helm, helmflow)"})
		if apierrors.IsNotFound(err) {
			continue
		}
		e.Check(err)
		for _, o := range list.Items {
			if o.GetOwnerReferences() == nil && o.GetDeletionTimestamp() == nil && o.GetName() != "kube-root-ca.crt" && o.GetName() != "default" {
				all[o.GetKind()+"/"+o.GetName()] = unassigned(e, o)
			}
		}
	}
	return all
}

var tokenVolume = regexp.MustCompile(`kube-api-access-\w+`)

func unassigned(e *harness.Env, o unstructured.Unstructured) (object map[string]any) {
	uid, annotations := string(o.GetUID()), o.GetAnnotations()
	delete(annotations, "deployment.kubernetes.io/revision")
	delete(annotations, "helmflow.io/hook")
	managed := slices.ContainsFunc(o.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "helm" })
	o.Object["metadata"] = map[string]any{"labels": o.GetLabels(), "annotations": annotations, "managedByHelm": managed}
	for _, path := range []string{"status", "spec.clusterIP", "spec.clusterIPs", "spec.nodeName"} {
		unstructured.RemoveNestedField(o.Object, strings.Split(path, ".")...)
	}
	text, err := json.Marshal(o.Object)
	e.Check(err)
	return parse(e, strings.ReplaceAll(tokenVolume.ReplaceAllString(string(text), "token"), uid, "uid"))
}

func parse(e *harness.Env, text string) (object map[string]any) {
	e.T.Helper()
	e.Check(json.Unmarshal([]byte(text), &object))
	return object
}

// names lists the namespace's objects as KIND/NAME.
func names(e *harness.Env) string {
	e.T.Helper()
	return strings.Join(slices.Sorted(maps.Keys(objects(e, nil))), " ")
}

// data returns what a ConfigMap holds.
func data(e *harness.Env, name string) map[string]string {
	e.T.Helper()
	configMap, err := e.Kube.CoreV1().ConfigMaps(e.Namespace).Get(e.T.Context(), name, metav1.GetOptions{})
	e.Check(err)
	return configMap.Data
}

// writes lists, in order, what was done to the namespace's ConfigMaps and Jobs.
func writes(e *harness.Env) (done []string) {
	for _, event := range e.Cluster.Audit(testcluster.AuditFilter{Namespace: e.Namespace, Wrote: true}) {
		if event.Resource == "configmaps" || event.Resource == "jobs" {
			done = append(done, event.Verb+" "+event.Name)
		}
	}
	return done
}
