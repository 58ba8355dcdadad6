package apply

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

const (
	managedByLabel      = "app.kubernetes.io/managed-by"
	nameAnnotation      = "meta.helm.sh/release-name"
	namespaceAnnotation = "meta.helm.sh/release-namespace"
	policyAnnotation    = "helm.sh/resource-policy"
)

// Release is the owner of objects.
type Release struct{ Name, Namespace string }

// Stamp returns the object with Helm's ownership metadata.
func (r Release) Stamp(o kube.Object) (kube.Object, error) {
	o.Unstructured = o.DeepCopy()
	for _, entry := range [][3]string{
		{"labels", managedByLabel, "Helm"}, {"annotations", nameAnnotation, r.Name}, {"annotations", namespaceAnnotation, r.Namespace},
	} {
		if err := kube.SetMeta(o.Unstructured, entry[0], entry[1], entry[2]); err != nil {
			return o, err
		}
	}
	return o, nil
}

// Owns reports whether the live object is annotated as the release's.
func (r Release) Owns(live metav1.Object) bool { return ownerOf(live) == r }

// OwnedByAnother reports whether the live object is annotated as another release's.
func (r Release) OwnedByAnother(live metav1.Object) bool {
	return ownerOf(live).Name != "" && !r.Owns(live)
}

func ownerOf(live metav1.Object) Release {
	annotations := live.GetAnnotations()
	return Release{annotations[nameAnnotation], annotations[namespaceAnnotation]}
}

// mayChange returns an error unless the live object is the release's to patch.
// As in Helm, an object of an earlier revision is, even if it has lost its
// metadata; unlike in Helm, not if another release has taken it since.
func (c Change) mayChange(o kube.Object, live *unstructured.Unstructured, known bool) error {
	owner := ownerOf(live)
	switch {
	case c.TakeOwnership, known && !c.Release.OwnedByAnother(live):
		return nil
	case owner == c.Release && live.GetLabels()[managedByLabel] == "Helm":
		return nil
	}
	whose := "no Helm release"
	if c.Release.OwnedByAnother(live) {
		whose = fmt.Sprintf("the release %s/%s", owner.Namespace, owner.Name)
	}
	return fault.Permanentf("%s exists and belongs to %s (invalid ownership metadata); set takeOwnership to adopt it", o, whose)
}

// Check makes sure that the release may have every target that is new to it, and
// returns the positions of those that do not exist. Apply checks the others,
// which are read here only if all is set.
func (c Change) Check(ctx context.Context, cluster *kube.Cluster, all bool) ([]int, error) {
	for _, o := range c.Target {
		if err := checkMetadata(o); err != nil {
			return nil, err
		}
	}
	earlier := c.earlierByKey()
	var added []kube.Object
	var positions, absent []int
	for i, o := range c.Target {
		if all || len(earlier[o.Key()]) == 0 {
			added, positions = append(added, o), append(positions, i)
		}
	}
	live, err := cluster.GetAll(ctx, added)
	if err != nil {
		return nil, err
	}
	for i, o := range added {
		if live[i] == nil {
			absent = append(absent, positions[i])
		} else if err := c.mayChange(o, live[i], len(earlier[o.Key()]) > 0); err != nil {
			return nil, err
		}
	}
	return absent, nil
}

// checkMetadata refuses what Helm refuses before it records a revision or runs a hook.
func checkMetadata(o kube.Object) error {
	if o.GetName() == "" {
		return fault.Permanentf("a %s in the manifest has no name, or one that is not a string; only hooks may use generateName", o.GetKind())
	}
	for _, field := range []string{"labels", "annotations"} {
		raw, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", field)
		entries, isMap := raw.(map[string]any)
		if raw != nil && !isMap {
			return fault.Permanentf("%s: metadata.%s is not a map", o, field)
		}
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if _, isText := entries[key].(string); !isText && entries[key] != nil {
				return fault.Permanentf("%s: %s in metadata.%s is not a string; quote it in the template", o, key, field)
			}
		}
	}
	return nil
}

// Keeps reports whether the object asks not to be deleted.
func Keeps(object metav1.Object) bool {
	return strings.EqualFold(strings.TrimSpace(object.GetAnnotations()[policyAnnotation]), "keep")
}
