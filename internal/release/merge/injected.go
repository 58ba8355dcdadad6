package merge

import (
	"encoding/base64"
	"encoding/pem"
	"maps"
	"reflect"
	"slices"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// WithInjected returns the target with each live caBundle that has replaced a
// placeholder of the chart's. A placeholder is what holds no certificate, or a
// certificate that the chart has not changed and a controller has. It also has what AKS has added to webhooks.
func WithInjected(in Input) *unstructured.Unstructured {
	target := in.Target.DeepCopy()
	var visit func(path []string, wanted, live any, earlier []any)
	visit = func(path []string, wanted, live any, earlier []any) {
		below := func(pick func(node any) any) (nodes []any) {
			for _, node := range earlier {
				nodes = append(nodes, pick(node))
			}
			return nodes
		}
		switch wanted := wanted.(type) {
		case map[string]any:
			for key, value := range wanted {
				path, present := append(slices.Clip(path), key), kube.Child(live, key)
				if blank(present) {
					continue
				}
				before := below(func(node any) any { return kube.Child(node, key) })
				if _, isText := value.(string); key != "caBundle" || !isText && value != nil || !holdsCertificate(present) {
					visit(path, value, present, before)
				} else if injected(value, present, before, slices.ContainsFunc(kube.Managers(in.Live, path...), byController)) {
					wanted[key] = present
				}
			}
		case []any:
			for i, item := range wanted {
				at := counterpart(live, item, i)
				visit(append(slices.Clip(path), at), item, kube.Child(live, at), below(func(node any) any { return kube.Child(node, counterpart(node, item, i)) }))
			}
		}
	}
	var earlier []any
	for _, form := range in.Earlier {
		earlier = append(earlier, form.Object)
	}
	visit(nil, target.Object, in.Live.Object, earlier)
	keepEnforced(target, in.Live, earlier)
	return target
}

func injected(wanted, live any, earlier []any, byController bool) bool {
	equals := func(value any) func(any) bool {
		text, _ := value.(string)
		return func(other any) bool { return other == text }
	}
	if !holdsCertificate(wanted) {
		// Kubebuilder's placeholder is a line break, and others' are a word. The chart's own old bundle goes.
		return !slices.ContainsFunc(earlier, equals(live))
	}
	return byController && (len(earlier) == 0 || equals(wanted)(earlier[0]))
}

func holdsCertificate(bundle any) bool {
	text, _ := bundle.(string)
	if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
		text = string(decoded)
	}
	block, _ := pem.Decode([]byte(text))
	return block != nil
}

// counterpart returns the position in list of the item with that item's name, or of a nameless item's place.
func counterpart(list, item any, position int) string {
	items, _ := list.([]any)
	if name, named := kube.Child(item, "name").(string); named {
		if position = slices.IndexFunc(items, func(other any) bool { return kube.Child(other, "name") == name }); position < 0 {
			return ""
		}
	}
	return strconv.Itoa(position)
}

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
