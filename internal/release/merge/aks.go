package merge

import (
	"maps"
	"reflect"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// Enforcer is the field manager by which AKS keeps every webhook out of its own namespaces, by enforcedKeys.
const Enforcer = "admissionsenforcer"

var enforcedKeys = []any{"kubernetes.azure.com/managedby", "control-plane"}

// keepEnforced adds to each webhook's namespaceSelector the expressions that AKS has put there. A selector is written whole.
func keepEnforced(target, live *unstructured.Unstructured, earlier []any) {
	if target.GroupVersionKind().Group != admissionv1.GroupName {
		return
	}
	webhooks, _ := target.Object["webhooks"].([]any)
	for i, item := range webhooks {
		pathIn := func(object any) []string {
			return []string{"webhooks", counterpart(kube.Child(object, "webhooks"), item, i), "namespaceSelector"}
		}
		expressions := func(object any) []any {
			list, _ := kube.Child(object, append(pathIn(object), "matchExpressions")...).([]any)
			return list
		}
		managers := kube.Managers(live, pathIn(live.Object)...)
		enforced := slices.ContainsFunc(managers, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == Enforcer })
		onAKS := slices.ContainsFunc(expressions(live.Object), func(one any) bool { return kube.Child(one, "key") == enforcedKeys[0] })
		wanted := expressions(target.Object)
		added := slices.DeleteFunc(slices.Clone(expressions(live.Object)), func(one any) bool {
			isIt := func(other any) bool { return reflect.DeepEqual(one, other) }
			hadIt := func(form any) bool { return slices.ContainsFunc(expressions(form), isIt) }
			theirs := enforced && !onAKS || onAKS && slices.Contains(enforcedKeys, kube.Child(one, "key"))
			return !theirs || slices.ContainsFunc(wanted, isIt) || slices.ContainsFunc(earlier, hadIt)
		})
		if webhook, isMap := item.(map[string]any); isMap && len(added) > 0 {
			selector, _ := webhook["namespaceSelector"].(map[string]any)
			whole := map[string]any{}
			maps.Copy(whole, selector)
			whole["matchExpressions"], webhook["namespaceSelector"] = slices.Concat(wanted, added), whole
		}
	}
}
