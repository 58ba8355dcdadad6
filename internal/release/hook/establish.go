package hook

import (
	"context"
	"reflect"
	"strings"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/warn"
)

// establish creates the hook's object, or adopts the one that is in its way if that must not be deleted.
func (r Runner) establish(ctx context.Context, h Hook, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	wanted := apply.WithoutTTL(o)
	if err := kube.SetMeta(wanted.Unstructured, "annotations", apply.HookToken, h.token); err != nil {
		return nil, err
	}
	if live != nil {
		switch adopted, err := r.makeRoom(ctx, h, wanted, live); {
		case err != nil:
			return nil, err
		case adopted != nil:
			return r.Unify(ctx, o, adopted)
		}
	}
	return r.Create(kube.About(ctx, o), wanted)
}

// makeRoom returns the live object if the hook has adopted it, and nil once it is gone.
func (r Runner) makeRoom(ctx context.Context, h Hook, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if live.GetDeletionTimestamp() != nil {
		return nil, r.awaitGone(ctx, o, live)
	}
	item, err := r.judge(ctx, o, live, h.inTheWay(o, live))
	if err != nil {
		return nil, err
	}
	if item.Verdict.Fate == deletion.Keep {
		if found(item) {
			o.Unstructured = o.DeepCopy()
			if err := kube.SetMeta(o.Unstructured, "annotations", apply.HookAdopted, "true"); err != nil {
				return nil, err
			}
		}
		adopted, refusal := r.adopt(ctx, h, o, live)
		if !apply.Refused(refusal) {
			if found(item) || !h.deletes(release.HookSucceeded) {
				deletion.Warn(ctx, item)
			}
			return adopted, refusal
		}
		item.Case.Hook.Unfit = true
		if item, err = r.judge(ctx, o, live, item.Case); err != nil {
			return nil, err
		}
		if item.Verdict.Fate == deletion.Keep {
			warn.Printf(ctx, "%s stays as it was, since replacing it could lose data; delete it by hand if the change matters: %v", o, refusal)
			return r.stamp(ctx, o, live)
		}
	}
	if item.Verdict.Fate == deletion.Refuse {
		return nil, Refusal(item)
	}
	return nil, r.Clear(ctx, item)
}

// found reports whether an object in a hook's way may hold data that is older than any hook.
func found(item deletion.Item) bool {
	return deletion.Holder(item.Case.Kind) && (item.Case.Owner != deletion.AHook || item.Case.Hook.Found)
}

// Refusal is the error for an object that a hook may neither replace nor adopt.
func Refusal(item deletion.Item) error {
	return fault.Permanentf("%s already exists; %s", item, redact.Own(item.Verdict.Reason))
}

// Clear deletes an object that the rule has let go, once it has no running container.
func (r Runner) Clear(ctx context.Context, item deletion.Item) error {
	if err := r.awaitStandstill(ctx, []kube.Object{item.Object}); err != nil {
		return err
	}
	return r.delete(ctx, item, metav1.DeletePropagationBackground)
}

// InTheWay judges the objects that the hook would find in its way. Of one that it would adopt, and
// delete once it has succeeded, it gives the later verdict.
func (r Runner) InTheWay(ctx context.Context, h Hook) (items []deletion.Item, err error) {
	objects, live, err := h.look(ctx, r.Cluster, r.Namespace, false)
	for i := 0; i < len(objects) && err == nil; i++ {
		if live[i] != nil && !h.owns(live[i]) && live[i].GetDeletionTimestamp() == nil {
			var item deletion.Item
			item, err = r.judge(ctx, objects[i], live[i], h.inTheWay(objects[i], live[i]))
			if err == nil && item.Verdict.Fate == deletion.Keep && h.deletes(release.HookSucceeded) && !found(item) {
				item, err = r.judge(ctx, objects[i], live[i], deletion.Case{Occasion: deletion.HookEnded})
			}
			items = append(items, item)
		}
	}
	return items, err
}

func (h Hook) inTheWay(o kube.Object, live *unstructured.Unstructured) deletion.Case {
	state := ready.Finished(live)
	// A dead run may never have got to carry a policy out.
	overdue := apply.MadeByHook(live) && (h.deletes(release.HookSucceeded) && !state.Failed || h.deletes(release.HookFailed) && !state.Done)
	holdsData := !merge.BuiltIn(live) || o.Is(kube.SecretKind) || o.GetKind() == "StatefulSet" || deletion.Holder(o.Key().GroupKind)
	neverBound := o.Is(kube.ClaimKind) && kube.Child(live.Object, "status", "phase") == "Pending" && kube.Child(live.Object, "spec", "volumeName") == nil
	return deletion.Case{Occasion: deletion.InHooksWay, Hook: deletion.Hook{
		Asks: h.deletes(release.HookBeforeHookCreation) || overdue,
		// A record's list of policies also has the default, once the hook has run.
		Explicit: strings.Contains(o.GetAnnotations()[release.HookDeleteAnnotation], release.HookBeforeHookCreation.String()),
		Installs: installs(h.Event), Repeats: h.repeats, Done: state.Done && awaited(live) && sameSpec(o, live), Disposable: !holdsData || neverBound,
	}}
}

func sameSpec(o kube.Object, live *unstructured.Unstructured) bool {
	merged := merge.Object(merge.Input{Target: apply.WithoutTTL(o).Unstructured, Live: live})
	return reflect.DeepEqual(merged.Object["spec"], live.Object["spec"])
}

func (r Runner) judge(ctx context.Context, o kube.Object, live *unstructured.Unstructured, c deletion.Case) (deletion.Item, error) {
	judge, err := r.Deletions(ctx)
	if err != nil {
		return deletion.Item{}, err
	}
	c.Keep, c.Hook.Applies = apply.Keeps(o.Unstructured), r.ServerSide
	return judge.One(ctx, deletion.Item{Object: o, Live: live, Case: c})
}

// adopt makes the live object the hook's, but for random values: a password that is in use must stay.
func (r Runner) adopt(ctx context.Context, h Hook, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if awaited(live) {
		return r.stamp(ctx, o, live)
	}
	o.Unstructured = merge.Stored(o.Unstructured)
	for _, path := range h.random[o.Key().String()] {
		if value := kube.Child(live.Object, path...); value != nil {
			_ = unstructured.SetNestedField(o.Object, value, path...) // The path was found in this object.
		}
	}
	if apply.MadeByHook(live) && !o.Is(kube.ClaimKind, kube.VolumeKind) {
		return apply.PatchUnrecorded(ctx, r.Cluster, o, live, false)
	}
	return (&apply.Change{Cluster: r.Cluster}).Patch(kube.About(ctx, o), o, live)
}

// stamp gives the live object the hook's own annotations, and changes nothing else.
func (r Runner) stamp(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	wanted, _ := kube.Child(o.Object, "metadata", "annotations").(map[string]any)
	o.Unstructured = live.DeepCopy()
	for _, key := range []string{apply.HookToken, apply.HookAdopted} {
		if value, ok := wanted[key].(string); ok {
			if err := kube.SetMeta(o.Unstructured, "annotations", key, value); err != nil {
				return nil, err
			}
		}
	}
	return (&apply.Change{Cluster: r.Cluster}).Patch(ctx, o, live)
}

func (r Runner) delete(ctx context.Context, item deletion.Item, policy metav1.DeletionPropagation) error {
	if err := r.Cluster.Delete(ctx, item.Object, item.Live.GetUID(), policy); err != nil {
		return err
	}
	return r.awaitGone(ctx, item.Object, item.Live)
}

func (r Runner) awaitGone(ctx context.Context, o kube.Object, live *unstructured.Unstructured) error {
	if left, err := r.Cluster.Get(ctx, o); err != nil || left == nil {
		return err
	}
	return ready.Until(ctx, r.Cluster, []kube.Object{o}, ready.Gone([]*unstructured.Unstructured{live}), r.Wait)
}
