package merge

import (
	"slices"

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
				if managers := kube.Managers(live, path...); len(managers) > 0 && !slices.ContainsFunc(managers, isNotHelm) {
					form[key] = value
				}
			}
		}
	}
	add(nil, form, live.Object)
	return Form{Unstructured: &unstructured.Unstructured{Object: form}, Applied: true}
}
