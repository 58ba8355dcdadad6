package merge

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helmflow/helmflow/internal/kube"
)

// Configuration returns what a server-side apply sends: the target, without the blanks that it leaves to others.
func Configuration(in Input) *unstructured.Unstructured {
	m := merger{Input: in}
	config := runtime.DeepCopyJSON(m.configured(m.root()).(map[string]any))
	if in.Target.GroupVersionKind().GroupKind() == kube.SecretKind {
		unfoldStringData(config, in.Target)
	}
	return &unstructured.Unstructured{Object: config}
}

func (m merger) configured(p place) any {
	target, isMap := p.target.(map[string]any)
	_, isList := p.target.([]any)
	switch {
	case isList && p.schema.has("merge"):
		items := []any{}
		for _, item := range m.pair(p).items {
			items = append(items, m.configured(item))
		}
		return items
	case !isMap && p.schema.known():
		return withoutNulls(p.target)
	case !isMap:
		return p.target
	}
	fields := make(map[string]any, len(target))
	for key, value := range target {
		switch below := p.field(key); {
		case blank(value) && m.leftToOthers(below):
			// What Helm's manager alone has applied would go if it were left out.
			if m.writtenBy(below, isHelm) && !m.writtenBy(below, isNotHelm) {
				if kept := m.fields(p)[key]; kept != nil {
					fields[key] = kept
				}
			}
		case value != nil:
			fields[key] = m.configured(below)
		case !below.schema.known() && !BuiltIn(m.Target):
			fields[key] = nil // It may mean something there, as it does in the values of a Flux HelmRelease.
		}
	}
	return fields
}

// unfoldStringData sends a Secret's keys as the chart has them. As data they could be in a conflict that Helm never has.
func unfoldStringData(config map[string]any, target *unstructured.Unstructured) {
	plain, _ := target.Object["stringData"].(map[string]any)
	data, _ := config["data"].(map[string]any)
	for key, value := range plain {
		if text, _ := value.(string); text != "" && data[key] != nil {
			delete(data, key)
			_ = unstructured.SetNestedField(config, text, "stringData", key) // Folding leaves a map there, or nothing.
		}
	}
	if len(data) == 0 && len(plain) > 0 {
		delete(config, "data")
	}
}

// LeavesOver reports whether an apply would leave something in the live object that Object removes.
func LeavesOver(in Input) bool {
	m := merger{Input: in}
	return m.leavesOver(place{schema: schemaOf(in.Target), target: Object(in).Object, live: in.Live.Object})
}

// leavesOver takes a place whose target is the result of the merge.
func (m merger) leavesOver(p place) bool {
	live, wasMap := p.live.(map[string]any)
	target, isMap := p.target.(map[string]any)
	items, _ := p.live.([]any)
	switch {
	case p.live == nil:
	case isMap && len(target) == 0 && len(live) > 0, p.target != nil && blank(p.target) && len(items) > 0:
		return true // Where an apply empties a map or a list, it leaves a null.
	case p.target == nil:
		managers := kube.Managers(m.Live, p.path...)
		// Who has applied an empty map seems to hold every field of it, even one with no name.
		onlySeems := len(kube.Managers(m.Live, append(slices.Clone(p.path[:len(p.path)-1]), "")...)) > 0
		// Unifying forgets what was written under another version of the API.
		return len(managers) == 0 || onlySeems || holdsEmptyList(p.live) || slices.ContainsFunc(managers, func(entry metav1.ManagedFieldsEntry) bool {
			return !isHelm(entry) || entry.APIVersion != m.Live.GetAPIVersion()
		})
	case wasMap && isMap:
		for key := range live {
			if m.leavesOver(p.field(key)) {
				return true
			}
		}
	case p.schema.has("merge"):
		list := m.pair(p)
		for i, item := range list.live {
			below := place{path: append(slices.Clip(p.path), strconv.Itoa(i)), live: item}
			if t := slices.Index(list.at, i); t >= 0 {
				below = list.items[t]
			}
			if m.leavesOver(below) {
				return true
			}
		}
	}
	return false
}

// holdsEmptyList finds what no manager holds, as only a list's items have managers.
func holdsEmptyList(node any) bool {
	fields, _ := node.(map[string]any)
	items, isList := node.([]any)
	return isList && len(items) == 0 || slices.ContainsFunc(slices.AppendSeq(slices.Clip(items), maps.Values(fields)), holdsEmptyList)
}

// Deployer reports whether a field manager is Flux's or Argo CD's. It has no claim to what it applied before the release
// took the object over. One that is still at work puts back what it wants.
func Deployer(manager string) bool {
	return slices.Contains([]string{"kustomize-controller", "helm-controller", "argocd-controller"}, manager)
}

// shared reports whether, under server-side apply, another manager has a claim to the place. A person's edit
// is none, though a person's apply is: that is how a field is handed over. An autoscaler's is judged elsewhere.
func (m merger) shared(p place) bool {
	return m.ServerSide && m.writtenBy(p, func(entry metav1.ManagedFieldsEntry) bool {
		edited := ByHand(entry) && entry.Operation != metav1.ManagedFieldsOperationApply
		return !m.actsForHelm(entry) && !Scales(entry) && !Deployer(entry.Manager) && !edited
	})
}

func (m merger) actsForHelm(entry metav1.ManagedFieldsEntry) bool {
	return isHelm(entry) || m.ServerSide && ActsForHelm(m.Live, entry.Manager)
}

// HandOverManager holds a number of replicas that is kept for an autoscaler. Under Helm's own name, Helm's next apply would remove it.
const HandOverManager = "helmflow-hand-over"

// ActsForHelm reports whether a field manager stands for the release itself. Beside Helm's own, that is a program with Helm's
// library in it, such as Flux's helm-controller, which is known by having written the release's name. And it is
// the manager that the apiserver makes up for an object which had none.
func ActsForHelm(live *unstructured.Unstructured, manager string) bool {
	return manager == kube.FieldManager || manager == HandOverManager || manager == "before-first-apply" || slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		// Anyone who applies a copy of the whole object shares that annotation.
		wrote := entry.Operation == metav1.ManagedFieldsOperationUpdate || strings.Contains(manager, "helm")
		return entry.Manager == manager && wrote && !ByHand(entry) && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:meta.helm.sh/release-name"`))
	})
}

// Scales reports whether a field manager is an autoscaler.
func Scales(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "scale" && !ByHand(entry)
}
