package merge

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// WrittenByHelm makes up an earlier form from the live object: the target, and those
// fields beyond it that nobody but Helm's field manager has written. They include defaults,
// which the apiserver fills in again. Metadata is left out, as it tells whose the object is.
func WrittenByHelm(live, target *unstructured.Unstructured) Form {
	form := canonical(target)
	var add func(path []string, form, present map[string]any)
	add = func(path []string, form, present map[string]any) {
		for key, value := range present {
			path := append(slices.Clip(path), key)
			below, isMap := value.(map[string]any)
			wanted, wantsMap := form[key].(map[string]any)
			switch _, mentioned := form[key]; {
			case len(path) == 1 && (key == "metadata" || key == "status"):
			case isMap && wantsMap:
				add(path, wanted, below)
			case !mentioned:
				if managers := writers(live, path); len(managers) > 0 && !slices.ContainsFunc(managers, isNotHelm) {
					form[key] = value
				}
			}
		}
	}
	add(nil, form, live.Object)
	return Form{Unstructured: &unstructured.Unstructured{Object: form}, Applied: true}
}

// writers returns the managers of a place. An apply is noted before the apiserver has folded stringData.
func writers(live *unstructured.Unstructured, path []string) []metav1.ManagedFieldsEntry {
	if len(path) == 0 || path[0] != "data" || live.GroupVersionKind().GroupKind() != kube.SecretKind {
		return kube.Managers(live, path...)
	}
	var managers []metav1.ManagedFieldsEntry
	for _, field := range []string{"data", "stringData"} {
		// Whoever has made the map and has lost all its keys seems to have any key, even the empty one.
		onlySeem := kube.Managers(live, field, "")
		for _, entry := range kube.Managers(live, append([]string{field}, path[1:]...)...) {
			if len(path) == 1 || !slices.ContainsFunc(onlySeem, func(other metav1.ManagedFieldsEntry) bool { return reflect.DeepEqual(other, entry) }) {
				managers = append(managers, entry)
			}
		}
	}
	return managers
}
