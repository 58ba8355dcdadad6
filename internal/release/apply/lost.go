package apply

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// crdSchema is a part of a version's openAPIV3Schema.
type crdSchema map[string]any

func schemaIn(crd *unstructured.Unstructured, version string) crdSchema {
	at := slices.Index(versionsOf(crd, ""), version)
	if at < 0 {
		return nil
	}
	schema, _ := kube.Child(crd.Object, "spec", "versions", strconv.Itoa(at), "schema", "openAPIV3Schema").(map[string]any)
	return schema
}

var anything = crdSchema{"x-kubernetes-preserve-unknown-fields": true}

// below returns the schema of a field or of a list's items, or nil if the apiserver prunes that.
func (s crdSchema) below(step string) crdSchema {
	for _, path := range [][]string{{"items"}, {"properties", step}, {"additionalProperties"}} {
		if found, has := kube.Child(map[string]any(s), path...).(map[string]any); has {
			return found
		}
	}
	embedded := s["x-kubernetes-embedded-resource"] == true && slices.Contains(ofEveryObject, step)
	if embedded || s["x-kubernetes-preserve-unknown-fields"] == true || s["additionalProperties"] == true {
		return anything
	}
	return nil
}

var ofEveryObject = []string{"apiVersion", "kind", "metadata"}

// example returns an object that has every field which the schema names.
func (s crdSchema) example() any {
	properties, _ := s["properties"].(map[string]any)
	switch {
	case s["items"] != nil:
		return []any{s.below("").example()}
	case len(properties) == 0:
		return true
	}
	fields := map[string]any{}
	for name := range properties {
		fields[name] = s.below(name).example()
	}
	return fields
}

// pruned returns the paths of the fields below a node that have no place in a schema. What is as the old schema's
// default is no loss.
func pruned(node any, old, schema crdSchema, path []string) (lost [][]string) {
	switch {
	case node == nil, len(path) == 1 && (path[0] == "status" || slices.Contains(ofEveryObject, path[0])):
		return nil
	case schema == nil && reflect.DeepEqual(old["default"], node):
		return nil
	case schema == nil:
		return [][]string{path}
	}
	fields, _ := node.(map[string]any)
	steps := slices.Sorted(maps.Keys(fields))
	items, _ := node.([]any)
	for i := range items {
		steps = append(steps, strconv.Itoa(i))
	}
	for _, step := range steps {
		lost = append(lost, pruned(kube.Child(node, step), old.below(step), schema.below(step), append(slices.Clip(path), step))...)
	}
	return lost
}

// lostIn names a field that an object has in a dropped version, and that the version which stays has no place for, now
// or in the chart's CRD. With no webhook, a conversion only changes the apiVersion, and prunes.
func (w Writer) lostIn(
	ctx context.Context, wanted, live *unstructured.Unstructured, dropped []string, to string, converted []*unstructured.Unstructured,
) (_ redact.Text, err error) {
	if kube.Child(live.Object, "spec", "conversion", "strategy") == "Webhook" {
		return "", nil
	}
	for _, version := range dropped {
		objects, old, served := converted, schemaIn(live, version), slices.Contains(versionsOf(live, "served"), version)
		if served {
			if objects, err = w.objectsOf(ctx, live, version); err != nil {
				return "", err
			}
		}
		for _, object := range objects {
			content := any(object.Object)
			if !served { // It cannot be read as it is stored, so it may have any field that its managers do not rule out.
				content = old.example()
			}
			for _, path := range slices.Concat(pruned(content, old, schemaIn(live, to), nil), pruned(content, old, schemaIn(wanted, to), nil)) {
				known := path[:slices.Index(append(slices.Clip(path), "0"), "0")]
				if served || len(object.GetManagedFields()) == 0 || len(kube.Managers(object, known...)) > 0 {
					name := strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
					return redact.Sprintf("%s of the %s %s", strings.Join(path, "."), object.GetKind(), name), nil
				}
			}
		}
	}
	return "", nil
}
