package merge

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// KeepKeys gives a Secret's target those live keys that only earlier forms have, and returns them.
func KeepKeys(in Input) (kept []string) {
	has := func(secret *unstructured.Unstructured, key string) bool {
		return kube.Child(canonical(secret), "data", key) != nil
	}
	data, _ := in.Live.Object["data"].(map[string]any)
	for key, value := range data {
		had := slices.ContainsFunc(in.Earlier, func(form Form) bool { return has(form.Unstructured, key) })
		if had && !has(in.Target, key) {
			own, _ := in.Target.Object["data"].(map[string]any)
			whole := map[string]any{key: value}
			maps.Copy(whole, own)
			in.Target.Object["data"], kept = whole, append(kept, key)
		}
	}
	return kept
}
