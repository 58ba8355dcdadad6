package merge

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// Unrecorded returns those values of a live Secret that no manifest would bring back once it has become after:
// what somebody else has set and is to change, and what an undoing has put back.
func Unrecorded(in Input, after *unstructured.Unstructured) map[string]any {
	values := dataOf(in.Live.Object)
	maps.DeleteFunc(values, func(key string, value any) bool {
		if setByOthers(in.Live, key) {
			return kube.Child(after.Object, "data", key) == value
		}
		return slices.ContainsFunc(in.Earlier, func(form Form) bool {
			return kube.Child(canonical(form.Unstructured), "data", key) == value
		})
	})
	return values
}

// WithRotated returns a Secret's target with the live values that somebody else has given to the release's keys,
// and names those keys.
func WithRotated(in Input) (_ *unstructured.Unstructured, keys []string) {
	target := canonical(in.Target)
	data := dataOf(target)
	for key, value := range dataOf(in.Live.Object) {
		had := slices.ContainsFunc(in.Earlier, func(form Form) bool {
			return !blank(kube.Child(canonical(form.Unstructured), "data", key))
		})
		if (had || !blank(data[key])) && data[key] != value && setByOthers(in.Live, key) {
			data[key], target["data"], keys = value, data, append(keys, key)
		}
	}
	slices.Sort(keys)
	return &unstructured.Unstructured{Object: target}, keys
}

// Canonical returns an object as the apiserver would have it, without defaults.
func Canonical(object *unstructured.Unstructured) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: canonical(object)}
}

func setByOthers(secret *unstructured.Unstructured, key string) bool {
	return slices.ContainsFunc(writers(secret, []string{"data", key}), isNotHelm)
}

// dataOf returns a copy, which is never nil.
func dataOf(secret map[string]any) map[string]any {
	data, _ := secret["data"].(map[string]any)
	copied := map[string]any{}
	maps.Copy(copied, data)
	return copied
}
