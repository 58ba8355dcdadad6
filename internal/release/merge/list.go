package merge

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/helmflow/helmflow/internal/kube"
)

// identity tells the items of a list apart. Items with the same key, such as two
// variables of one name, pair up in their order.
type identity struct {
	key        string
	occurrence int
}

var portTypes = []reflect.Type{reflect.TypeFor[corev1.ServicePort](), reflect.TypeFor[corev1.ContainerPort]()}

func (s schema) isPorts() bool { return slices.Contains(portTypes, s.goType.Elem()) }

// keyOf completes the merge key where the apiserver's own rule has a second part.
func (s schema) keyOf(item any) string {
	text := func(key string) string {
		if value := kube.Child(item, key); value != nil {
			return fmt.Sprint(value)
		}
		return ""
	}
	switch {
	case s.mergeKey == "":
		return fmt.Sprint(item)
	case s.isPorts():
		return text(s.mergeKey) + "/" + cmp.Or(text("protocol"), "TCP")
	case s.goType.Elem() == reflect.TypeFor[corev1.TopologySpreadConstraint]():
		return text(s.mergeKey) + "/" + text("whenUnsatisfiable")
	}
	return text(s.mergeKey)
}

func (s schema) identify(list any) (items []any, identities []identity) {
	items, _ = list.([]any)
	seen := map[string]int{}
	for _, item := range items {
		key := s.keyOf(item)
		identities = append(identities, identity{key, seen[key]})
		seen[key]++
	}
	return items, identities
}

// items merges a list to which others may add. The chart's items come in the
// chart's order, and another's item stays ahead of those that it was ahead of.
func (m merger) items(p place) any {
	targets, wanted := p.schema.identify(p.target)
	live, present := p.schema.identify(p.live)
	if len(targets)+len(live) == 0 {
		return p.live
	}
	charts := map[string]bool{}
	for _, id := range wanted {
		charts[id.key] = true
	}
	earlier := map[identity][]was{}
	for _, form := range p.earlier {
		items, identities := p.schema.identify(form.value)
		for i, id := range identities {
			earlier[id], charts[id.key] = append(earlier[id], was{items[i], form.applied}), true
		}
	}
	position := map[identity]int{}
	var others []int
	for i, id := range present {
		if position[id] = i; !charts[id.key] && (!p.schema.isPorts() || !nameTaken(live[i], targets)) {
			others = append(others, i)
		}
	}
	merged := make([]any, 0, len(targets)+len(others))
	for t, id := range wanted {
		item := place{schema: p.schema.item(), target: targets[t], earlier: earlier[id], adopted: p.adopted}
		if i, ok := position[id]; ok {
			item.live, item.path = live[i], append(slices.Clip(p.path), strconv.Itoa(i))
			for ; len(others) > 0 && others[0] < i; others = others[1:] {
				merged = append(merged, live[others[0]])
			}
		}
		if _, isMap := item.target.(map[string]any); isMap && item.live != nil {
			merged = append(merged, m.fields(item))
		} else {
			merged = append(merged, withoutNulls(item.target))
		}
	}
	for _, i := range others {
		merged = append(merged, live[i])
	}
	return merged
}

// nameTaken finds a port that is one of the chart's under another number.
func nameTaken(port any, targets []any) bool {
	name, _ := kube.Child(port, "name").(string)
	return name != "" && slices.ContainsFunc(targets, func(target any) bool { return kube.Child(target, "name") == name })
}
