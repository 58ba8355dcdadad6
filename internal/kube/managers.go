package kube

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Managers returns the entries of those who have written the field at a path,
// or a field below it. The path holds keys, and positions in lists.
func Managers(live *unstructured.Unstructured, path ...string) (entries []metav1.ManagedFieldsEntry) {
	for _, entry := range live.GetManagedFields() {
		var fields map[string]any
		if entry.FieldsV1 == nil || entry.Subresource == "status" || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		if len(fields) > 0 && manages(fields, live.Object, path) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// ManagedByOthers reports whether any of a field's Managers is not helmflow's own.
func ManagedByOthers(live *unstructured.Unstructured, path ...string) bool {
	return slices.ContainsFunc(Managers(live, path...), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager != FieldManager })
}

// manages follows a path through a set of managed fields, in the FieldsV1 format.
func manages(fields map[string]any, node any, path []string) bool {
	if len(path) == 0 || len(fields) == 0 {
		return true
	}
	next := Child(node, path[0])
	_, inList := node.([]any)
	for key, below := range fields {
		if below, _ := below.(map[string]any); (key == "f:"+path[0] && !inList || inList && namesItem(key, next)) && manages(below, next, path[1:]) {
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
		if fmt.Sprint(Child(item, name)) != fmt.Sprint(value) {
			return false
		}
	}
	return true
}

// Child follows keys and positions into decoded JSON, and returns nil where they lead nowhere.
func Child(node any, path ...string) any {
	for _, part := range path {
		switch parent := node.(type) {
		case map[string]any:
			node = parent[part]
		case []any:
			i, err := strconv.Atoi(part)
			if err != nil || i >= len(parent) {
				return nil
			}
			node = parent[i]
		default:
			return nil
		}
	}
	return node
}
