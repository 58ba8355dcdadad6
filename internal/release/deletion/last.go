package deletion

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/merge"
)

var statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}

// Finalized reports whether a judged item is a custom resource whose operator acts on its deletion.
func Finalized(item Item) bool {
	return !merge.BuiltIn(item.Live) && len(item.Live.GetFinalizers()) > 0
}

// Last parts judged items into those that may go now, or stay, and those that are to go only once the run has
// succeeded, as no manifest brings back what goes with them. undoes says that the items are those of revisions
// which are being taken back: their custom resources go at once, or the failure would stay in force.
func (j Judge) Last(ctx context.Context, items []Item, undoes bool) (now, last []Item, _ error) {
	owners := map[string]map[types.UID]bool{}
	for _, item := range items {
		goes := item.Verdict.Fate == Delete && item.Live.GetDeletionTimestamp() == nil
		retention := kube.Child(item.Live.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
		waits := item.Left || Holder(item.Key().GroupKind) || item.Is(statefulSetKind) && retention == "Delete" || Finalized(item) && !undoes
		if namespace := item.GetNamespace(); goes && !waits && !merge.BuiltIn(item.Live) && namespace != "" {
			if owners[namespace] == nil {
				owners[namespace] = map[types.UID]bool{}
				// Whoever may not look at claims has made none.
				if _, err := kube.Try(ctx, func() error { return j.findClaimOwners(ctx, namespace, owners[namespace]) }); err != nil {
					return nil, nil, err
				}
			}
			waits = owners[namespace][item.Live.GetUID()]
		}
		if goes && waits {
			last = append(last, item)
		} else {
			now = append(now, item)
		}
	}
	return now, last, nil
}

// findClaimOwners notes the objects whose deletion would take one of a namespace's claims along.
func (j Judge) findClaimOwners(ctx context.Context, namespace string, owners map[types.UID]bool) (err error) {
	s := &search{Judge: j}
	if s.api, err = j.Cluster.CurrentAPI(ctx); err != nil {
		return err
	}
	owned, err := s.list(ctx, kube.ClaimKind, namespace)
	for ; err == nil && len(owned) > 0; owned = owned[1:] {
		for _, reference := range owned[0].GetOwnerReferences() {
			if owners[reference.UID] || err != nil {
				continue
			}
			var more []found
			more, err = s.get(ctx, schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind(), namespace, reference.Name)
			owners[reference.UID], owned = true, slices.Concat(owned, more)
		}
	}
	return err
}
