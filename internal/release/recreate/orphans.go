package recreate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/release/ready"
)

var (
	podResource        = corev1.SchemeGroupVersion.WithResource("pods")
	replicaSetResource = appsv1.SchemeGroupVersion.WithResource("replicasets")
	revisionResource   = appsv1.SchemeGroupVersion.WithResource("controllerrevisions")
)

// Rehome gives what an earlier workload of the same name has left behind the labels that the new one selects by.
// Its controller then adopts them. They are known by the names that the old one has given them.
func (r Recreator) Rehome(ctx context.Context, o kube.Object) (replicas int64, err error) {
	if !adopts(o) {
		return 0, nil
	}
	labels, _, _ := unstructured.NestedStringMap(o.Object, "spec", "selector", "matchLabels")
	if kube.Child(o.Object, "spec", "selector", "matchExpressions") != nil {
		labels, _, _ = unstructured.NestedStringMap(o.Object, "spec", "template", "metadata", "labels")
	}
	if o.Is(deploymentKind) {
		return r.rehomeReplicaSets(ctx, o, labels)
	}
	revisions, err := r.orphans(ctx, o, revisionResource, "", func(revision metav1.Object) bool {
		suffix := revision.GetLabels()[appsv1.ControllerRevisionHashLabelKey] + revision.GetLabels()["controller.kubernetes.io/hash"]
		return revision.GetName() == o.GetName()+"-"+suffix
	})
	if err != nil {
		return 0, err
	}
	running, err := r.strays(ctx, o)
	for i := 0; o.Is(statefulSetKind) && i < len(running); i++ {
		first, _ := kube.Child(o.Object, "spec", "ordinals", "start").(int64)
		replicas = max(replicas, ordinal(running[i].GetName())-first+1)
	}
	ofPods := maps.Clone(labels)
	if o.Is(daemonSetKind) && ofPods != nil {
		// The new one counts its templates from 1 again, and would take a pod with that number for its own.
		ofPods["pod-template-generation"] = "0"
	}
	return replicas, cmp.Or(err, r.label(ctx, revisionResource, revisions, labels), r.label(ctx, podResource, running, ofPods))
}

// strays returns what a workload of that name has left running: a Deployment's ReplicaSets, and else pods.
func (r Recreator) strays(ctx context.Context, o kube.Object) ([]metav1.Object, error) {
	if hash := appsv1.DefaultDeploymentUniqueLabelKey; o.Is(deploymentKind) {
		return r.orphans(ctx, o, replicaSetResource, hash, func(set metav1.Object) bool { return set.GetName() == o.GetName()+"-"+set.GetLabels()[hash] })
	}
	return r.orphans(ctx, o, podResource, appsv1.ControllerRevisionHashLabelKey, func(pod metav1.Object) bool {
		_, ofSet := pod.GetLabels()[appsv1.StatefulSetPodNameLabel]
		return pod.GetGenerateName() == o.GetName()+"-" && ofSet == o.Is(statefulSetKind)
	})
}

// Sweep deletes what is still running of workloads that are to go, where a run has died in the middle of their recreation.
func (r Recreator) Sweep(ctx context.Context, going []apply.Earlier) error {
	return kube.Each(len(going), func(i int) error {
		o, kind, resource := going[i].Object, kube.PodKind, podResource
		if !adopts(o) {
			return nil
		} else if o.Is(deploymentKind) {
			kind, resource = schema.GroupKind{Group: appsv1.GroupName, Kind: "ReplicaSet"}, replicaSetResource
		}
		strays, err := r.strays(ctx, o)
		for i := 0; err == nil && i < len(strays); i++ {
			stray := kube.Named(kind, resource, o.GetNamespace(), strays[i].GetName())
			err = r.Cluster.Delete(ctx, stray, strays[i].GetUID(), metav1.DeletePropagationBackground)
		}
		return err
	})
}

func ordinal(pod string) int64 {
	number, _ := strconv.ParseInt(pod[strings.LastIndex(pod, "-")+1:], 10, 64)
	return number
}

// rehomeReplicaSets also adds the new keys to the old pods, which a Service may select by already. It changes none
// that they have: their ReplicaSet would let go of them.
func (r Recreator) rehomeReplicaSets(ctx context.Context, o kube.Object, labels map[string]string) (replicas int64, _ error) {
	const hash = appsv1.DefaultDeploymentUniqueLabelKey
	sets, err := r.Cluster.Typed.AppsV1().ReplicaSets(o.GetNamespace()).List(ctx, metav1.ListOptions{LabelSelector: hash})
	if err != nil {
		return 0, redact.Errorf("list the ReplicaSets of %s: %w", o, err)
	}
	for _, set := range sets.Items {
		if set.Name != o.GetName()+"-"+set.Labels[hash] || metav1.GetControllerOf(&set) != nil {
			continue
		}
		replicas += int64(*set.Spec.Replicas)
		added := maps.Clone(labels)
		maps.DeleteFunc(added, func(key, _ string) bool { _, has := set.Spec.Selector.MatchLabels[key]; return has })
		running, err := r.list(ctx, o, podResource, metav1.FormatLabelSelector(set.Spec.Selector))
		if err == nil {
			err = r.label(ctx, podResource, running, added)
		}
		if err == nil {
			err = r.label(ctx, replicaSetResource, []metav1.Object{&set}, labels)
		}
		if err != nil {
			return 0, err
		}
	}
	return replicas, nil
}

func (r Recreator) list(ctx context.Context, of kube.Object, resource schema.GroupVersionResource, selector string) (all []metav1.Object, _ error) {
	list, err := r.Cluster.Metadata.Resource(resource).Namespace(of.GetNamespace()).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, redact.Errorf("list the %s of %s: %w", resource.Resource, of, err)
	}
	for i := range list.Items {
		all = append(all, &list.Items[i])
	}
	return all, nil
}

func (r Recreator) orphans(
	ctx context.Context, of kube.Object, resource schema.GroupVersionResource, selector string, named func(metav1.Object) bool,
) ([]metav1.Object, error) {
	all, err := r.list(ctx, of, resource, selector)
	return slices.DeleteFunc(all, func(one metav1.Object) bool { return metav1.GetControllerOf(one) != nil || !named(one) }), err
}

func (r Recreator) label(ctx context.Context, resource schema.GroupVersionResource, objects []metav1.Object, labels map[string]string) error {
	patch, err := json.Marshal(map[string]map[string]map[string]string{"metadata": {"labels": labels}})
	if err != nil || len(labels) == 0 {
		return err
	}
	return kube.Each(len(objects), func(i int) error {
		client := r.Cluster.Metadata.Resource(resource).Namespace(objects[i].GetNamespace())
		_, err := client.Patch(ctx, objects[i].GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
		if err != nil && !fault.Absent(err) {
			return redact.Errorf("label %s for its new owner: %w", objects[i].GetName(), err)
		}
		return nil
	})
}

// Renew replaces those pods of a recreated StatefulSet, one after the other, that lack one of its claims or have
// another Service's name. Its controller would try in vain to update the former, and never replace the latter.
func (r Recreator) Renew(ctx context.Context, o kube.Object, wait ready.Wait) error {
	for o.Is(statefulSetKind) {
		all, err := r.Cluster.Typed.CoreV1().Pods(o.GetNamespace()).List(ctx, metav1.ListOptions{LabelSelector: appsv1.StatefulSetPodNameLabel})
		if err != nil {
			return redact.Errorf("list the pods of %s: %w", o, err)
		}
		stale, awaited := nextStale(o, all.Items)
		switch {
		case stale == nil:
			return nil
		case awaited == "":
			pod := kube.Named(kube.PodKind, podResource, stale.Namespace, stale.Name)
			err = r.Cluster.Delete(ctx, pod, stale.UID, metav1.DeletePropagationBackground)
		case wait.Left(time.Second) <= 0:
			return fault.Failf(api.ReasonNotReady, "%w waiting for the pod %s of %s, before the next is replaced", ready.ErrTimeout, awaited, o)
		default:
			wait.Report("waiting for the pod " + awaited + ", before the next is replaced")
			err = kube.Sleep(ctx, time.Second)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// nextStale returns the first pod to replace, and the name of one before it that must be ready first.
func nextStale(set kube.Object, all []corev1.Pod) (stale *corev1.Pod, awaited string) {
	all = slices.DeleteFunc(all, func(pod corev1.Pod) bool { return pod.GenerateName != set.GetName()+"-" })
	slices.SortFunc(all, func(a, b corev1.Pod) int { return cmp.Compare(ordinal(a.Name), ordinal(b.Name)) })
	next, _ := kube.Child(set.Object, "spec", "ordinals", "start").(int64)
	for i, pod := range all {
		lacks := slices.ContainsFunc(claimTemplates(set.Unstructured), func(name string) bool {
			return !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name && v.PersistentVolumeClaim != nil })
		})
		if ordinal(pod.Name) != next {
			awaited = cmp.Or(awaited, fmt.Sprint(set.GetName(), "-", next))
		}
		if pod.DeletionTimestamp == nil && (lacks || pod.Spec.Subdomain != text(set.Unstructured, "spec", "serviceName")) {
			return &all[i], awaited
		}
		if next = ordinal(pod.Name) + 1; pod.DeletionTimestamp != nil || !pods.Is(&pod, corev1.PodReady) {
			awaited = cmp.Or(awaited, pod.Name)
		}
	}
	return nil, ""
}
