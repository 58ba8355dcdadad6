package apply

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/kube"
)

// CRDs creates the objects of a chart's crds/ directory that are missing, and
// with update patches the others. As in Helm they belong to no release.
func (w Writer) CRDs(ctx context.Context, objects []kube.Object, update bool, save Saver) error {
	// Reading first serves a user who may see CRDs but not create them.
	lives, err := w.Cluster.GetAll(ctx, objects)
	if err == nil && update {
		trial := Writer{Cluster: w.Cluster, DryRun: true}
		err = kube.Each(len(objects), func(i int) error {
			_, err := trial.MigrateStored(ctx, objects[i], lives[i])
			return err
		})
	}
	if err == nil && update {
		err = save.save(ctx, lives, func(i int) (Displaced, error) {
			return displacedOf(lives[i], wayBack(lives[i], GuessUnrecorded(objects[i], lives[i])))
		})
	}
	if err != nil {
		return err
	}
	return kube.EachByKind(objects, func(i int) (err error) {
		o, live := objects[i], lives[i]
		switch {
		case live != nil && update:
			if _, err := w.MigrateStored(ctx, o, live); err != nil {
				return err
			}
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
