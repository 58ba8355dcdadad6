package apply

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/kube"
)

// CRDs creates the objects of a chart's crds/ directory that are missing, and
// with update patches the others. As in Helm they belong to no release.
func (w Writer) CRDs(ctx context.Context, objects []kube.Object, update bool) error {
	return kube.EachByKind(objects, func(i int) error {
		o := objects[i]
		// Reading first serves a user who may see CRDs but not create them.
		live, err := w.Cluster.Get(ctx, o)
		switch {
		case err != nil:
			return err
		case live != nil && update:
			if live, err = PatchUnrecorded(ctx, w.Cluster, o, live, false); err == nil {
				_, err = w.Unify(ctx, o, live)
			}
			return err
		case live != nil:
			return nil
		}
		if _, err = w.Create(kube.About(ctx, o), o); update || !exists(err) {
			return err
		}
		return nil
	})
}

// DefinedKinds returns the kinds that a CRD has the cluster serve.
func DefinedKinds(crd *unstructured.Unstructured) []schema.GroupVersionKind {
	if crd == nil || crd.GroupVersionKind().GroupKind() != kube.CRDKind {
		return nil
	}
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	raw, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := raw.([]any)
	var kinds []schema.GroupVersionKind
	for _, entry := range versions {
		version, _ := entry.(map[string]any)
		if name, ok := version["name"].(string); ok && version["served"] == true {
			kinds = append(kinds, schema.GroupVersionKind{Group: group, Version: name, Kind: kind})
		}
	}
	return kinds
}
