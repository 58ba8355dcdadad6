package apply

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
)

// conditionalTries bounds the tries of a patch that demand the object as it was read.
// An object whose status never rests could else never be patched.
const conditionalTries = 3

// wanted works out, from a live object, what it should become.
type wanted func(live *unstructured.Unstructured) (*unstructured.Unstructured, error)

// Patch sets on the live object what o holds, and removes from it what only its
// earlier forms held. It sends nothing if there is nothing to change.
func (c *Change) Patch(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return patch(ctx, c.Cluster, o, live, c.DryRun, c.wanted(ctx, o, false))
}

// Guess returns what Converge would, as far as that can be known without a write.
func (c *Change) Guess(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	o, err := c.Release.Stamp(o)
	if err != nil || live == nil {
		return o.Unstructured, err
	}
	return c.wanted(ctx, o, false)(live)
}

func (c *Change) wanted(ctx context.Context, o kube.Object, onlyChanges bool) wanted {
	return func(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		in, err := c.input(ctx, o, live)
		if err != nil {
			return nil, err
		}
		in.OnlyChanges = onlyChanges
		return merge.Object(in), nil
	}
}

// input returns what to merge, with a target of its own that has what others rightly own.
func (c *Change) input(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (merge.Input, error) {
	asHook, err := c.hookForms(o, live)
	if err != nil {
		return merge.Input{}, err
	}
	in := merge.Input{Target: o.Unstructured, Live: live, Earlier: slices.Concat(c.formsOf(o), asHook), ServerSide: c.ServerSide}
	if len(in.Earlier) == 0 && c.DryRun && c.WouldAdopt != nil {
		c.WouldAdopt(live)
	}
	if len(in.Earlier) == 0 && c.GivesUp != nil && c.Release.OwnedByAnother(live) {
		_, form, err := c.GivesUp(ctx, OwnerOf(live), o.Key())
		if err != nil {
			return in, err
		} else if form != nil { // What only its former release has set goes.
			in.Earlier = []merge.Form{{Unstructured: form, Applied: true}}
		}
	}
	in.Target = merge.WithInjected(in)
	if c.restores(o) {
		if in.Target, err = c.undone(ctx, o, in); err != nil {
			return in, err
		}
	}
	if len(in.Earlier) > 0 && !slices.ContainsFunc(in.Earlier, func(form merge.Form) bool { return !form.NameOnly }) {
		in.Earlier = []merge.Form{merge.WrittenByHelm(live, in.Target)}
	}
	return in, c.handOverReplicas(ctx, o.Key(), &in)
}

// patch sends a JSON merge patch, which replaces lists whole. So a patch that holds
// a list is conditional, lest it take away an item that was added since the read.
func patch(ctx context.Context, cluster *kube.Cluster, o kube.Object, live *unstructured.Unstructured, dryRun bool, want wanted) (*unstructured.Unstructured, error) {
	// The UID keeps the patch off an object that replaced the one whose owner was checked.
	uid, gone := live.GetUID(), deletedMeanwhile(o)
	for try := 1; ; try++ {
		after, err := want(live)
		if err != nil {
			return nil, err
		}
		changes, holdsList := difference(live.Object, after.Object)
		if len(changes) == 0 {
			return live, nil
		}
		body, conditional := &unstructured.Unstructured{Object: changes}, holdsList && try <= conditionalTries
		if body.SetUID(uid); conditional {
			body.SetResourceVersion(live.GetResourceVersion())
		}
		encoded, err := json.Marshal(changes)
		if err != nil {
			return nil, err
		}
		patched, err := cluster.Client(o).Patch(ctx, o.GetName(), types.MergePatchType, encoded, metav1.PatchOptions{FieldManager: kube.FieldManager, DryRun: dryRunOption(dryRun)})
		switch {
		case err == nil:
			return patched, nil
		case vanished(err):
			return nil, gone
		case !conditional || !apierrors.IsConflict(err):
			return nil, redact.Errorf("patch %s: %w", o, err)
		}
		if live, err = cluster.Get(ctx, o); err != nil {
			return nil, err
		} else if live == nil || live.GetUID() != uid {
			return nil, gone
		}
	}
}

func deletedMeanwhile(o kube.Object) error {
	return fault.Transientf(fault.CauseConflict, "%s was deleted while it was being patched", o)
}

// vanished reports whether a write that names a UID has found no object, or another one.
func vanished(err error) bool {
	return err != nil && (fault.Absent(err) || strings.Contains(err.Error(), "metadata.uid: Invalid value"))
}

// difference returns the merge patch from one map to another. The libraries for
// that pass numbers through float64, which damages large integers.
func difference(from, to map[string]any) (changes map[string]any, holdsList bool) {
	changes = map[string]any{}
	for key := range from {
		if _, stays := to[key]; !stays {
			changes[key] = nil
		}
	}
	for key, value := range to {
		before, wasMap := from[key].(map[string]any)
		after, isMap := value.(map[string]any)
		_, isList := from[key].([]any)
		switch {
		case reflect.DeepEqual(from[key], value):
		case wasMap && isMap:
			changes[key], isList = difference(before, after)
			holdsList = holdsList || isList
		default:
			changes[key], holdsList = value, holdsList || isList
		}
	}
	return changes, holdsList
}

// PatchUnrecorded patches an object whose earlier forms no record holds: a CRD of crds/, or a
// hook's. What Helm or helmflow alone has written to its content, by its field managers, stands in for them.
func PatchUnrecorded(ctx context.Context, cluster *kube.Cluster, o kube.Object, live *unstructured.Unstructured, dryRun bool) (*unstructured.Unstructured, error) {
	return patch(kube.About(ctx, o), cluster, o, live, dryRun, func(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return GuessUnrecorded(o, live), nil
	})
}

// GuessUnrecorded returns what PatchUnrecorded would ask for.
func GuessUnrecorded(o kube.Object, live *unstructured.Unstructured) *unstructured.Unstructured {
	in := merge.Input{Target: o.Unstructured, Live: live}
	in.Target = merge.WithInjected(in)
	in.Earlier = []merge.Form{merge.WrittenByHelm(live, in.Target)}
	return merge.Object(in)
}
