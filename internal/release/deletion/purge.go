package deletion

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
)

// ClaimsOf returns the claims that some StatefulSets have made for their pods: those that Kubernetes keeps when
// they are deleted, and those that it does not.
func ClaimsOf(ctx context.Context, cluster *kube.Cluster, objects []kube.Object) (kept, going []kube.Object, _ error) {
	for _, set := range objects {
		if templates, _ := kube.Child(set.Object, "spec", "volumeClaimTemplates").([]any); !set.Is(statefulSetKind) || len(templates) == 0 {
			continue
		}
		list, err := cluster.Metadata.Resource(claimResource).Namespace(set.GetNamespace()).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, nil, redact.Errorf("list the claims of %s: %w", set, err)
		}
		for _, found := range list.Items {
			switch claim := Claim(found.Namespace, found.Name); {
			case !claims(set, found.Name), found.DeletionTimestamp != nil, apply.OwnerOf(&found).Name != "":
			case kube.Child(set.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete":
				going = append(going, claim)
			default:
				kept = append(kept, claim)
			}
		}
	}
	return kept, going, nil
}

var claimResource = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")

// Claim names one.
func Claim(namespace, name string) kube.Object {
	return named(kube.ClaimKind, claimResource, namespace, name)
}

// Namespace names one.
func Namespace(name string) kube.Object {
	return named(kube.NamespaceKind, corev1.SchemeGroupVersion.WithResource("namespaces"), "", name)
}

func named(kind schema.GroupKind, resource schema.GroupVersionResource, namespace, name string) kube.Object {
	o := kube.Object{Unstructured: &unstructured.Unstructured{}, Resource: resource}
	o.SetGroupVersionKind(kind.WithVersion(resource.Version))
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

// Abandoned reads the claims and then the namespaces that uninstalled releases leave, and returns those that exist.
// Of namespaces it takes only such as createNamespace has made. With purges it judges them: each goes unless
// something uses it, besides the Leaving releases.
func (j Judge) Abandoned(ctx context.Context, objects []kube.Object, purges bool) (items []Item, _ error) {
	j.purges = true
	fates := map[types.UID]Fate{}
	for _, o := range objects {
		item := Item{Object: o, Verdict: keepAsUsual}
		var err error
		item.Live, err = j.Cluster.Get(ctx, o)
		if err != nil && fault.Classify(err).OfTheRoad() {
			return nil, err
		}
		if item.Live == nil || item.Live.GetDeletionTimestamp() != nil || o.Is(kube.NamespaceKind) && !apply.MadeByCreateNamespace(item.Live) {
			continue
		}
		if purges {
			if item.Verdict, err = j.judgeAbandoned(ctx, item, fates); err != nil {
				return nil, err
			}
		}
		item.Case.Occasion, fates[item.Live.GetUID()] = Uninstall, item.Verdict.Fate
		items = append(items, item)
	}
	return items, nil
}

func (j Judge) judgeAbandoned(ctx context.Context, item Item, fates map[types.UID]Fate) (Verdict, error) {
	if owner := apply.OwnerOf(item.Live); owner.Name != "" && !j.Leaving[owner] {
		return keep("it belongs to the release " + owner.String()), nil
	} else if HasPolicy(item.Live) {
		return keep(keptByPolicy), nil
	}
	var holds *Ground
	refusal, err := kube.Try(ctx, func() (err error) {
		if holds, err = (&search{Judge: j, fates: fates}).holds(ctx, item); holds == nil && err == nil && item.Is(kube.ClaimKind) {
			holds, err = j.claimedBy(ctx, item)
		}
		return err
	})
	if refusal != nil {
		holds = &Ground{fmt.Sprintf("what uses it cannot be looked up: %v", refusal)}
	}
	return Case{Holds: holds}.unlessNeeded(), err
}

// claimedBy finds a StatefulSet that stays and has a claim by its name, even if it has no pod now.
func (j Judge) claimedBy(ctx context.Context, claim Item) (*Ground, error) {
	of := named(statefulSetKind, appsv1.SchemeGroupVersion.WithResource("statefulsets"), claim.GetNamespace(), "")
	sets, err := j.Cluster.Client(of).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, redact.Errorf("list StatefulSets: %w", err)
	}
	for _, set := range sets.Items {
		stays := set.GetDeletionTimestamp() == nil && (!j.Leaving[apply.OwnerOf(&set)] || HasPolicy(&set))
		if stays && claims(kube.Object{Unstructured: &set}, claim.GetName()) {
			return &Ground{"StatefulSet/" + set.GetName() + " needs it"}, nil
		}
	}
	return nil, nil
}
