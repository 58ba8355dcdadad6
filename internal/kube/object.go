package kube

import (
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// FieldManager is Helm's, so that Helm can take any object back without conflicts.
const FieldManager = "helm"

// ManagedByLabel names the tool that manages an object.
const ManagedByLabel = "app.kubernetes.io/managed-by"

// Object is an object of a manifest, with the resource that serves it.
type Object struct {
	*unstructured.Unstructured
	Resource schema.GroupVersionResource
	// HasStatus says that the resource has a status subresource, for a controller to report in.
	HasStatus bool
}

// The kinds that several packages treat in a way of their own.
var (
	NamespaceKind = schema.GroupKind{Kind: "Namespace"}
	CRDKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	ClaimKind     = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	VolumeKind    = schema.GroupKind{Kind: "PersistentVolume"}
	SecretKind    = schema.GroupKind{Kind: "Secret"}
	ConfigMapKind = schema.GroupKind{Kind: "ConfigMap"}
	JobKind       = schema.GroupKind{Group: "batch", Kind: "Job"}
	PodKind       = schema.GroupKind{Kind: "Pod"}
)

// Key identifies an object across the versions of its API group.
type Key struct {
	schema.GroupKind
	Namespace, Name string
}

// String is the form in which records hold a key.
func (k Key) String() string { return k.GroupKind.String() + "/" + k.Namespace + "/" + k.Name }

// Distinct leaves out each object that a later one of the same identity replaces, and returns those too.
func Distinct(objects []Object) (distinct, replaced []Object) {
	last := make(map[Key]int, len(objects))
	for i, o := range objects {
		last[o.Key()] = i
	}
	for i, o := range objects {
		if last[o.Key()] == i || o.GetName() == "" {
			distinct = append(distinct, o)
		} else {
			replaced = append(replaced, o)
		}
	}
	return distinct, replaced
}

// Is reports whether the object is of one of the kinds.
func (o Object) Is(kinds ...schema.GroupKind) bool {
	return slices.Contains(kinds, o.GroupVersionKind().GroupKind())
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
		if api, apiErr := c.CurrentAPI(ctx); apiErr == nil && api.lacks(o.GroupVersionKind().GroupKind()) {
			return nil, nil
		}
	case err == nil:
		return live, nil
	}
	return nil, redact.Errorf("read %s: %w", o, err)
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
		return redact.Errorf("delete %s: %w", o, err)
	}
	return nil
}

// Each runs do for 0 to n-1 side by side, all to their end. Of several errors, which
// panics are too, it returns one that a retry cannot cure, if there is one.
func Each(n int, do func(i int) error) error {
	const width = MaxInFlight / 2 // One large release leaves room for the others.
	errs := make([]error, n)
	slots := make(chan struct{}, width)
	var running sync.WaitGroup
	for i := range n {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			errs[i] = fault.Catch(func() error { return do(i) })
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

// EachByKind runs do side by side within each run of one kind, and run after run.
func EachByKind[T interface{ GetKind() string }](objects []T, do func(i int) error) error {
	for start := 0; start < len(objects); {
		end := start + 1
		for end < len(objects) && objects[end].GetKind() == objects[start].GetKind() {
			end++
		}
		if err := Each(end-start, func(i int) error { return do(start + i) }); err != nil {
			return err
		}
		start = end
	}
	return nil
}

// Named returns an object of which only the name is known.
func Named(kind schema.GroupKind, resource schema.GroupVersionResource, namespace, name string) Object {
	o := Object{Unstructured: &unstructured.Unstructured{}, Resource: resource}
	o.SetGroupVersionKind(kind.WithVersion(resource.Version))
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

// Stub returns an object of which only the name is known.
func Stub(apiVersion, kind, namespace, name string) *unstructured.Unstructured {
	stub := &unstructured.Unstructured{}
	stub.SetAPIVersion(apiVersion)
	stub.SetKind(kind)
	stub.SetNamespace(namespace)
	stub.SetName(name)
	return stub
}
