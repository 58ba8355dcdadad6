package kube

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// ErrUnknownKind is wrapped by errors about a kind that the cluster does not serve.
var ErrUnknownKind = redact.Errorf("the cluster does not serve this kind")

// Parse reads the objects of a manifest in order, with Lists flattened.
func Parse(manifest string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifest), 4096)
	for {
		var document runtime.RawExtension
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fault.Permanentf("parse the manifest: %w", err)
		}
		raw := bytes.TrimSpace(document.Raw)
		if len(raw) == 0 || string(raw) == "null" {
			continue
		}
		object := &unstructured.Unstructured{}
		// The decoder's own error would quote the whole document.
		if err := unmarshal(raw, &object.Object); err != nil {
			return nil, fault.Permanentf("object %d of the manifest is not a map", len(objects)+1)
		}
		var err error
		if objects, err = flatten(objects, object); err != nil {
			return nil, err
		}
	}
}

// unmarshal reads JSON, and keeps integers exact. Each whole number becomes one, as the cluster returns it, also if it is written 1.0.
func unmarshal(raw []byte, object *map[string]any) error {
	if err := json.Unmarshal(raw, object); err != nil {
		return err
	}
	raw, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return json.Unmarshal(raw, object)
}

func flatten(objects []*unstructured.Unstructured, object *unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	items, hasItems := object.Object["items"]
	switch {
	case hasItems && items == nil && strings.HasSuffix(object.GetKind(), "List"):
		return objects, nil
	case object.IsList():
		err := object.EachListItem(func(item runtime.Object) (err error) {
			member := item.(*unstructured.Unstructured)
			if member.GetKind() == "" && member.GetAPIVersion() == "" {
				member.SetKind(strings.TrimSuffix(object.GetKind(), "List"))
				member.SetAPIVersion(object.GetAPIVersion())
			}
			objects, err = flatten(objects, member)
			return err
		})
		if err != nil {
			return nil, fault.Permanentf("%s: %w", object.GetKind(), err)
		}
		return objects, nil
	case object.GetKind() == "" || object.GetAPIVersion() == "":
		return nil, fault.Permanentf("object %d of the manifest (%q) has no apiVersion or no kind", len(objects)+1, object.GetName())
	}
	return append(objects, object), nil
}

// serverFields describe one stored object. A manifest that was saved from a cluster still has them.
var serverFields = []string{
	"resourceVersion", "uid", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink",
}

// Bind ties a parsed object to the resource that serves it, and puts it in
// namespace if it needs one and names none.
func (a *API) Bind(parsed *unstructured.Unstructured, namespace string) (Object, error) {
	kind := parsed.GroupVersionKind()
	resource, ok := a.resources[kind]
	switch {
	case !ok && slices.Contains(a.Broken, kind.Group):
		return Object{}, fault.Transientf(fault.CauseDiscovery, "the API group %s does not answer", kind.Group)
	case !ok:
		return Object{}, fault.Doubtfulf(fault.CauseUnknownKind, fault.RestartGrace,
			"%s/%s (%s): %w; its CRD must be installed first", kind.Kind, parsed.GetName(), parsed.GetAPIVersion(), ErrUnknownKind)
	}
	object := Object{Unstructured: parsed.DeepCopy(), Resource: kind.GroupVersion().WithResource(resource.Name)}
	object.HasStatus = a.hasStatus[object.Resource]
	for _, field := range serverFields {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	if !resource.Namespaced {
		object.SetNamespace("")
	} else if object.GetNamespace() == "" {
		object.SetNamespace(namespace)
	}
	return object, nil
}

// Resolve binds the objects of a manifest that is about to be applied.
func (c *Cluster) Resolve(ctx context.Context, parsed []*unstructured.Unstructured, namespace string) ([]Object, error) {
	api, err := c.apiFor(ctx, parsed)
	if err != nil {
		return nil, err
	}
	objects := make([]Object, len(parsed))
	for i, p := range parsed {
		if objects[i], err = api.Bind(p, namespace); err != nil {
			return nil, err
		}
		if err := c.Admit(objects[i].GetNamespace()); err != nil {
			return nil, redact.Errorf("%s: %w", objects[i], err)
		}
	}
	return objects, nil
}

// ResolveEarlier binds the objects of an earlier revision. One whose version is
// no longer served is bound to a version that is, and one whose kind is gone is left out.
func (c *Cluster) ResolveEarlier(ctx context.Context, parsed []*unstructured.Unstructured, namespace string) ([]Object, error) {
	api, err := c.apiFor(ctx, parsed)
	if err != nil {
		return nil, err
	}
	var objects []Object
	for _, p := range parsed {
		kind := p.GroupVersionKind()
		if served, ok := api.Preferred(presentKind(kind.GroupKind())); ok && !api.Serves(kind) {
			p = p.DeepCopy()
			p.SetGroupVersionKind(served)
		}
		switch object, err := api.Bind(p, namespace); {
		case err == nil:
			objects = append(objects, object)
		case !errors.Is(err, ErrUnknownKind):
			return nil, err
		}
	}
	return objects, nil
}

// leftExtensions has the group to which each kind of the group "extensions" has moved, with its objects.
var leftExtensions = map[string]string{
	"Deployment": "apps", "DaemonSet": "apps", "ReplicaSet": "apps",
	"Ingress": "networking.k8s.io", "NetworkPolicy": "networking.k8s.io", "PodSecurityPolicy": "policy",
}

func presentKind(kind schema.GroupKind) schema.GroupKind {
	if group, moved := leftExtensions[kind.Kind]; moved && kind.Group == "extensions" {
		kind.Group = group
	}
	return kind
}

// apiFor returns cached discovery if it knows every kind, and asks again otherwise.
func (c *Cluster) apiFor(ctx context.Context, parsed []*unstructured.Unstructured) (*API, error) {
	api, err := c.API(ctx, time.Time{})
	if err != nil || !slices.ContainsFunc(parsed, func(p *unstructured.Unstructured) bool { return !api.Serves(p.GroupVersionKind()) }) {
		return api, err
	}
	return c.CurrentAPI(ctx)
}

// CurrentAPI asks an apiserver that has finished starting: one that has not
// leaves custom kinds out without an error.
func (c *Cluster) CurrentAPI(ctx context.Context) (*API, error) {
	if err := c.Ready(ctx); err != nil && fault.Classify(err).Class == fault.ClassTransient {
		return nil, fault.Transientf(fault.CauseAPIServer, "the apiserver is not ready")
	}
	return c.API(ctx, time.Now())
}
