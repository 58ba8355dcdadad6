package deletion

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/merge"
)

var statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}

// Finalized reports whether a judged item is a custom resource whose operator acts on its deletion.
func Finalized(item Item) bool {
	return !merge.BuiltIn(item.Live) && len(item.Live.GetFinalizers()) > 0
}

// OfAnOperator reports whether an item is of a kind that the release of any operator has.
func OfAnOperator(item Item) bool {
	return item.Is(kube.CRDKind) || item.GetKind() == "ClusterRoleBinding" || item.GetKind() == "RoleBinding"
}

// Last parts judged items into those that may go now, or stay, and those that are to go only once the run has
// succeeded, as no manifest brings back what goes with them. undoes says that the items are those of revisions
// which are being taken back: their custom resources go at once, or the failure would stay in force.
func (j Judge) Last(ctx context.Context, items []Item, undoes bool) (now, last []Item, _ error) {
	// Data is of no use without its password, which the next render may make anew. Nothing tells where all data lies.
	withData := slices.ContainsFunc(j.Stays, HasData) || slices.ContainsFunc(items, func(item Item) bool { return HasData(item.Object) })
	owners, unseen := map[string]map[types.UID]bool{}, map[string]error{}
	for _, item := range items {
		goes := item.Verdict.Fate == Delete && item.Live.GetDeletionTimestamp() == nil
		retention := kube.Child(item.Live.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
		holds := Holder(item.Key().GroupKind) || item.Is(statefulSetKind) && retention == "Delete"
		waits := item.Left || holds || Finalized(item) && !undoes
		namespace, custom := item.Live.GetNamespace(), !merge.BuiltIn(item.Live)
		if goes && !waits && (custom || namespace != "") {
			if owners[namespace] == nil {
				owners[namespace] = map[types.UID]bool{}
				refusal, err := kube.Try(ctx, func() error { return j.findOwners(ctx, namespace, !undoes || withData, owners[namespace]) })
				if err != nil {
					return nil, nil, err
				}
				unseen[namespace] = refusal
			}
			waits = owners[namespace][item.Live.GetUID()] || unseen[namespace] != nil && custom && !undoes
		}
		if goes && waits {
			last = append(last, item)
		} else {
			now = append(now, item)
		}
	}
	withData = withData || len(last) > 0
	onlyCopy := func(item Item) bool {
		return item.Verdict.Fate == Delete && (item.Is(kube.SecretKind) && (!undoes || withData) || filledIn(item))
	}
	last = append(last, slices.DeleteFunc(slices.Clone(now), func(item Item) bool { return !onlyCopy(item) })...)
	now = slices.DeleteFunc(now, onlyCopy)
	return now, last, nil
}

// HasData reports whether an object is a claim, or makes claims.
func HasData(o kube.Object) bool { return o.Is(statefulSetKind, kube.ClaimKind) }

// Precious says why an object holds data, if it does: no manifest would bring that back.
func (j Judge) Precious(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (redact.Text, error) {
	item := Item{Object: o, Live: live}
	switch {
	case Holder(o.Key().GroupKind):
		return "it holds data", nil
	case apply.Keeps(live):
		return keptByPolicy, nil
	case Finalized(item):
		return "its operator acts on its deletion", nil
	case filledIn(item):
		return "somebody has filled it in", nil
	case o.Is(kube.SecretKind):
		return "", nil
	}
	_, last, err := j.Last(ctx, []Item{item}, false)
	if len(last) > 0 {
		return "it owns something that holds data", err
	}
	return "", err
}

// SpareFilled keeps those of some judged items that somebody has filled in.
func SpareFilled(items []Item) {
	for i, item := range items {
		if item.Verdict.Fate == Delete && filledIn(item) {
			items[i].Verdict = spare("somebody has filled it in")
		}
	}
}

// filledIn reports whether an item is a Secret or a ConfigMap in which somebody else has set a value.
func filledIn(item Item) bool {
	return item.Is(kube.SecretKind, kube.ConfigMapKind) &&
		(kube.ManagedByOthers(item.Live, "data") || kube.ManagedByOthers(item.Live, "binaryData"))
}

// findOwners notes the objects whose deletion would take one of a namespace's claims along, and if asked one of its Secrets.
// Without a namespace, it does so for all the cluster's holders.
func (j Judge) findOwners(ctx context.Context, namespace string, secrets bool, owners map[types.UID]bool) (err error) {
	s := &search{Judge: j}
	if s.api, err = j.Cluster.CurrentAPI(ctx); err != nil {
		return err
	}
	var owned []found
	kinds := holders
	if namespace != "" {
		kinds = []schema.GroupKind{kube.ClaimKind}
	}
	if secrets {
		kinds = append(slices.Clip(kinds), kube.SecretKind)
	}
	for _, kind := range kinds {
		all, err := s.list(ctx, kind, namespace)
		if err != nil {
			return err
		}
		owned = append(owned, slices.DeleteFunc(all, furniture)...)
	}
	for ; len(owned) > 0; owned = owned[1:] {
		for _, reference := range owned[0].GetOwnerReferences() {
			if owners[reference.UID] || reference.Kind == "Pod" { // A pod's own claim is scratch space.
				continue
			}
			kind := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind()
			more, err := s.get(ctx, kind, owned[0].GetNamespace(), reference.Name)
			if err != nil {
				return err
			}
			owners[reference.UID], owned = true, append(owned, more...)
		}
	}
	return nil
}

// ScaledAway returns the claims that Kubernetes deletes when a StatefulSet changes so.
func ScaledAway(before, after *unstructured.Unstructured) (going []kube.Object) {
	was, _ := kube.Child(before.Object, "spec", "replicas").(int64)
	now, set := kube.Child(after.Object, "spec", "replicas").(int64)
	if !set {
		now = was
	}
	if kube.Child(after.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") != "Delete" {
		return nil
	}
	first, _ := kube.Child(before.Object, "spec", "ordinals", "start").(int64)
	start, _ := kube.Child(after.Object, "spec", "ordinals", "start").(int64)
	templates, _ := kube.Child(before.Object, "spec", "volumeClaimTemplates").([]any)
	for pod := first; pod < first+was; pod++ {
		if pod >= start && pod < start+now {
			continue
		}
		for _, template := range templates {
			going = append(going, Claim(before.GetNamespace(), fmt.Sprintf("%v-%s-%d", kube.Child(template, "metadata", "name"), before.GetName(), pod)))
		}
	}
	return going
}
