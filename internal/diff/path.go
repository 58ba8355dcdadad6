package diff

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// path leads into an object, by keys and by positions in lists.
type path []string

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

func (p path) pointer() string {
	var out strings.Builder
	for _, part := range p {
		out.WriteString("/" + pointerEscaper.Replace(part))
	}
	return out.String()
}

// changedPaths returns the deepest paths at which a and b differ, in order.
func changedPaths(a, b any) []path {
	if reflect.DeepEqual(a, b) {
		return nil
	}
	var parts []string
	mapA, isMapA := a.(map[string]any)
	mapB, isMapB := b.(map[string]any)
	listA, _ := a.([]any)
	listB, _ := b.([]any)
	switch {
	case isMapA && isMapB:
		parts = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(mapA)), maps.Keys(mapB)))))
	case len(listA) > 0 && len(listA) == len(listB):
		for i := range listA {
			parts = append(parts, strconv.Itoa(i))
		}
	default:
		return []path{nil}
	}
	var paths []path
	for _, part := range parts {
		for _, rest := range changedPaths(child(a, part), child(b, part)) {
			paths = append(paths, append(path{part}, rest...))
		}
	}
	return paths
}

func child(node any, part string) any {
	switch node := node.(type) {
	case map[string]any:
		return node[part]
	case []any:
		if i, err := strconv.Atoi(part); err == nil && i < len(node) {
			return node[i]
		}
	}
	return nil
}

func (p path) in(node any) any {
	for _, part := range p {
		node = child(node, part)
	}
	return node
}

// copy gives to what from has at a path that changedPaths returned for the two.
func (p path) copy(from, to any) {
	last := p[len(p)-1]
	switch to := p[:len(p)-1].in(to).(type) {
	case map[string]any:
		if to[last] = p.in(from); to[last] == nil {
			delete(to, last)
		}
	case []any:
		i, _ := strconv.Atoi(last) // changedPaths wrote it.
		to[i] = p.in(from)
	}
}

// managerOf returns who last wrote the field at a path. Nobody owns one that was removed.
func managerOf(live *unstructured.Unstructured, p path) (manager string) {
	for _, entry := range live.GetManagedFields() {
		var fields map[string]any
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		if entry.Manager != "helm" && entry.Subresource != "status" && manages(fields, live.Object, p) {
			manager = entry.Manager
		}
	}
	return manager
}

// manages follows a path through a set of managed fields, in the FieldsV1 format.
func manages(fields map[string]any, node any, p path) bool {
	if len(p) == 0 || len(fields) == 0 {
		return true
	}
	next := child(node, p[0])
	_, inList := node.([]any)
	for key, below := range fields {
		if below, _ := below.(map[string]any); (key == "f:"+p[0] && !inList || inList && namesItem(key, next)) && manages(below, next, p[1:]) {
			return true
		}
	}
	return false
}

func namesItem(key string, item any) bool {
	var keys map[string]any
	if text, ok := strings.CutPrefix(key, "k:"); !ok || json.Unmarshal([]byte(text), &keys) != nil {
		return false
	}
	for name, value := range keys {
		if fmt.Sprint(child(item, name)) != fmt.Sprint(value) {
			return false
		}
	}
	return true
}
