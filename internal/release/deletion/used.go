package deletion

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// mountable are the kinds that a pod template names.
var mountable = []schema.GroupKind{kube.SecretKind, kube.ConfigMapKind, kube.ClaimKind}

var workloadKinds = []schema.GroupKind{
	{Group: "apps", Kind: "Deployment"}, {Group: "apps", Kind: "DaemonSet"}, statefulSetKind,
	{Group: "batch", Kind: "CronJob"}, kube.JobKind,
}

// references has, by kind, the fields of a pod template that hold an object's name, each with the field above it.
var references = map[schema.GroupKind][][2]string{
	kube.ConfigMapKind: {{"configMap", "name"}, {"configMapRef", "name"}, {"configMapKeyRef", "name"}},
	kube.SecretKind: {
		{"secret", "secretName"}, {"secret", "name"}, {"secretRef", "name"}, {"secretKeyRef", "name"}, {"imagePullSecrets", "name"},
		{"nodePublishSecretRef", "name"}, {"azureFile", "secretName"},
	},
}

func podTemplate(o kube.Object) any {
	if job := kube.Child(o.Object, "spec", "jobTemplate"); job != nil {
		return job
	}
	return kube.Child(o.Object, "spec", "template")
}

// templateUses reports whether the pods that a workload makes need a claim, a Secret or a ConfigMap.
func templateUses(workload kube.Object, used kube.Key) bool {
	if used.GroupKind == kube.ClaimKind {
		return Uses(workload, used)
	}
	return workload.GetNamespace() == used.Namespace && refers("", podTemplate(workload), used)
}

func refers(field string, node any, to kube.Key) bool {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			if value == to.Name && slices.Contains(references[to.GroupKind], [2]string{field, key}) || refers(key, value, to) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(node, func(item any) bool { return refers(field, item, to) })
	}
	return false
}

// usedBy names a live workload that stays, and whose template uses an item.
func (s *search) usedBy(ctx context.Context, item Item) (_ *Ground, err error) {
	if s.api, err = s.Cluster.CurrentAPI(ctx); err != nil {
		return nil, err
	}
	namespace := item.GetNamespace()
	if _, known := s.workloads[namespace]; !known {
		all, err := s.liveWorkloads(ctx, namespace)
		if err != nil {
			return nil, err
		}
		s.workloads[namespace] = all
	}
	for _, live := range s.workloads[namespace] {
		if live == nil || finished(live) || !templateUses(kube.Object{Unstructured: live}, item.Key()) {
			continue
		}
		user := found{live.GroupVersionKind().GroupKind(), live}
		switch goes, err := s.goes(ctx, user, maxOwners); {
		case err != nil:
			return nil, err
		case !goes:
			return &Ground{"it is used by " + s.describe(user)}, nil
		}
	}
	return nil, nil
}

// liveWorkloads returns the release's own, of any kind, and those of a namespace that may be listed. A missing one is nil.
func (s *search) liveWorkloads(ctx context.Context, namespace string) ([]*unstructured.Unstructured, error) {
	own := slices.DeleteFunc(slices.Clone(s.Stays), func(o kube.Object) bool {
		return o.GetNamespace() != namespace || podTemplate(o) == nil
	})
	all, err := s.Cluster.GetAll(ctx, own)
	if err != nil {
		return nil, err
	}
	lists := make([][]*unstructured.Unstructured, len(workloadKinds))
	err = kube.Each(len(workloadKinds), func(i int) error {
		resource, _, served := s.api.Resource(workloadKinds[i])
		if !served {
			return nil
		}
		stub := kube.Stub(resource.GroupVersion().String(), workloadKinds[i].Kind, namespace, "")
		list, err := s.Cluster.Client(kube.Object{Unstructured: stub, Resource: resource}).List(ctx, metav1.ListOptions{})
		if apierrors.IsForbidden(err) {
			return nil
		} else if err != nil {
			return redact.Errorf("list %s: %w", workloadKinds[i], err)
		}
		for j := range list.Items {
			lists[i] = append(lists[i], &list.Items[j])
		}
		return nil
	})
	return append(all, slices.Concat(lists...)...), err
}

// finished reports whether a workload is a Job that makes no more pods.
func finished(live *unstructured.Unstructured) bool {
	conditions, _ := kube.Child(live.Object, "status", "conditions").([]any)
	return live.GetKind() == "Job" && slices.ContainsFunc(conditions, func(condition any) bool {
		kind := kube.Child(condition, "type")
		return (kind == "Complete" || kind == "Failed") && kube.Child(condition, "status") == "True"
	})
}
