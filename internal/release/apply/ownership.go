package apply

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/merge"
)

const (
	nameAnnotation      = "meta.helm.sh/release-name"
	namespaceAnnotation = "meta.helm.sh/release-namespace"
	// HookToken is the annotation by which a hook knows its object.
	HookToken = "helmflow.io/hook"
	// HookAdopted is the annotation on a holder of data that a hook has found, and not made.
	HookAdopted = "helmflow.io/adopted"
	// PolicyAnnotation is Helm's resource policy.
	PolicyAnnotation = "helm.sh/resource-policy"
)

// Release is the owner of objects.
type Release struct{ Name, Namespace string }

// Stamp returns the object with Helm's ownership metadata.
func (r Release) Stamp(o kube.Object) (kube.Object, error) {
	o.Unstructured = o.DeepCopy()
	for _, entry := range [][3]string{
		{"labels", kube.ManagedByLabel, "Helm"},
		{"annotations", nameAnnotation, r.Name},
		{"annotations", namespaceAnnotation, r.Namespace},
	} {
		if err := kube.SetMeta(o.Unstructured, entry[0], entry[1], entry[2]); err != nil {
			return o, err
		}
	}
	return o, nil
}

// Stamped reports whether the live object has all that Stamp gives it.
func (r Release) Stamped(live metav1.Object) bool {
	return r.Owns(live) && live.GetLabels()[kube.ManagedByLabel] == "Helm"
}

// Restamp writes the ownership metadata alone. It fails with a conflict if live is out of date.
func (r Release) Restamp(ctx context.Context, cluster *kube.Cluster, o kube.Object, live metav1.Object) error {
	stamp, err := r.Stamp(kube.Object{Unstructured: &unstructured.Unstructured{Object: map[string]any{}}})
	if err != nil {
		return err
	}
	stamp.SetResourceVersion(live.GetResourceVersion())
	patch, err := json.Marshal(stamp.Object)
	if err == nil {
		_, err = cluster.Client(o).Patch(ctx, o.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	}
	if err != nil && !fault.Absent(err) {
		return redact.Errorf("mark %s as the release's: %w", o, err)
	}
	return nil
}

func (r Release) String() string { return r.Namespace + "/" + r.Name }

// Owns reports whether the live object is annotated as the release's.
func (r Release) Owns(live metav1.Object) bool { return OwnerOf(live) == r }

// OwnedByAnother reports whether the live object is annotated as another release's.
func (r Release) OwnedByAnother(live metav1.Object) bool {
	return OwnerOf(live).Name != "" && !r.Owns(live)
}

// OwnerOf returns the release that the live object is annotated with, whose name is empty if there is none.
func OwnerOf(live metav1.Object) Release {
	annotations := live.GetAnnotations()
	return Release{annotations[nameAnnotation], annotations[namespaceAnnotation]}
}

// MadeByHook reports whether a hook has made the live object.
func MadeByHook(live metav1.Object) bool {
	_, ok := live.GetAnnotations()[release.HookAnnotation]
	return ok
}

// HookRecord returns the UID of the record whose hook has last had the live object, with which a HookToken begins.
// It is empty for a hook that Helm has run.
func HookRecord(live metav1.Object) string {
	uid, _, _ := strings.Cut(live.GetAnnotations()[HookToken], "/")
	return uid
}

// errBorrowed says that a change is to go on without an object that it has had. Taking it back would let this release delete what
// the other one uses.
var errBorrowed = redact.Errorf("another release has adopted it")

// mayChange returns an error unless the live object is the release's to patch.
// As in Helm, an object of an earlier revision is, even if it has lost its
// metadata; unlike in Helm, not if another release has taken it since.
func (c *Change) mayChange(ctx context.Context, o kube.Object, live *unstructured.Unstructured) error {
	whose := "no Helm release"
	switch {
	case c.TakeOwnership, c.Release.Stamped(live):
		return nil
	case c.Release.OwnedByAnother(live):
		whose = "the release " + OwnerOf(live).String()
		if c.GivesUp != nil {
			if given, _, err := c.GivesUp(ctx, OwnerOf(live), o.Key()); err != nil || given {
				return err
			}
		}
		if c.TitleOf == nil {
			break
		}
		title, err := c.TitleOf(ctx, OwnerOf(live), o)
		switch had := len(c.formsOf(o)) > 0 || c.Returns; {
		case err != nil, title == ledger.GivenUp, title == ledger.Void && had:
			return err
		case title == ledger.Borrowed && had, title == ledger.Taken && c.Returns:
			return errBorrowed
		}
	case c.had(o, live), c.CreatesNamespace && MadeByCreateNamespace(live):
		return nil
	default:
		if forms, err := c.hookForms(o, live); err != nil || len(forms) > 0 {
			return err
		}
	}
	wayOut := redact.Text("set takeOwnership to adopt it")
	if c.Returns {
		wayOut = "a rollback adopts nothing: delete it if it is of no use, or deploy the earlier chart and values with takeOwnership"
	}
	return fault.Failf(api.ReasonOwner, "%s exists and belongs to %s (invalid ownership metadata); %s", o, redact.Own(whose), wayOut)
}

// had reports whether the live object is the one that an earlier revision had.
func (c *Change) had(o kube.Object, live *unstructured.Unstructured) bool {
	return len(c.formsOf(o)) > 0 && (c.unbroken[o.Key()] || c.Release.Owns(live) || WrittenByHelm(live))
}

// WrittenByHelm reports whether Helm or helmflow has written any of the live object.
func WrittenByHelm(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == kube.FieldManager })
}

// Keeps reports whether the object asks not to be deleted.
func Keeps(object *unstructured.Unstructured) bool {
	policy, _ := kube.Child(object.Object, "metadata", "annotations", PolicyAnnotation).(string)
	return strings.EqualFold(strings.TrimSpace(policy), "keep")
}

// MadeByCreateNamespace knows such a namespace by the one label that Helm and helmflow give it.
func MadeByCreateNamespace(live *unstructured.Unstructured) bool {
	return live.GroupVersionKind().GroupKind() == kube.NamespaceKind && live.GetLabels()["name"] == live.GetName() &&
		slices.ContainsFunc(kube.Managers(live, "metadata", "labels", "name"), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == kube.FieldManager })
}

// WasOwnHook reports whether one of the release's hooks has made the live object.
func (c *Change) WasOwnHook(o kube.Object, live *unstructured.Unstructured) (bool, error) {
	forms, err := c.hookForms(o, live)
	return len(forms) > 0, err
}

// hookForms returns the forms in which the release's hooks have had an object that a hook has made.
func (c *Change) hookForms(o kube.Object, live *unstructured.Unstructured) (forms []merge.Form, err error) {
	if c.Hooks == nil || !MadeByHook(live) || c.Release.OwnedByAnother(live) {
		return nil, nil
	}
	hooks, err := c.Hooks()
	for _, hook := range hooks {
		if hook.Key() == o.Key() {
			form := hook.DeepCopy()
			if kube.SetMeta(form, "annotations", HookToken, "") == nil && kube.SetMeta(form, "annotations", HookAdopted, "") == nil {
				forms = append(forms, merge.Form{Unstructured: form})
			}
		}
	}
	return forms, err
}

// Found is what Check has found of the targets that are new to the release.
type Found struct {
	Absent map[kube.Key]bool
	// Adopted exist, and no revision that was ever deployed has them.
	Adopted []kube.Key
}

// Check makes sure that the release may have every target that is new to it. Apply
// checks the others, which are read here only if all is set.
func (c *Change) Check(ctx context.Context, all bool) (Found, error) {
	found := Found{Absent: map[kube.Key]bool{}}
	adopted := map[kube.Key]bool{}
	for _, e := range c.Earlier {
		adopted[e.Key()] = e.Adopted
	}
	var added []kube.Object
	for _, o := range c.Target {
		if err := checkMetadata(o); err != nil {
			return found, err
		}
		if all || len(c.formsOf(o)) == 0 || !c.unbroken[o.Key()] {
			added = append(added, o)
		}
		if adopted[o.Key()] {
			found.Adopted = append(found.Adopted, o.Key())
		}
	}
	live, err := c.Cluster.GetAll(ctx, added)
	if err != nil {
		return found, err
	}
	for i, o := range added {
		if live[i] == nil {
			found.Absent[o.Key()] = true
			continue
		}
		switch err := c.mayChange(ctx, o, live[i]); {
		case errors.Is(err, errBorrowed):
		case err != nil:
			return found, err
		case !c.had(o, live[i]) && !adopted[o.Key()]:
			found.Adopted = append(found.Adopted, o.Key())
		}
	}
	return found, nil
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
