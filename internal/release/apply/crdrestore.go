package apply

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// keepFields gives each version of a CRD the fields of its live namesake, and reports whether it has all live versions.
func keepFields(crd, live *unstructured.Unstructured) bool {
	own, _ := kube.Child(crd.Object, "spec", "versions").([]any)
	served, _ := kube.Child(live.Object, "spec", "versions").([]any)
	for _, version := range served {
		at := slices.IndexFunc(own, func(other any) bool { return kube.Child(other, "name") == kube.Child(version, "name") })
		if at < 0 {
			return false
		}
		widen(kube.Child(own[at], "schema", "openAPIV3Schema"), kube.Child(version, "schema", "openAPIV3Schema"))
	}
	return true
}

// widen adds to a schema all by which another keeps a field from being pruned.
func widen(node, other any) {
	own, isMap := node.(map[string]any)
	if !isMap || own["type"] != kube.Child(other, "type") {
		return
	}
	if kube.Child(other, "x-kubernetes-preserve-unknown-fields") == true {
		own["x-kubernetes-preserve-unknown-fields"] = true
	}
	widen(own["items"], kube.Child(other, "items"))
	widen(own["additionalProperties"], kube.Child(other, "additionalProperties"))
	fields, _ := own["properties"].(map[string]any)
	others, _ := kube.Child(other, "properties").(map[string]any)
	if len(others) == 0 || own["additionalProperties"] != nil {
		return
	}
	all := maps.Clone(others)
	for name, field := range fields {
		widen(field, others[name])
		all[name] = field
	}
	own["properties"] = all
}
