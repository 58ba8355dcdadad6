package diff

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

const (
	masked        = redact.Mask
	maskedChanged = redact.Mask + " (changed)"
	maskedBefore  = redact.Mask + " (before)"
	lastApplied   = "kubectl.kubernetes.io/last-applied-configuration"
)

// Tidy returns an object's content without what the server keeps on it for itself. It is nil for nil.
func Tidy(object *unstructured.Unstructured) map[string]any {
	if object == nil {
		return nil
	}
	content := runtime.DeepCopyJSON(object.Object)
	delete(content, "status")
	for _, field := range []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"} {
		unstructured.RemoveNestedField(content, "metadata", field)
	}
	unstructured.RemoveNestedField(content, "metadata", "annotations", lastApplied) // It repeats a Secret's data.
	unstructured.RemoveNestedField(content, "metadata", "annotations", "deprecated.daemonset.template.generation")
	return content
}

// Same reports whether two states of an object have the same content.
func Same(a, b *unstructured.Unstructured) bool { return reflect.DeepEqual(Tidy(a), Tidy(b)) }

// Text returns a unified diff of two states of an object, either of which may
// be nil. A Secret's data and whatever secrets knows are masked, in such a way
// that it still shows which keys change.
func Text(before, after *unstructured.Unstructured, secrets *redact.Masker) string {
	from, to := Tidy(before), Tidy(after)
	if from["kind"] == "Secret" || to["kind"] == "Secret" {
		maskData(secretData(from), secretData(to))
	}
	maskKnown(from, to, secrets)
	return unified(lines(from), lines(to))
}

// Masked returns a manifest's object without a Secret's content, and without whatever secrets knows.
func Masked(object *unstructured.Unstructured, secrets *redact.Masker) map[string]any {
	content := runtime.DeepCopyJSON(object.Object)
	for _, field := range []string{"data", "stringData"} {
		if data, _ := content[field].(map[string]any); object.GetKind() == "Secret" {
			maskData(data, nil)
		}
	}
	maskTree(content, secrets)
	return content
}

func lines(content map[string]any) []string {
	if content == nil {
		return nil
	}
	text, _ := yaml.Marshal(content) // It came from JSON.
	var all []string
	for line := range strings.Lines(string(text)) {
		all = append(all, line)
	}
	return all
}

// secretData moves a Secret's stringData into its data, as the server does, and returns that.
func secretData(secret map[string]any) map[string]any {
	data, ok := secret["data"].(map[string]any)
	if !ok {
		data = map[string]any{}
	}
	plain, _ := secret["stringData"].(map[string]any)
	for key, value := range plain {
		data[key] = base64.StdEncoding.EncodeToString(fmt.Append(nil, value))
	}
	delete(secret, "stringData")
	if delete(secret, "data"); len(data) > 0 {
		secret["data"] = data
	}
	return data
}

func maskData(from, to map[string]any) {
	for key, value := range to {
		if old, had := from[key]; had && !reflect.DeepEqual(old, value) {
			to[key] = maskedChanged
		} else {
			to[key] = masked
		}
	}
	for key := range from {
		from[key] = masked
	}
}

// maskKnown masks both trees in place. Where the new text holds a secret, the
// old text in that place held the old secret, which secrets may not know: so
// its differing lines are masked whole.
func maskKnown(from, to any, secrets *redact.Masker) (any, any) {
	oldText, wasText := from.(string)
	newText, isText := to.(string)
	if wasText && isText {
		return maskTexts(oldText, newText, secrets)
	}
	oldMap, wasMap := from.(map[string]any)
	newMap, isMap := to.(map[string]any)
	if wasMap && isMap {
		for key := range oldMap {
			if _, kept := newMap[key]; !kept {
				oldMap[key] = maskTree(oldMap[key], secrets)
			}
		}
		for key := range newMap {
			if _, had := oldMap[key]; had {
				oldMap[key], newMap[key] = maskKnown(oldMap[key], newMap[key], secrets)
			} else {
				newMap[key] = maskTree(newMap[key], secrets)
			}
		}
		return from, to
	}
	oldList, _ := from.([]any)
	newList, _ := to.([]any)
	if len(oldList) == 0 || len(newList) == 0 {
		changed := !reflect.DeepEqual(from, to)
		if to = maskTree(to, secrets); changed && to == masked {
			return maskedBefore, to
		}
		return maskTree(from, secrets), to
	}
	paired := make([]bool, len(oldList))
	for j := range newList {
		if i := counterpart(oldList, newList[j], j); i >= 0 && !paired[i] {
			paired[i] = true
			oldList[i], newList[j] = maskKnown(oldList[i], newList[j], secrets)
		} else {
			newList[j] = maskTree(newList[j], secrets)
		}
	}
	for i := range oldList {
		if !paired[i] {
			oldList[i] = maskTree(oldList[i], secrets)
		}
	}
	return from, to
}

// counterpart finds an item's former self by its name, or else by its position.
func counterpart(list []any, item any, position int) int {
	name, named := kube.Child(item, "name").(string)
	for i := range list {
		if named && kube.Child(list[i], "name") == name || !named && i == position {
			return i
		}
	}
	return -1
}

func maskTexts(from, to string, secrets *redact.Masker) (string, string) {
	old, shown := secrets.Apply(from), secrets.Apply(to)
	if shown == to || from == to {
		return old, shown
	}
	oldLines, newLines := lineSet(from), lineSet(to)
	var added, hidden strings.Builder
	for line := range strings.Lines(to) {
		if !oldLines[line] {
			added.WriteString(line)
		}
	}
	// The rest of a configuration file stays readable while its secret lines are as they were.
	if old != shown && secrets.Apply(added.String()) == added.String() {
		return old, shown
	}
	for line := range strings.Lines(from) {
		if !newLines[line] {
			line = maskedBefore + line[len(strings.TrimRight(line, "\n")):]
		}
		hidden.WriteString(line)
	}
	return secrets.Apply(hidden.String()), shown
}

func lineSet(text string) map[string]bool {
	set := map[string]bool{}
	for line := range strings.Lines(text) {
		set[line] = true
	}
	return set
}

func maskTree(node any, secrets *redact.Masker) any {
	switch node := node.(type) {
	case string:
		return secrets.Apply(node)
	case int64, float64:
		if text := fmt.Sprint(node); secrets.Apply(text) != text {
			return masked
		}
	case map[string]any:
		for key, value := range node {
			node[key] = maskTree(value, secrets)
		}
	case []any:
		for i, value := range node {
			node[i] = maskTree(value, secrets)
		}
	}
	return node
}
