package deletion

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/releaseutil"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/warn"
)

// Judge judges the deletions of one release.
type Judge struct {
	Cluster *kube.Cluster
	Release apply.Release
	// RecordNamespace holds the release's records.
	RecordNamespace string
	// Stays holds the objects that the release goes on having, and Hooks those of its hooks.
	Stays, Hooks []kube.Object
	// Shipped says, by key, how the chart ships an object other than in its manifest.
	Shipped map[string]string
	// Leaving holds other releases that a plan supposes to be uninstalled by then.
	Leaving map[apply.Release]bool
	// Heir names another release of the stack that is to have an object. It may be nil.
	Heir func(_ context.Context, _ kube.Key, offered string) (Heir, error)
	// Purged has the UIDs of the records that the Leaving releases have ever had, where what their hooks have left goes too.
	Purged map[string]bool
}

// Has reports whether the release goes on having an object.
func (j Judge) Has(kind, namespace, name string) bool {
	return slices.ContainsFunc(j.Stays, func(o kube.Object) bool {
		return o.GetKind() == kind && o.GetNamespace() == namespace && o.GetName() == name
	})
}

// Item is an object that may have to go.
type Item struct {
	kube.Object
	Case Case
	// Live and Verdict are set once it is judged.
	Live    *unstructured.Unstructured
	Verdict Verdict
	// Left is as in apply.Earlier.
	Left bool
	// WaitsAs is the UID with which it waits for its deletion, if it does and that is known.
	WaitsAs types.UID
}

// Items returns the items for objects of earlier revisions.
func Items(occasion Occasion, objects []apply.Earlier) []Item {
	items := make([]Item, len(objects))
	for i, o := range objects {
		items[i] = Item{Object: o.Object, Left: o.Left}
		items[i].Case = Case{
			Occasion: occasion, Applied: o.Applied, Unbroken: o.Unbroken, Adopted: o.Adopted, Policy: HasPolicy(o.Unstructured),
			Offered: o.Offered,
		}
	}
	return items
}

// HasPolicy reports whether a manifest has a resource policy, whatever its value.
func HasPolicy(object *unstructured.Unstructured) bool {
	annotations, _ := kube.Child(object.Object, "metadata", "annotations").(map[string]any)
	_, ok := annotations[apply.PolicyAnnotation]
	return ok
}

// All reads and judges the items, and returns those that exist in Helm's order for uninstalling.
// It leaves out the objects with the UIDs of written, which are the release's under another API group.
func (j Judge) All(ctx context.Context, items []Item, written []*unstructured.Unstructured) ([]Item, error) {
	items = slices.Clone(items)
	if err := kube.Each(len(items), func(i int) error {
		refusal, err := kube.Try(ctx, func() (err error) { items[i].Live, err = j.Cluster.Get(ctx, items[i].Object); return err })
		if refusal != nil && items[i].Case.Occasion == Dropped {
			warn.Printf(ctx, "%s stays: %v", items[i], refusal)
			return nil
		}
		return cmp.Or(refusal, err)
	}); err != nil {
		return nil, err
	}
	stays := map[types.UID]bool{}
	for _, object := range written {
		stays[object.GetUID()] = object.GetUID() != ""
	}
	items = slices.DeleteFunc(items, func(item Item) bool { return item.Live == nil || stays[item.Live.GetUID()] })
	dependent := slices.Concat(mountable, holders)
	slices.SortStableFunc(items, func(a, b Item) int {
		return cmp.Compare(slices.Index(dependent, a.Key().GroupKind), slices.Index(dependent, b.Key().GroupKind))
	})
	s := &search{Judge: j, fates: map[types.UID]Fate{}, workloads: map[string][]*unstructured.Unstructured{}}
	for i := range items {
		if err := j.judge(ctx, &items[i], s); err != nil {
			return nil, err
		}
		s.fates[items[i].Live.GetUID()] = items[i].Verdict.Fate
	}
	slices.SortStableFunc(items, func(a, b Item) int {
		return cmp.Or(cmp.Compare(uninstallRank(a), uninstallRank(b)), cmp.Compare(a.GetKind(), b.GetKind()))
	})
	return items, nil
}

// One judges an item whose live state is known.
func (j Judge) One(ctx context.Context, item Item) (Item, error) {
	err := j.judge(ctx, &item, &search{Judge: j})
	return item, err
}

// judge looks inside a holder only if nothing else keeps it. The search has the fates of the items before it.
func (j Judge) judge(ctx context.Context, item *Item, s *search) (err error) {
	c := &item.Case
	c.Kind, c.Keep = item.Key().GroupKind, c.Keep || apply.Keeps(item.Live)
	c.Filled = filledIn(*item)
	c.Owner, c.OwnerName = j.ownerOf(*item)
	c.Needed, c.Written = j.needs(*item), apply.WrittenByHelm(item.Live)
	c.Hook.Found = item.Live.GetAnnotations()[apply.HookAdopted] != ""
	dropped := c.Occasion == Dropped || c.Occasion == Uninstall
	if dropped && j.Heir != nil && (Rule(*c).Fate == Delete || c.Owner == AnotherRelease && c.Offered == "") {
		if c.Heir, err = j.Heir(ctx, item.Key(), c.Offered); err != nil {
			return err
		}
		if c.Owner == AnotherRelease && c.Heir != (Heir{Release: apply.OwnerOf(item.Live).String()}) {
			c.Heir = Heir{}
		}
	}
	if item.Verdict = Rule(*c); item.Verdict.Fate != Delete || item.Live.GetDeletionTimestamp() != nil {
		return nil
	}
	if item.WaitsAs != "" && item.WaitsAs != item.Live.GetUID() {
		item.Verdict = keep("somebody has made it anew since it was dropped")
		return nil
	}
	refusal, err := kube.Try(ctx, func() (err error) {
		if Holder(c.Kind) {
			c.Holds, err = s.holds(ctx, *item)
		}
		// While it has waited, a workload may have come to use it, whatever the manifests say.
		if waits := item.Left || item.WaitsAs != ""; waits && c.Holds == nil && err == nil && item.Is(mountable...) {
			c.Holds, err = s.usedBy(ctx, *item)
		}
		return err
	})
	if refusal != nil {
		c.Holds = &Ground{fmt.Sprintf("what it holds cannot be looked up: %v", refusal)}
	}
	item.Verdict = Rule(*c)
	return err
}

func (j Judge) ownerOf(item Item) (Owner, string) {
	live := item.Live
	manager := live.GetLabels()[kube.ManagedByLabel]
	switch controller := metav1.GetControllerOf(live); {
	case j.Release.OwnedByAnother(live):
		return AnotherRelease, "the release " + apply.OwnerOf(live).String()
	case j.Release.Owns(live):
		return ThisRelease, ""
	case apply.MadeByHook(live):
		return AHook, ""
	case controller != nil:
		return AnotherTool, controller.Kind + "/" + controller.Name
	case manager != "" && manager != "Helm" && manager != item.GetLabels()[kube.ManagedByLabel]:
		return AnotherTool, manager
	case live.GetAnnotations()["argocd.argoproj.io/tracking-id"] != "":
		return AnotherTool, "Argo CD"
	case live.GetLabels()["kustomize.toolkit.fluxcd.io/name"] != "":
		return AnotherTool, "Flux"
	}
	return Nobody, ""
}

// Warn tells of each item that stays for a reason.
func Warn(ctx context.Context, items ...Item) {
	for _, item := range items {
		if item.Verdict.Fate == Keep && !item.Verdict.Routine {
			warn.Printf(ctx, "%s stays: %s", item, redact.Own(item.Verdict.Reason))
		}
	}
}

// Going returns the items that are to be deleted.
func Going(items []Item) []Item {
	return slices.DeleteFunc(slices.Clone(items), func(item Item) bool { return item.Verdict.Fate != Delete })
}

// Remove deletes those of the judged items that are to go. As in Helm, the refusal to delete
// a dropped object fails no upgrade; unlike there, it is reported.
func (j Judge) Remove(ctx context.Context, items []Item) error {
	if err := j.remark(ctx, items); err != nil {
		return err
	}
	items = Going(items)
	return kube.EachByKind(items, func(i int) error {
		item := items[i]
		if item.Live.GetDeletionTimestamp() != nil {
			return nil
		}
		remove := func() error {
			return j.Cluster.Delete(ctx, item.Object, item.Live.GetUID(), metav1.DeletePropagationBackground)
		}
		if item.Case.Occasion != Dropped {
			return remove()
		}
		refusal, err := kube.Try(ctx, remove)
		if refusal != nil {
			warn.Printf(ctx, "%s stays, and must be deleted by hand: %v", item, refusal)
		}
		return err
	})
}

// remark gives spared objects back the ownership metadata that they have lost. Helm would have deleted them, and could
// make them anew in a later revision; without the metadata, that revision would find them in its way.
func (j Judge) remark(ctx context.Context, items []Item) error {
	items = slices.DeleteFunc(slices.Clone(items), func(item Item) bool { return !item.Verdict.Spared || j.Release.Stamped(item.Live) })
	return kube.Each(len(items), func(i int) error {
		refusal, err := kube.Try(ctx, func() error { return j.Release.Restamp(ctx, j.Cluster, items[i].Object, items[i].Live) })
		if refusal != nil {
			warn.Printf(ctx, "%s has lost its ownership metadata, so only takeOwnership can bring it back into the release: %v", items[i], refusal)
		}
		return err
	})
}

// uninstallRank puts the kinds that Helm does not know last, as Helm does.
func uninstallRank(item Item) int {
	if rank := slices.Index(releaseutil.UninstallOrder, item.GetKind()); rank >= 0 {
		return rank
	}
	return len(releaseutil.UninstallOrder)
}
