package merge

import (
	"encoding/base64"
	"encoding/pem"
	"slices"
	"strconv"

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
