package merge

import (
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helmflow/helmflow/internal/kube"
)

// derivation is a field that the apiserver fills in from another one.
type derivation struct{ field, from string }

// derivations come from the functions SetDefaults_* of Kubernetes, which fill in only what is unset.
var derivations = map[reflect.Type][]derivation{
	reflect.TypeFor[corev1.Container]():                 {{"imagePullPolicy", "image"}},
	reflect.TypeFor[corev1.PodSpec]():                   {{"serviceAccount", "serviceAccountName"}, {"serviceAccountName", "serviceAccount"}},
	reflect.TypeFor[appsv1.StatefulSetUpdateStrategy](): {{"rollingUpdate", "type"}},
	reflect.TypeFor[appsv1.DaemonSetUpdateStrategy]():   {{"rollingUpdate", "type"}},
	reflect.TypeFor[networkingv1.NetworkPolicySpec]():   {{"policyTypes", "egress"}},
}

// unions are fields of built-in kinds of which only one may be set.
var unions = [][]string{
	{"value", "valueFrom"},
	{"configMapKeyRef", "secretKeyRef", "fieldRef", "resourceFieldRef", "fileKeyRef"},
	{"exec", "httpGet", "tcpSocket", "grpc", "sleep"},
	{"minAvailable", "maxUnavailable"},
	{"subPath", "subPathExpr"},
	{"service", "url"},
	{"service", "resource"},
}

// dropOutdated removes from a changed map what cannot or should not stand beside its new content.
func (m merger) dropOutdated(p place, merged map[string]any) {
	if p.schema.goType.Kind() != reflect.Struct || p.schema.goType == reflect.TypeFor[custom]() {
		return
	}
	unset := func(key string) bool { return blank(kube.Child(p.target, key)) }
	if p.schema.has("retainKeys") {
		maps.DeleteFunc(merged, func(key string, _ any) bool { return kube.Child(p.target, key) == nil })
	}
	for _, union := range unions {
		if slices.ContainsFunc(union, func(key string) bool { return !unset(key) }) {
			maps.DeleteFunc(merged, func(key string, _ any) bool { return slices.Contains(union, key) && unset(key) })
		}
	}
	// Of a pod little but the image may change.
	if m.Target.GroupVersionKind().GroupKind() == kube.PodKind {
		return
	}
	for _, d := range derivations[p.schema.goType] {
		changed := !reflect.DeepEqual(merged[d.from], kube.Child(p.live, d.from))
		// Another's rollingUpdate would be refused under the new type.
		if changed && unset(d.field) && (d.from == "type" || !m.writtenBy(p.field(d.field), isNotHelm)) {
			delete(merged, d.field)
		}
	}
}

// resetConverted covers an autoscaler that changes its API version. The versions name
// its metrics differently, so no earlier form tells which live fields the chart had set.
func (m merger) resetConverted(merged *unstructured.Unstructured) {
	if m.Target.GroupVersionKind().Group != "autoscaling" || !slices.ContainsFunc(m.Earlier, func(form Form) bool { return form.GetAPIVersion() != m.Target.GetAPIVersion() }) {
		return
	}
	merged.Object["spec"] = withoutNulls(m.Target.Object["spec"])
	annotations, _ := kube.Child(merged.Object, "metadata", "annotations").(map[string]any)
	maps.DeleteFunc(annotations, func(key string, _ any) bool {
		return strings.HasPrefix(key, "autoscaling.alpha.kubernetes.io/") && kube.Child(m.Target.Object, "metadata", "annotations", key) == nil
	})
}

// canonical returns an object's content in the form in which the apiserver would store it.
func canonical(object *unstructured.Unstructured) map[string]any {
	content := runtime.DeepCopyJSON(object.Object)
	if BuiltIn(object) {
		delete(content, "status")
	}
	emptyForNull(schemaOf(object), content)
	if object.GroupVersionKind().GroupKind() == kube.SecretKind {
		FoldStringData(content)
	}
	return content
}

// emptyForNull does to every map of strings what a create does. In a patch a null would remove the key,
// and a selector that has lost its only key selects everything.
func emptyForNull(s schema, node any) {
	if !s.known() {
		return
	}
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			if value == nil && s.holdsTexts() {
				node[key] = ""
			} else if _, isText := value.(string); !isText {
				emptyForNull(s.field(key), value)
			}
		}
	case []any:
		if s.goType.Kind() == reflect.Slice {
			for _, item := range node {
				emptyForNull(s.item(), item)
			}
		}
	}
}

// FoldStringData moves a Secret's stringData into its data, as the apiserver does.
// What is no string stays, for the apiserver to refuse.
func FoldStringData(secret map[string]any) {
	plain, isMap := secret["stringData"].(map[string]any)
	data, hasData := secret["data"].(map[string]any)
	if !isMap || !hasData && secret["data"] != nil {
		return
	}
	if !hasData {
		data = map[string]any{}
	}
	for key, value := range plain {
		if text, ok := value.(string); ok {
			data[key] = base64.StdEncoding.EncodeToString([]byte(text))
			delete(plain, key)
		}
	}
	if len(data) > 0 {
		secret["data"] = data
	}
	if len(plain) == 0 {
		delete(secret, "stringData")
	}
}

// Stored returns a copy of a manifest's object in the form in which the apiserver would store it, but for defaults.
func Stored(object *unstructured.Unstructured) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: canonical(object)}
}
