package merge

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// Restorer is the field manager of the values that an undoing has put back, which so remain somebody else's.
const Restorer = "helmflow-undoing"

// SetByOthers returns those values of a live Secret that somebody else has set, and that no manifest may have.
func SetByOthers(live *unstructured.Unstructured) map[string]string {
	values, _, _ := unstructured.NestedStringMap(live.Object, "data")
	maps.DeleteFunc(values, func(key, _ string) bool { return !slices.ContainsFunc(writers(live, []string{"data", key}), isNotHelm) })
	return values
}

// Restored returns those of them that an undoing has put back.
func Restored(live *unstructured.Unstructured) map[string]string {
	values := SetByOthers(live)
	maps.DeleteFunc(values, func(key, _ string) bool {
		return !slices.ContainsFunc(writers(live, []string{"data", key}), isRestorer)
	})
	return values
}

func isRestorer(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == Restorer }

// WithValues returns a Secret or a ConfigMap with some values in its data.
func WithValues(object *unstructured.Unstructured, values map[string]string) *unstructured.Unstructured {
	with := Canonical(object)
	if with.Object["data"] == nil {
		delete(with.Object, "data")
	}
	for key, value := range values {
		_ = unstructured.SetNestedField(with.Object, value, "data", key) // The apiserver refuses data that is no map.
	}
	return with
}

// WithRotated returns a Secret's target with the live values that somebody else has given to the release's keys.
// It names those keys, unless an undoing has put them back.
func WithRotated(in Input) (_ *unstructured.Unstructured, keys []string) {
	target := Canonical(in.Target)
	for key, value := range SetByOthers(in.Live) {
		had := slices.ContainsFunc(in.Earlier, func(form Form) bool {
			return !blank(kube.Child(canonical(form.Unstructured), "data", key))
		})
		wanted := kube.Child(target.Object, "data", key)
		if wanted == value || !had && blank(wanted) {
			continue
		}
		if _, has := target.Object["data"].(map[string]any); !has {
			target.Object["data"] = map[string]any{}
		}
		target.Object["data"].(map[string]any)[key] = value
		if !slices.ContainsFunc(writers(in.Live, []string{"data", key}), isRestorer) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return target, keys
}

// WithCopied returns a ConfigMap's target with the live values that somebody else has set, and that an earlier
// revision has only repeated, as a lookup does. Had it changed one, that would have no other manager.
func WithCopied(in Input) *unstructured.Unstructured {
	target := Canonical(in.Target)
	other := func(entry metav1.ManagedFieldsEntry) bool { return !ActsForHelm(in.Live, entry.Manager) }
	for _, field := range []string{"data", "binaryData"} {
		values, _, _ := unstructured.NestedStringMap(in.Live.Object, field)
		for key, value := range values {
			repeats := func(form Form) bool { return kube.Child(form.Object, field, key) == value }
			if !slices.ContainsFunc(in.Earlier, repeats) || !slices.ContainsFunc(writers(in.Live, []string{field, key}), other) {
				continue
			}
			if target.Object[field] == nil {
				delete(target.Object, field)
			}
			_ = unstructured.SetNestedField(target.Object, value, field, key) // A target that has been stored has a map there.
		}
	}
	return target
}

// Canonical returns an object as the apiserver would have it, without defaults.
func Canonical(object *unstructured.Unstructured) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: canonical(object)}
}
