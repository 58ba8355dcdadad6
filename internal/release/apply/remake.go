package apply

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
)

// mayRemake reports whether an undoing makes an immutable Secret or ConfigMap anew, should its data have to change.
// It does not if a finalizer could keep the object from going, or if others have set binary data, which is not saved.
func (c *Change) mayRemake(o kube.Object, live *unstructured.Unstructured) bool {
	other := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager != kube.FieldManager }
	return c.restores(o) && live.Object["immutable"] == true && len(live.GetFinalizers()) == 0 &&
		!slices.ContainsFunc(kube.Managers(live, "binaryData"), other)
}

// othersValues returns those values that others have set, or are owed, and that an object is to have afterwards.
func (c *Change) othersValues(live, after *unstructured.Unstructured) map[string]string {
	theirs := c.Owed(live)
	maps.Copy(theirs, merge.SetByOthers(live))
	values, _, _ := unstructured.NestedStringMap(after.Object, "data")
	maps.DeleteFunc(values, func(key, _ string) bool { _, is := theirs[key]; return !is })
	return values
}

// remake replaces an object whose values Apply has saved. Others' labels and annotations come along.
func (c *Change) remake(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	after, err := c.wanted(ctx, o, false)(live)
	if err != nil {
		return nil, err
	}
	metadata := map[string]map[string]string{"labels": after.GetLabels(), "annotations": after.GetAnnotations()}
	body, err := json.Marshal(map[string]any{"metadata": metadata})
	if err == nil {
		err = c.Recreator.Clear(ctx, o, live)
	}
	if err == nil {
		_, err = c.createWith(ctx, o, c.othersValues(live, after))
	}
	if err != nil {
		return nil, err
	}
	made, err := c.Cluster.Client(o).Patch(ctx, o.GetName(), types.MergePatchType, body, metav1.PatchOptions{FieldManager: merge.Restorer})
	if err != nil {
		return nil, redact.Errorf("patch %s: %w", o, err)
	}
	return made, nil
}

// createWith makes a Secret or a ConfigMap that has others' values from the start.
func (c *Change) createWith(ctx context.Context, o kube.Object, values map[string]string) (*unstructured.Unstructured, error) {
	if len(values) > 0 {
		o.Unstructured = merge.WithValues(o.Unstructured, values)
	}
	created, err := c.writer().Create(ctx, o)
	if err != nil {
		return nil, err
	}
	return c.markAsOthers(ctx, o, created, values)
}

// markAsOthers makes values that an object has already count as somebody else's. Only an apply can: no other write
// becomes the manager of what it does not change.
func (c *Change) markAsOthers(
	ctx context.Context, o kube.Object, live *unstructured.Unstructured, values map[string]string,
) (*unstructured.Unstructured, error) {
	theirs, unmarked := merge.SetByOthers(live), map[string]string{}
	for key, value := range values {
		if _, is := theirs[key]; !is {
			unmarked[key] = value
		}
	}
	if len(unmarked) == 0 || c.DryRun {
		return live, nil
	}
	maps.Copy(unmarked, merge.Restored(live)) // An apply removes what it does not repeat.
	config := merge.WithValues(kube.Stub(o.GetAPIVersion(), o.GetKind(), o.GetNamespace(), o.GetName()), unmarked)
	config.SetUID(live.GetUID())
	config.SetResourceVersion(live.GetResourceVersion())
	marked, err := c.Cluster.Client(o).Apply(ctx, o.GetName(), config, metav1.ApplyOptions{FieldManager: merge.Restorer, Force: true})
	if err != nil {
		return nil, redact.Errorf("apply %s: %w", o, err)
	}
	return marked, nil
}
