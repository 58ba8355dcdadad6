package apply

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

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
	// Values has those of a Secret or a ConfigMap that somebody else had set, and Dropped those of the keys that it has lost, in base64.
	Values  map[string]string `json:"values,omitempty"`
	Dropped map[string]string `json:"dropped,omitempty"`
	// Wrote has what the revision has put in the place of Values. The field managers do not tell: a write
	// to stringData leaves a key to its manager in data, and the other way round.
	Wrote map[string]string `json:"wrote,omitempty"`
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
func (d Displaced) Empty() bool { return d.Back == nil && len(d.Values)+len(d.Dropped) == 0 }

// Names reports whether it is of an object with that kind and name.
func (d Displaced) Names(o *unstructured.Unstructured) bool {
	return d.Kind == o.GetKind() && d.Namespace == o.GetNamespace() && d.Name == o.GetName()
}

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

// displaces finds what a target takes from an object that it adopts, from a Secret, or from a ConfigMap that it replaces.
func (c *Change) displaces(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (Displaced, error) {
	adopted := slices.Contains(c.Adopted, o.Key().String())
	wipes := o.Is(kube.ConfigMapKind) && c.replaces(o)
	if !adopted && !wipes && !o.Is(kube.SecretKind) && !c.mayRemake(o, live) {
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
	if c.replaces(o) {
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
		applied, err := c.tryApply(ctx, o, in)
		if err != nil {
			return Displaced{}, err
		}
		if applied != nil {
			addPatch(back, wayBack(before.Unstructured, applied))
		}
	}
	displaced, err := displacedOf(live, back)
	if o.Is(kube.SecretKind) {
		displaced.Values = merge.SetByOthers(live)
		maps.DeleteFunc(displaced.Values, func(key, value string) bool { return kube.Child(after.Object, "data", key) == value })
		displaced.Wrote, _, _ = unstructured.NestedStringMap(after.Object, "data")
		maps.DeleteFunc(displaced.Wrote, func(key, _ string) bool { _, over := displaced.Values[key]; return !over })
		displaced.Dropped, _, _ = unstructured.NestedStringMap(live.Object, "data")
		maps.DeleteFunc(displaced.Dropped, func(key, _ string) bool { return kube.Child(after.Object, "data", key) != nil })
	}
	switch changes, _ := difference(live.Object, after.Object); {
	case wipes:
		displaced.Values = merge.SetByOthers(live)
		maps.DeleteFunc(displaced.Values, func(key, _ string) bool { return kube.Child(after.Object, "data", key) != nil })
	case c.mayRemake(o, live) && len(changes) > 0: // The run may die while the object is gone.
		displaced.Values, displaced.Wrote = c.othersValues(live, after), nil
	}
	return displaced, err
}

// tryApply returns what a server-side change makes of an object: only the apiserver knows which maps and lists it
// replaces whole. It returns nil for a client-side change, and where the apiserver does not take the object yet.
func (c *Change) tryApply(ctx context.Context, o kube.Object, in merge.Input) (*unstructured.Unstructured, error) {
	if !c.ServerSide {
		return nil, nil
	}
	applied, err := Writer{Cluster: c.Cluster, DryRun: true}.apply(kube.About(ctx, o), o, merge.Configuration(in), true)
	if err == nil {
		return applied, nil
	}
	if unanswered(err) {
		return nil, redact.Errorf("apply %s: %w", o, err)
	}
	return nil, nil
}

// addPatch adds a merge patch to another that leads to the same object.
func addPatch(patch, more map[string]any) {
	for key, value := range more {
		have, hasMap := patch[key].(map[string]any)
		below, isMap := value.(map[string]any)
		if hasMap && isMap {
			have = maps.Clone(have) // It may be a part of the object.
			addPatch(have, below)
			value = have
		}
		patch[key] = value
	}
}
