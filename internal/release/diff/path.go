package diff

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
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
		for _, rest := range changedPaths(kube.Child(a, part), kube.Child(b, part)) {
			paths = append(paths, append(path{part}, rest...))
		}
	}
	return paths
}

// among reports whether it leads to one of some JSON pointers, or below one.
func (p path) among(pointers []string) bool {
	return slices.ContainsFunc(pointers, func(pointer string) bool { return strings.HasPrefix(p.pointer()+"/", pointer+"/") })
}

func (p path) in(node any) any { return kube.Child(node, p...) }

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
	for _, entry := range kube.Managers(live, p...) {
		if entry.Manager != kube.FieldManager {
			manager = entry.Manager
		}
	}
	return manager
}

// inMetadata reports whether it leads to labels or annotations, also those of a template.
func (p path) inMetadata() bool {
	at := slices.IndexFunc(p, func(part string) bool { return part == "labels" || part == "annotations" })
	return at > 0 && p[at-1] == "metadata"
}
