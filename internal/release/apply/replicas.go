package apply

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// horizontalManager is the field manager under which HorizontalPodAutoscalers scale.
const horizontalManager = "kube-controller-manager"

// workload is what an autoscaler's scaleTargetRef names.
type workload struct{ kind, namespace, name string }

// scalers is what a release's manifests say about autoscalers. Any object with a scaleTargetRef
// counts, such as KEDA's ScaledObject.
type scalers struct {
	// now holds the workloads that the target's autoscalers aim at.
	now map[workload]bool
	// own holds the autoscalers of all these revisions, by their own kind and name.
	own map[workload]bool
	// earlier holds, by workload, the autoscalers that earlier revisions had for it.
	earlier map[workload][]kube.Object
}

func findScalers(target []kube.Object, earlier []Earlier) scalers {
	s := scalers{map[workload]bool{}, map[workload]bool{}, map[workload][]kube.Object{}}
	for _, o := range target {
		if it, scales := scaledBy(o.Unstructured); scales {
			s.now[it], s.own[workloadOf(o.Key())] = true, true
		}
	}
	for _, e := range earlier {
		if it, scales := scaledBy(e.Unstructured); scales {
			s.own[workloadOf(e.Key())], s.earlier[it] = true, append(s.earlier[it], e.Object)
		}
	}
	return s
}

func (s scalers) dropped(it workload) bool { return len(s.earlier[it]) > 0 && !s.now[it] }

// supposed reports whether a manager that has scaled a workload counts as still at work. For a scaler of another make that cannot be looked up.
func (s scalers) supposed(it workload, by metav1.ManagedFieldsEntry) bool {
	return by.Manager != horizontalManager && !s.dropped(it)
}

func scaledBy(scaler *unstructured.Unstructured) (workload, bool) {
	name, ok := kube.Child(scaler.Object, "spec", "scaleTargetRef", "name").(string)
	kind, _ := kube.Child(scaler.Object, "spec", "scaleTargetRef", "kind").(string)
	return workload{cmp.Or(kind, "Deployment"), scaler.GetNamespace(), name}, ok
}

func workloadOf(key kube.Key) workload { return workload{key.Kind, key.Namespace, key.Name} }

// scaling is what decides who has the say over a workload's replicas.
type scaling struct {
	// asks says that the target has a number, and askedSame that the last good revision had that one.
	asks, askedSame bool
	// askedBefore says that any earlier revision had a number.
	askedBefore bool
	// scaled says that a controller is known to have set the live number. The apiserver does not note who scales a number that has no manager.
	scaled bool
	// scalerDropped says that an earlier revision had an autoscaler for it, and the target has not.
	scalerDropped bool
	// governed says that an autoscaler is in charge once the target is applied.
	governed bool
}

type replicas int

const (
	// asMerged treats the number like any other field.
	asMerged replicas = iota
	asLive
	asDefault
)

func (s scaling) replicas() replicas {
	switch {
	case s.asks && s.askedSame && s.scaled && s.governed:
		return asLive
	case s.asks:
		return asMerged
	case s.governed && (s.askedBefore || s.scaled || s.scalerDropped):
		return asLive
	case s.scalerDropped:
		return asDefault
	}
	return asMerged
}

// handOverReplicas changes what is merged, where an autoscaler has, gets or loses the say.
func (c *Change) handOverReplicas(ctx context.Context, key kube.Key, in *merge.Input) error {
	current, scales := replicasOf(in.Live)
	wanted, asks := replicasOf(in.Target)
	if !scales || len(in.Earlier) == 0 || asks && wanted == current {
		return nil
	}
	it := workloadOf(key)
	before, asked := replicasOf(in.Earlier[0].Unstructured)
	s := scaling{asks: asks, askedSame: asked && before == wanted, scalerDropped: c.scalers.dropped(it), governed: c.scalers.now[it]}
	s.askedBefore = slices.ContainsFunc(in.Earlier, func(form merge.Form) bool { _, asked := replicasOf(form.Unstructured); return asked })
	var supposed *metav1.ManagedFieldsEntry
	for _, entry := range kube.Managers(in.Live, "spec", "replicas") {
		s.askedBefore = s.askedBefore || entry.Manager == merge.HandOverManager
		if merge.Scales(entry) {
			if s.scaled = true; !s.governed && c.scalers.supposed(it, entry) {
				s.governed, supposed = true, &entry
			}
		}
	}
	ifGoverned := s
	ifGoverned.governed = true
	if ifGoverned.replicas() != s.replicas() && (s.asks || s.askedBefore || s.scalerDropped) {
		var err error
		if s.governed, err = c.hasForeignScaler(ctx, it, s.scaled && !s.scalerDropped); err != nil {
			return err
		}
	}
	switch s.replicas() {
	case asLive:
		if setReplicas(in.Target, current); asks && supposed != nil {
			warn.Printf(ctx, "%s/%s keeps the %d replicas that %s has scaled it to, and not the chart's %d", key.Kind, key.Name, current, supposed.Manager, wanted)
		}
	case asDefault:
		scaled := in.Target.DeepCopy()
		setReplicas(scaled, current)
		in.Earlier = append(in.Earlier, merge.Form{Unstructured: scaled, Applied: true})
	}
	return nil
}

// stillScales reports whether the autoscaler that has scaled a workload is in charge once the target is applied.
func (c *Change) stillScales(ctx context.Context, it workload, by metav1.ManagedFieldsEntry) (bool, error) {
	if c.scalers.now[it] || c.scalers.supposed(it, by) {
		return true, nil
	}
	return c.hasForeignScaler(ctx, it, !c.scalers.dropped(it))
}

// leaveReplicas takes a number that is not the chart's out of what is applied, as an autoscaler may change it at any
// moment. One that only Helm's manager holds would then be removed, so another manager takes it first.
func (c *Change) leaveReplicas(ctx context.Context, config *unstructured.Unstructured, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	kept, has := replicasOf(config)
	if asked, asks := replicasOf(o.Unstructured); !has || asks && asked == kept {
		return live, nil
	}
	managers := kube.Managers(live, "spec", "replicas")
	alone := len(managers) > 0 && !slices.ContainsFunc(managers, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager != kube.FieldManager })
	if alone && c.DryRun {
		return live, nil
	}
	if unstructured.RemoveNestedField(config.Object, "spec", "replicas"); !alone {
		return live, nil
	}
	held := &unstructured.Unstructured{}
	held.SetGroupVersionKind(o.GroupVersionKind())
	held.SetName(o.GetName())
	held.SetUID(live.GetUID())
	held.SetResourceVersion(live.GetResourceVersion())
	setReplicas(held, kept)
	return c.Cluster.Client(o).Apply(ctx, o.GetName(), held, metav1.ApplyOptions{FieldManager: merge.HandOverManager})
}

// hasForeignScaler looks for an autoscaler that is not the release's, or no longer and stays. Without the right to, it returns the guess.
func (c *Change) hasForeignScaler(ctx context.Context, it workload, guess bool) (bool, error) {
	for _, o := range c.scalers.earlier[it] {
		live, err := c.Cluster.Get(ctx, o)
		if err != nil {
			return false, err
		}
		if live == nil || slices.ContainsFunc(c.Target, func(target kube.Object) bool { return target.Key() == o.Key() }) {
			continue
		}
		if aim, _ := scaledBy(live); aim == it && (c.Release.OwnedByAnother(live) || Keeps(live)) {
			return true, nil
		}
	}
	list, err := c.Cluster.Typed.AutoscalingV1().HorizontalPodAutoscalers(it.namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		return guess, nil
	} else if err != nil {
		return false, redact.Errorf("list the autoscalers of %s/%s: %w", it.kind, it.name, err)
	}
	for _, scaler := range list.Items {
		own := c.scalers.own[workload{"HorizontalPodAutoscaler", it.namespace, scaler.Name}] ||
			slices.ContainsFunc(scaler.OwnerReferences, func(owner metav1.OwnerReference) bool {
				return c.scalers.own[workload{owner.Kind, it.namespace, owner.Name}]
			})
		if target := scaler.Spec.ScaleTargetRef; !own && target.Kind == it.kind && target.Name == it.name {
			return true, nil
		}
	}
	return false, nil
}

// Rescale follows the deletion of what was dropped: until then, a dropped autoscaler may have scaled again.
func (c *Change) Rescale(ctx context.Context) error {
	for _, o := range c.Target {
		if it := workloadOf(o.Key()); len(c.formsOf(o)) == 0 || !c.scalers.dropped(it) {
			continue
		}
		live, err := c.Cluster.Get(ctx, o)
		if err == nil {
			_, err = c.Converge(ctx, o, live)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func replicasOf(object *unstructured.Unstructured) (int64, bool) {
	replicas, ok := kube.Child(object.Object, "spec", "replicas").(int64)
	return replicas, ok
}

func setReplicas(object *unstructured.Unstructured, replicas int64) {
	_ = unstructured.SetNestedField(object.Object, replicas, "spec", "replicas") // A spec that is no map is the apiserver's to refuse.
}
