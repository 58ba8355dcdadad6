package apply

import (
	"context"
	"encoding/json"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// mayRemake reports whether an undoing makes an immutable Secret or ConfigMap anew, should its data have to change.
// It does not if a finalizer could keep the object from going, or if others have set binary data, which is not saved.
func (c *Change) mayRemake(o kube.Object, live *unstructured.Unstructured) bool {
	return c.restores(o) && live.Object["immutable"] == true && len(live.GetFinalizers()) == 0 && !kube.ManagedByOthers(live, "binaryData")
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

// remakeAsFound replaces an adopted object that has become immutable, or has gone for that reason if live is nil.
func (c *Change) remakeAsFound(
	ctx context.Context, o kube.Object, live, found *unstructured.Unstructured,
	tell func(o kube.Object, before, after *unstructured.Unstructured),
) error {
	const note = "it has become immutable, and gets back what it had before it was adopted"
	if live != nil && len(live.GetFinalizers()) > 0 {
		return fault.Permanentf("it is immutable, and is made anew only once it has no finalizer")
	}
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(found.Object, "metadata", field)
	}
	// A dry run validates and admits the new object before it finds the old one in its way.
	_, err := c.Cluster.Client(o).Create(ctx, found, metav1.CreateOptions{FieldManager: merge.Restorer, DryRun: dryRunOption(true)})
	if err != nil && !exists(err) && (live == nil || !usedUp.MatchString(err.Error())) {
		return redact.Errorf("create %s: %w", o, err)
	}
	if c.DryRun {
		c.tell(o, Way{Recreates: live != nil, Note: note})
		if tell != nil {
			tell(o, live, found)
		}
		return nil
	}
	warn.Printf(ctx, "%s is recreated (%s)", o, redact.Own(note))
	if live != nil {
		if err := c.saveAndDelete(ctx, o, live, found); err != nil {
			return err
		}
	}
	if _, err = c.Cluster.Client(o).Create(ctx, found, metav1.CreateOptions{FieldManager: merge.Restorer}); err != nil {
		return redact.Errorf("create %s: %w", o, err)
	}
	return nil
}

// saveAndDelete first saves what is to take an object's place, as the run may die while that is gone.
func (c *Change) saveAndDelete(ctx context.Context, o kube.Object, live, successor *unstructured.Unstructured) error {
	whole, err := displacedOf(live, successor.Object)
	if err != nil {
		return err
	}
	displaced := c.DisplacedFrom(live)
	whole.Whole, whole.Revision = true, displaced[len(displaced)-1].Revision
	if err := c.SaveWhole(ctx, []Displaced{whole}); err != nil {
		return err
	}
	return c.Cluster.Delete(ctx, o, live.GetUID(), metav1.DeletePropagationBackground)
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
