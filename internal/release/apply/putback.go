package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// PutBack returns to each object what has been displaced from it, and warns of one that stays as it is. A target gets only
// its values, as the rest is for its manifest to say. tell may be nil.
func (c *Change) PutBack(ctx context.Context, tell func(o kube.Object, before, after *unstructured.Unstructured)) error {
	var stubs []*unstructured.Unstructured
	for _, d := range c.Displaced {
		if d.Back != nil || len(d.Values) > 0 {
			stubs = append(stubs, kube.Stub(d.APIVersion, d.Kind, d.Namespace, d.Name))
		}
	}
	objects, err := c.Cluster.ResolveEarlier(ctx, stubs, c.Release.Namespace)
	if err != nil {
		return err
	}
	objects, _ = kube.Distinct(objects)
	for _, o := range objects {
		refusal, err := kube.Try(ctx, func() error { return c.putBack(kube.About(ctx, o), o, tell) })
		if err != nil {
			return err
		} else if refusal != nil {
			warn.Printf(ctx, "%s stays as it was changed: %v", o, refusal)
		}
	}
	return nil
}

func (c *Change) putBack(ctx context.Context, o kube.Object, tell func(o kube.Object, before, after *unstructured.Unstructured)) error {
	before, err := c.Cluster.Get(ctx, o)
	if before == nil || c.Release.OwnedByAnother(before) {
		return err
	}
	displaced, owed := c.DisplacedFrom(before), c.Owed(before)
	isTarget := slices.ContainsFunc(c.Target, func(target kube.Object) bool { return target.Key() == o.Key() })
	if isTarget && c.mayRemake(o, before) { // It gets any other value when it is made anew.
		maps.DeleteFunc(owed, func(key, value string) bool { return kube.Child(before.Object, "data", key) != value })
	}
	live, err := c.putValuesBack(ctx, o, before, owed)
	if err != nil || isTarget {
		return err
	}
	after, err := patch(ctx, c.Cluster, o, live, c.DryRun, func(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return asBefore(ctx, o, live, displaced)
	})
	switch {
	case err != nil:
	case tell != nil:
		tell(o, before, after)
	default:
		_, err = c.writer().Unify(ctx, o, after)
	}
	return err
}

// DisplacedFrom returns what is saved of an object, unless somebody else has made that anew. One that the release has recreated counts.
func (c *Change) DisplacedFrom(live *unstructured.Unstructured) []Displaced {
	return slices.DeleteFunc(slices.Clone(c.Displaced), func(d Displaced) bool {
		return d.UID != live.GetUID() && (!d.Names(live) || !c.Release.Owns(live))
	})
}

// Owed returns the last value that somebody else has given to each key that was written over, unless somebody has set it since.
func (c *Change) Owed(live *unstructured.Unstructured) map[string]string {
	values, wrote := map[string]string{}, map[string]string{}
	own := func(key, value string) bool { written, has := wrote[key]; return has && written == value }
	for _, d := range c.DisplacedFrom(live) {
		for key, value := range d.Values {
			if !own(key, value) {
				values[key] = value
			}
		}
		maps.Copy(wrote, d.Wrote)
	}
	for key, value := range merge.SetByOthers(live) {
		if !own(key, value) {
			delete(values, key)
		}
	}
	return values
}

func (c *Change) putValuesBack(
	ctx context.Context, o kube.Object, live *unstructured.Unstructured, values map[string]string,
) (*unstructured.Unstructured, error) {
	if len(values) == 0 {
		return live, nil
	}
	body, err := json.Marshal(map[string]map[string]string{"metadata": {"resourceVersion": live.GetResourceVersion()}, "data": values})
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: merge.Restorer, DryRun: dryRunOption(c.DryRun)}
	if live, err = c.Cluster.Client(o).Patch(ctx, o.GetName(), types.MergePatchType, body, options); err != nil {
		return nil, redact.Errorf("patch %s: %w", o, err)
	}
	return c.markAsOthers(ctx, o, live, values)
}

// asBefore returns a live object as it was before the first of some displacements.
func asBefore(ctx context.Context, o kube.Object, live *unstructured.Unstructured, displaced []Displaced) (*unstructured.Unstructured, error) {
	encoded, err := live.MarshalJSON()
	for _, d := range slices.Backward(displaced) {
		if err == nil && d.Back != nil {
			encoded, err = jsonpatch.MergePatch(encoded, d.Back)
		}
	}
	back := &unstructured.Unstructured{}
	switch err = cmp.Or(err, back.UnmarshalJSON(encoded)); {
	case err != nil:
		return nil, err
	case o.Is(kube.CRDKind) && !keepFields(back, live):
		return nil, fault.Permanentf("it has another version now")
	case o.Is(kube.SecretKind):
		return keepingRotated(ctx, o, merge.Input{Target: back, Live: live, Earlier: []merge.Form{{Unstructured: live}}}, nil), nil
	}
	return back, nil
}

// keepingRotated returns a Secret's target with the values that others have set, and with those that they are owed.
func keepingRotated(ctx context.Context, o kube.Object, in merge.Input, owed map[string]string) *unstructured.Unstructured {
	target, keys := merge.WithRotated(in)
	for _, key := range keys {
		if _, returns := owed[key]; !returns {
			warn.Printf(ctx, "%s keeps its key %s as somebody else has set it", o, key)
		}
	}
	for key, value := range owed {
		_ = unstructured.SetNestedField(target.Object, value, "data", key) // Where data is null, the diff lacks the key.
	}
	return target
}

// restores reports whether a target is a Secret or a ConfigMap of an undoing.
func (c *Change) restores(o kube.Object) bool {
	return c.Undoes && o.Is(kube.SecretKind, kube.ConfigMapKind)
}

// undone returns the target of a Secret or a ConfigMap as an undoing has it. In a dry run, PutBack has not written its values.
func (c *Change) undone(ctx context.Context, o kube.Object, in merge.Input) (*unstructured.Unstructured, error) {
	if o.Is(kube.SecretKind) {
		in.Target = keepingRotated(ctx, o, in, c.Owed(in.Live))
	} else {
		in.Target = merge.WithValues(merge.WithCopied(in), c.Owed(in.Live))
	}
	stays, err := c.staysImmutable(ctx, o, in)
	if stays {
		in.Target.Object["immutable"] = true
		warn.Printf(ctx, "%s stays immutable, as Kubernetes never takes that back", o)
	}
	return in.Target, err
}

// staysImmutable reports whether being immutable is all that keeps an object from its target, and no recreation ends that.
func (c *Change) staysImmutable(ctx context.Context, o kube.Object, in merge.Input) (bool, error) {
	if in.Live.Object["immutable"] != true {
		return false, nil
	}
	changes, _ := difference(in.Live.Object, merge.Object(in).Object)
	changed := func(field string) bool { _, is := changes[field]; return is }
	if !changed("immutable") || slices.ContainsFunc([]string{"data", "binaryData", "type"}, changed) {
		return false, nil
	}
	if !c.Recreates || c.Recreator == nil {
		return true, nil
	}
	way, err := c.Recreator.Way(ctx, o, in.Live)
	return way.Never != "", err
}
