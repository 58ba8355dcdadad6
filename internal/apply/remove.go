package apply

import (
	"cmp"
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/releaseutil"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
)

// Removable returns, in Helm's order for uninstalling, those of the objects
// that exist, are still the release's and are not spared, with their live state.
func (r Release) Removable(ctx context.Context, cluster *kube.Cluster, objects []kube.Object, spare func(live metav1.Object) bool) ([]kube.Object, []*unstructured.Unstructured, error) {
	objects = slices.Clone(objects)
	slices.SortStableFunc(objects, func(a, b kube.Object) int {
		return cmp.Or(cmp.Compare(uninstallRank(a), uninstallRank(b)), cmp.Compare(a.GetKind(), b.GetKind()))
	})
	all, err := cluster.GetAll(ctx, objects)
	if err != nil {
		return nil, nil, err
	}
	var doomed []kube.Object
	var live []*unstructured.Unstructured
	for i, object := range all {
		if object != nil && r.Owns(object) && (spare == nil || !spare(object)) {
			doomed, live = append(doomed, objects[i]), append(live, object)
		}
	}
	return doomed, live, nil
}

// Remove deletes what Removable returns, and returns that.
func (r Release) Remove(ctx context.Context, cluster *kube.Cluster, objects []kube.Object, spare func(live metav1.Object) bool) ([]kube.Object, []*unstructured.Unstructured, error) {
	doomed, live, err := r.Removable(ctx, cluster, objects, spare)
	if err != nil {
		return nil, nil, err
	}
	return doomed, live, eachByKind(doomed, func(i int) error {
		if live[i].GetDeletionTimestamp() != nil {
			return nil
		}
		return cluster.Delete(ctx, doomed[i], live[i].GetUID(), metav1.DeletePropagationBackground)
	})
}

// uninstallRank puts the kinds that Helm does not know last, as Helm does.
func uninstallRank(o kube.Object) int {
	if rank := slices.Index(releaseutil.UninstallOrder, o.GetKind()); rank >= 0 {
		return rank
	}
	return len(releaseutil.UninstallOrder)
}
