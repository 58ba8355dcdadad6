package diff

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Template returns a field in which a workload's pods are not as its manifest says, if there is one. That includes
// one that only the manifests before have set, and that is back.
func Template(
	ctx context.Context, cluster *kube.Cluster, owner apply.Release, workload kube.Object, before []kube.Object, ignore []api.DriftIgnore,
) (found protocol.FieldChange, _ error) {
	change := &apply.Change{Cluster: cluster, Release: owner, DryRun: true}
	for _, o := range before {
		if o.Key() == workload.Key() {
			o.Unstructured = whatIsSet(o.Unstructured)
			change.Earlier = append(change.Earlier, apply.Earlier{Object: o, Applied: true})
		}
	}
	all, err := drifts(ctx, change, []kube.Object{workload}, ignore)
	for _, d := range all {
		for _, field := range d.Fields {
			if strings.HasPrefix(field.Path, "/spec/template/") {
				return field, nil
			}
		}
	}
	return found, err
}

// AddedByHand returns a field that somebody has given a workload's pods with kubectl since a time, if there is one.
// What controllers add is part of how the cluster runs every revision.
func AddedByHand(workload kube.Object, live *unstructured.Unstructured, since time.Time, ignore []api.DriftIgnore) (protocol.FieldChange, error) {
	ignored, whole, err := ignoredPaths(workload, ignore)
	if err != nil || whole || mayDrift(live) {
		return protocol.FieldChange{}, err
	}
	pod, unrestarted := path{"spec", "template"}, live.DeepCopy()
	annotations := slices.Concat(pod, path{"metadata", "annotations"})
	unstructured.RemoveNestedField(unrestarted.Object, append(slices.Clip(annotations), "kubectl.kubernetes.io/restartedAt")...)
	if left, _ := annotations.in(unrestarted.Object).(map[string]any); len(left) == 0 {
		unstructured.RemoveNestedField(unrestarted.Object, annotations...)
	}
	for _, rest := range changedPaths(pod.in(workload.Object), pod.in(unrestarted.Object)) {
		field := slices.Concat(pod, rest)
		for _, entry := range kube.Managers(live, field...) {
			recent := entry.Time != nil && entry.Time.After(since)
			if recent && merge.ByHand(entry) && entry.Manager != "kubectl-rollout" && field.in(unrestarted.Object) != nil && !field.among(ignored) {
				return protocol.FieldChange{Path: field.pointer(), By: entry.Manager}, nil
			}
		}
	}
	return protocol.FieldChange{}, nil
}
