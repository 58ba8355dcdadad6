package kube

import (
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/internal/fault"
)

// FieldManager is Helm's, so that Helm can take any object back without conflicts.
const FieldManager = "helm"

// Object is an object of a manifest, with the resource that serves it.
type Object struct {
	*unstructured.Unstructured
	Resource schema.GroupVersionResource
}

// Key identifies an object across the versions of its API group.
type Key struct {
	schema.GroupKind
	Namespace, Name string
}

// Key returns the object's identity.
func (o Object) Key() Key {
	return Key{o.GroupVersionKind().GroupKind(), o.GetNamespace(), o.GetName()}
}

func (o Object) String() string { return o.GetKind() + "/" + o.GetName() }

// Client addresses the object's resource and namespace.
func (c *Cluster) Client(o Object) dynamic.ResourceInterface {
	return c.dynamic.Resource(o.Resource).Namespace(o.GetNamespace())
}

// Get reads the live object. It is nil only if the apiserver said that there is none.
func (c *Cluster) Get(ctx context.Context, o Object) (*unstructured.Unstructured, error) {
	live, err := c.Client(o).Get(ctx, o.GetName(), metav1.GetOptions{})
	switch {
	case fault.Absent(err):
		return nil, nil
	case apierrors.IsNotFound(err):
		// The whole resource is missing: its CRD was deleted, or the apiserver is starting.
		if api, apiErr := c.currentAPI(ctx); apiErr == nil && api.lacks(o.GroupVersionKind().GroupKind()) {
			return nil, nil
		}
	case err == nil:
		return live, nil
	}
	return nil, fmt.Errorf("read %s: %w", o, err)
}

// GetAll reads the live objects side by side.
func (c *Cluster) GetAll(ctx context.Context, objects []Object) ([]*unstructured.Unstructured, error) {
	live := make([]*unstructured.Unstructured, len(objects))
	return live, Each(len(objects), func(i int) (err error) {
		live[i], err = c.Get(ctx, objects[i])
		return err
	})
}

// Delete removes the object with that UID, and never a replacement of it.
func (c *Cluster) Delete(ctx context.Context, o Object, uid types.UID, policy metav1.DeletionPropagation) error {
	err := c.Client(o).Delete(ctx, o.GetName(), metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}, PropagationPolicy: &policy})
	if err != nil && !fault.Absent(err) {
		return fmt.Errorf("delete %s: %w", o, err)
	}
	return nil
}

// Each runs do for 0 to n-1 side by side, all to their end. Of several errors
// it returns one that a retry cannot cure, if there is one.
func Each(n int, do func(i int) error) error {
	const width = MaxInFlight / 2 // One large release leaves room for the others.
	errs := make([]error, n)
	slots := make(chan struct{}, width)
	var running sync.WaitGroup
	for i := range n {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			errs[i] = do(i)
		})
	}
	running.Wait()
	var first error
	for _, err := range errs {
		if err == nil {
			continue
		}
		if class := fault.Classify(err).Class; class == fault.ClassPermanent || class == fault.ClassSuperseded {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// Together runs its functions as Each does.
func Together(tasks ...func() error) error {
	return Each(len(tasks), func(i int) error { return tasks[i]() })
}

// SetMeta sets one of an object's "labels" or "annotations". Unlike the setters
// of Unstructured it keeps the other entries when one of them is no string, so
// that the apiserver can refuse it.
func SetMeta(object *unstructured.Unstructured, field, key, value string) error {
	if current, _, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", field); current == nil {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	if unstructured.SetNestedField(object.Object, value, "metadata", field, key) != nil {
		return fault.Permanentf("%s/%s: metadata.%s is not a map", object.GetKind(), object.GetName(), field)
	}
	return nil
}
