package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// Displaced is what a revision has taken from an object, and what a rollback to an earlier manifest would not bring back.
type Displaced struct {
	Revision   int       `json:"revision"`
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace,omitempty"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
	// Back is the merge patch that puts it back.
	Back json.RawMessage `json:"back,omitempty"`
	// Dropped has, in base64, the values of the keys that a Secret has lost.
	Dropped map[string]string `json:"dropped,omitempty"`
}

// Saver keeps what is about to be displaced.
type Saver func(context.Context, []Displaced) error

// save calls it, unless it is nil, with what a function finds for each object that exists.
func (save Saver) save(ctx context.Context, live []*unstructured.Unstructured, find func(i int) (Displaced, error)) error {
	if save == nil {
		return nil
	}
	found := make([]Displaced, len(live))
	err := kube.Each(len(live), func(i int) (err error) {
		if live[i] != nil {
			found[i], err = find(i)
		}
		return err
	})
	if found = slices.DeleteFunc(found, Displaced.Empty); err != nil || len(found) == 0 {
		return err
	}
	return save(ctx, found)
}

// Empty reports whether it holds nothing.
func (d Displaced) Empty() bool { return d.Back == nil && len(d.Dropped) == 0 }

func displacedOf(live *unstructured.Unstructured, back map[string]any) (d Displaced, err error) {
	d = Displaced{APIVersion: live.GetAPIVersion(), Kind: live.GetKind(), Namespace: live.GetNamespace(), Name: live.GetName(), UID: live.GetUID()}
	if len(back) > 0 {
		d.Back, err = json.Marshal(back)
	}
	return d, err
}

// wayBack returns the merge patch that leads to what an object has held before, apart from what the apiserver keeps.
func wayBack(before, after *unstructured.Unstructured) map[string]any {
	content := func(o *unstructured.Unstructured) map[string]any {
		fields := maps.Clone(o.Object)
		delete(fields, "status")
		metadata := map[string]any{}
		for _, key := range []string{"labels", "annotations"} {
			if entries := kube.Child(o.Object, "metadata", key); entries != nil {
				metadata[key] = entries
			}
		}
		fields["metadata"] = metadata
		return fields
	}
	back, _ := difference(content(after), content(before))
	return back
}

// displaces finds what a target takes from an object that it adopts, or from a Secret.
func (c *Change) displaces(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (Displaced, error) {
	adopted := slices.Contains(c.Adopted, o.Key().String())
	if !adopted && !o.Is(kube.SecretKind) {
		return Displaced{}, nil
	}
	o, err := c.Release.Stamp(o)
	if err != nil {
		return Displaced{}, err
	}
	in, err := c.input(warn.To(ctx, func(redact.Text) {}), o, live)
	if err != nil {
		return Displaced{}, err
	}
	after := merge.Object(in)
	if c.Replace {
		after = merge.Canonical(in.Target)
	}
	var back map[string]any
	if adopted {
		// Whose it is afterwards is for the rules of deletion to say.
		before, err := c.Release.Stamp(kube.Object{Unstructured: live})
		if err != nil {
			return Displaced{}, err
		}
		back = wayBack(before.Unstructured, after)
	} else if values := merge.Unrecorded(in, after); len(values) > 0 {
		back = map[string]any{"data": values}
	}
	displaced, err := displacedOf(live, back)
	if o.Is(kube.SecretKind) {
		displaced.Dropped, _, _ = unstructured.NestedStringMap(live.Object, "data")
		maps.DeleteFunc(displaced.Dropped, func(key, _ string) bool { return kube.Child(after.Object, "data", key) != nil })
	}
	return displaced, err
}

// undone returns a form of an object with what has been displaced from it. A Secret keeps what others have set since.
func (c *Change) undone(ctx context.Context, o kube.Object, in merge.Input) (*unstructured.Unstructured, error) {
	encoded, err := merge.Canonical(in.Target).MarshalJSON()
	for _, displaced := range slices.Backward(c.Displaced) {
		if err == nil && displaced.UID == in.Live.GetUID() && displaced.Back != nil {
			encoded, err = jsonpatch.MergePatch(encoded, displaced.Back)
		}
	}
	in.Target = &unstructured.Unstructured{}
	if err = cmp.Or(err, in.Target.UnmarshalJSON(encoded)); err != nil || !o.Is(kube.SecretKind) {
		return in.Target, err
	}
	target, keys := merge.WithRotated(in)
	for _, key := range keys {
		warn.Printf(ctx, "%s keeps its key %s as somebody else has set it", o, key)
	}
	return target, nil
}

// PutBack returns what has been displaced to the objects that are no targets: those that were adopted, and those of crds/.
// It warns of each that stays as it is. tell may be nil.
func (c *Change) PutBack(ctx context.Context, tell func(o kube.Object, before, after *unstructured.Unstructured)) error {
	var stubs []*unstructured.Unstructured
	for _, d := range c.Displaced {
		if d.Back != nil {
			stubs = append(stubs, kube.Stub(d.APIVersion, d.Kind, d.Namespace, d.Name))
		}
	}
	objects, err := c.Cluster.ResolveEarlier(ctx, stubs, c.Release.Namespace)
	if err != nil {
		return err
	}
	objects, _ = kube.Distinct(objects)
	for _, o := range objects {
		if slices.ContainsFunc(c.Target, func(target kube.Object) bool { return target.Key() == o.Key() }) {
			continue
		}
		refusal, err := kube.Try(ctx, func() error {
			before, after, err := c.putBack(kube.About(ctx, o), o)
			if after != nil && tell != nil {
				tell(o, before, after)
			}
			return err
		})
		if err != nil {
			return err
		} else if refusal != nil {
			warn.Printf(ctx, "%s stays as it was changed: %v", o, refusal)
		}
	}
	return nil
}

func (c *Change) putBack(ctx context.Context, o kube.Object) (before, after *unstructured.Unstructured, err error) {
	before, err = c.Cluster.Get(ctx, o)
	if before == nil || c.Release.OwnedByAnother(before) {
		return nil, nil, err
	}
	after, err = patch(ctx, c.Cluster, o, before, c.DryRun, func(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		back, err := c.undone(ctx, o, merge.Input{Target: live, Live: live})
		switch {
		case err != nil:
			return nil, err
		case o.Is(kube.CRDKind) && !keepFields(back, live):
			return nil, fault.Permanentf("it has another version now")
		}
		if status, has := live.Object["status"]; has {
			back.Object["status"] = status
		}
		return back, nil
	})
	if err == nil && !c.DryRun {
		_, err = c.writer().Unify(ctx, o, after)
	}
	return before, after, err
}
