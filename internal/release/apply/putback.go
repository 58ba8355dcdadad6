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

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// PutBack returns to each object what has been displaced from it, and warns of one that stays as it is. A target gets only
// its values, as the rest is for its manifest to say. tell may be nil.
// It ends with a refusal if an adopted object has not got its data back, as a success would drop the only copy.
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
	var unreturned error
	for _, o := range objects {
		owesData := false
		refusal, err := kube.Try(ctx, func() error {
			ctx := kube.About(ctx, o)
			live, err := c.Cluster.Get(ctx, o)
			if err != nil || live != nil && c.Release.OwnedByAnother(live) {
				return err
			}
			found, err := c.asFound(ctx, o, live)
			owesData = found != nil
			switch {
			case owesData && (live == nil || live.Object["immutable"] == true):
				return c.remakeAsFound(ctx, o, live, found, tell)
			case err != nil || live == nil:
				return err
			}
			return c.putBack(ctx, o, live, tell)
		})
		switch {
		case err != nil:
			return err
		case refusal != nil && owesData:
			const owed = "%s cannot get back the data that it had before it was adopted, which stays saved for the next try: %v"
			unreturned = cmp.Or(unreturned, fault.Failf(api.ReasonRefused, owed, o, refusal))
		case refusal != nil:
			warn.Printf(ctx, "%s stays as it was changed: %v", o, refusal)
		}
	}
	return unreturned
}

func (c *Change) isTarget(o kube.Object) bool {
	return slices.ContainsFunc(c.Target, func(target kube.Object) bool { return target.Key() == o.Key() })
}

// asFound returns an adopted Secret or ConfigMap as it is to be given back, if its data has to change for that. If live
// is nil, that is so only for one that was deleted in order to be made anew.
func (c *Change) asFound(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if !o.Is(kube.SecretKind, kube.ConfigMapKind) || c.isTarget(o) {
		return nil, nil
	}
	if live == nil {
		at := slices.IndexFunc(c.Displaced, func(d Displaced) bool { return d.Whole && d.Names(o.Unstructured) })
		if at < 0 {
			return nil, nil
		}
		found := &unstructured.Unstructured{}
		return found, found.UnmarshalJSON(c.Displaced[at].Back)
	}
	displaced := c.DisplacedFrom(live)
	if !slices.ContainsFunc(displaced, func(d Displaced) bool { return d.Back != nil }) {
		return nil, nil
	}
	found, err := asBefore(warn.To(ctx, func(redact.Text) {}), o, live, displaced)
	if err != nil {
		return nil, err
	}
	found = merge.WithValues(found, c.Owed(live))
	changes, _ := difference(live.Object, found.Object)
	_, data := changes["data"]
	_, binaryData := changes["binaryData"]
	if !data && !binaryData {
		return nil, nil
	}
	return found, nil
}

func (c *Change) putBack(
	ctx context.Context, o kube.Object, before *unstructured.Unstructured, tell func(o kube.Object, before, after *unstructured.Unstructured),
) error {
	displaced, owed, isTarget := c.DisplacedFrom(before), c.Owed(before), c.isTarget(o)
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
		if err == nil && d.Back != nil && !d.Whole {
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
