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

// pairing is a list whose items have been matched across its states.
type pairing struct {
	// items are the target's, and at their positions in the live list, or -1.
	items []place
	at    []int
	live  []any
	// others are the positions of the live items that are not the chart's to remove.
	others []int
}

func (m merger) pair(p place) (list pairing) {
	targets, wanted := p.schema.identify(p.target)
	live, present := p.schema.identify(p.live)
	list.live = live
	charts, dropped := map[string]bool{}, map[string]bool{}
	for _, id := range wanted {
		charts[id.key] = true
	}
	earlier := map[identity][]was{}
	for _, form := range p.earlier {
		items, identities := p.schema.identify(form.value)
		for i, id := range identities {
			earlier[id], dropped[id.key] = append(earlier[id], was{items[i], form.applied}), true
		}
	}
	position := map[identity]int{}
	for i, id := range present {
		position[id] = i
		goes := charts[id.key] || dropped[id.key] && !m.shared(place{path: append(slices.Clip(p.path), strconv.Itoa(i), p.schema.mergeKey)})
		if !goes && (!p.schema.isPorts() || !p.schema.nameTaken(live[i], targets)) {
			list.others = append(list.others, i)
		}
	}
	for t, id := range wanted {
		item := place{schema: p.schema.item(), target: targets[t], earlier: earlier[id], adopted: p.adopted}
		i, ok := position[id]
		if ok {
			item.live, item.path = live[i], append(slices.Clip(p.path), strconv.Itoa(i))
		} else {
			i = -1
		}
		list.items, list.at = append(list.items, item), append(list.at, i)
	}
	return list
}

// items merges a list to which others may add. The chart's items come in the
// chart's order, and another's item stays ahead of those that it was ahead of.
func (m merger) items(p place) any {
	list := m.pair(p)
	live, others := list.live, list.others
	if len(list.items)+len(live) == 0 {
		return p.live
	}
	merged := make([]any, 0, len(list.items)+len(others))
	for t, item := range list.items {
		for ; len(others) > 0 && others[0] < list.at[t]; others = others[1:] {
			merged = append(merged, live[others[0]])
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

// nameTaken finds a port that is one of the chart's under another number. A Service's port without a name can have no other beside it.
func (s schema) nameTaken(port any, targets []any) bool {
	name, _ := kube.Child(port, "name").(string)
	if name == "" {
		return len(targets) > 0 && s.goType.Elem() == reflect.TypeFor[corev1.ServicePort]()
	}
	return slices.ContainsFunc(targets, func(target any) bool { return kube.Child(target, "name") == name })
}
