package deletion

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	batchv1 "k8s.io/api/batch/v1"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
		ofPods := claimsOfPods(set, list.Items)
		owns := func(owner metav1.OwnerReference) bool {
			return owner.Kind == statefulSetKind.Kind && owner.Name == set.GetName()
		}
		for _, found := range list.Items {
			claim := Claim(found.Namespace, found.Name)
			claim.SetUID(found.UID)
			known := func(other kube.Object) bool { return other.GetUID() == found.UID }
			switch {
			case slices.ContainsFunc(kept, known), slices.ContainsFunc(going, known):
			case found.DeletionTimestamp != nil, apply.OwnerOf(&found).Name != "":
			case slices.ContainsFunc(found.OwnerReferences, owns):
				going = append(going, claim)
			case ofPods[found.Name]:
				kept = append(kept, claim)
			}
		}
	}
	return kept, going, nil
}

// claimsOfPods names the claims of a StatefulSet's replicas, and those that follow them without a gap, as it may have
// had more. Any other claim only looks like one of its own, such as a copy with a date at the end.
func claimsOfPods(set kube.Object, all []metav1.PartialObjectMetadata) map[string]bool {
	exists, names := map[string]bool{}, map[string]bool{}
	for _, claim := range all {
		exists[claim.Name] = true
	}
	first, _ := kube.Child(set.Object, "spec", "ordinals", "start").(int64)
	replicas, _ := kube.Child(set.Object, "spec", "replicas").(int64)
	templates, _ := kube.Child(set.Object, "spec", "volumeClaimTemplates").([]any)
	for _, template := range templates {
		for pod := first; ; pod++ {
			name := fmt.Sprintf("%v-%s-%d", kube.Child(template, "metadata", "name"), set.GetName(), pod)
			if pod >= first+replicas && !exists[name] {
				break
			}
			names[name] = true
		}
	}
	return names
}

// ClaimsLeftBy returns the claims that stay of the StatefulSets which some revisions have had.
func ClaimsLeftBy(ctx context.Context, cluster *kube.Cluster, ever []apply.Earlier) ([]kube.Object, error) {
	var sets []kube.Object
	for _, o := range slices.Backward(ever) {
		known := func(set kube.Object) bool {
			differs := func(field string) bool {
				return !reflect.DeepEqual(kube.Child(set.Object, "spec", field), kube.Child(o.Object.Object, "spec", field))
			}
			return set.Key() == o.Key() && !slices.ContainsFunc([]string{"volumeClaimTemplates", "replicas", "ordinals"}, differs)
		}
		if !slices.ContainsFunc(sets, known) {
			sets = append(sets, o.Object)
		}
	}
	kept, _, err := ClaimsOf(ctx, cluster, sets)
	return kept, err
}

var claimResource = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")

// Claim names one.
func Claim(namespace, name string) kube.Object {
	return kube.Named(kube.ClaimKind, claimResource, namespace, name)
}

// Namespace names one.
func Namespace(name string) kube.Object {
	return kube.Named(kube.NamespaceKind, corev1.SchemeGroupVersion.WithResource("namespaces"), "", name)
}

// Abandoned reads the claims and then the namespaces that uninstalled releases leave, and returns those that exist.
// Of namespaces it takes only such as createNamespace has made. With purges it judges them: each goes unless
// something uses it, besides the Leaving releases.
func (j Judge) Abandoned(ctx context.Context, objects []kube.Object, purges bool) (items []Item, _ error) {
	fates := map[types.UID]Fate{}
	for _, o := range objects {
		item := Item{Object: o, Verdict: keepAsUsual}
		var err error
		item.Live, err = j.Cluster.Get(ctx, o)
		if err != nil && fault.Classify(err).OfTheRoad() {
			return nil, err
		}
		if item.Live == nil || o.GetUID() != "" && o.GetUID() != item.Live.GetUID() { // Somebody has made it anew.
			continue
		}
		if item.Live.GetDeletionTimestamp() != nil || o.Is(kube.NamespaceKind) && !apply.MadeByCreateNamespace(item.Live) {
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

// claimedBy finds a workload that stays and needs a claim, even if it has no pod now.
func (j Judge) claimedBy(ctx context.Context, claim Item) (*Ground, error) {
	for _, resource := range []schema.GroupVersionResource{
		appsv1.SchemeGroupVersion.WithResource("statefulsets"), appsv1.SchemeGroupVersion.WithResource("deployments"),
		appsv1.SchemeGroupVersion.WithResource("daemonsets"), batchv1.SchemeGroupVersion.WithResource("cronjobs"),
		batchv1.SchemeGroupVersion.WithResource("jobs"),
	} {
		users, err := j.Cluster.Client(kube.Named(schema.GroupKind{}, resource, claim.GetNamespace(), "")).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, redact.Errorf("list %s: %w", resource.Resource, err)
		}
		for _, user := range users.Items {
			stays := user.GetDeletionTimestamp() == nil && (!j.Leaving[apply.OwnerOf(&user)] || HasPolicy(&user))
			if o := (kube.Object{Unstructured: &user}); stays && !spent(o) && Uses(o, claim.Key()) {
				return &Ground{o.String() + " needs it"}, nil
			}
		}
	}
	return nil, nil
}

// spent reports whether an object is a Job that has ended, or one whose CronJob decides for it.
func spent(o kube.Object) bool {
	owner := metav1.GetControllerOf(o)
	return o.Is(kube.JobKind) && (finished(o.Unstructured) || owner != nil && owner.Kind == "CronJob")
}
