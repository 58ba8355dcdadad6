package apply

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/warn"
)

// RestoreCRDs writes earlier CRDs back, with each field that the cluster's have besides. It leaves one that has
// another version as it is, and says so.
func (w Writer) RestoreCRDs(ctx context.Context, earlier []kube.Object) error {
	var restored []kube.Object
	for _, o := range earlier {
		live, err := w.Cluster.Get(ctx, o)
		if err != nil {
			return err
		}
		o.Unstructured = o.DeepCopy()
		if live == nil || !o.Is(kube.CRDKind) || keepFields(o.Unstructured, live) {
			restored = append(restored, o)
		} else {
			warn.Printf(ctx, "%s stays as it was updated, as it has another version", o)
		}
	}
	return w.CRDs(ctx, restored, true)
}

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
