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
		restored := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == Restorer }
		if !slices.ContainsFunc(writers(in.Live, []string{"data", key}), restored) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return target, keys
}

// Canonical returns an object as the apiserver would have it, without defaults.
func Canonical(object *unstructured.Unstructured) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: canonical(object)}
}
