package steps

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Wait waits until the record's objects are ready. Meanwhile a run with other input may take over.
func Wait(ctx context.Context, a *Attempt, step protocol.RevisionStep) (protocol.Remarks, error) {
	guarded, o, err := a.own(ctx, step.Revision, byMemory)
	if err != nil {
		return protocol.Remarks{}, err
	}
	objects, err := o.Targets(guarded, o.body)
	if err != nil {
		return protocol.Remarks{}, err
	}
	defer a.Lock.Offer()(ctx)
	err = awaitReady(guarded, o.View, objects, o.wait)
	if errors.Is(err, ready.ErrFailed) || errors.Is(err, ready.ErrTimeout) {
		o.keepTroubleLogs(guarded, objects)
	}
	return protocol.Remarks{}, err
}

func awaitReady(ctx context.Context, v *view.View, objects []kube.Object, wait ready.Wait) error {
	awaited, judge, err := ready.Readiness(objects, v.Spec.Health, v.Spec.WaitForJobs)
	if err != nil {
		return err
	}
	if err := ready.Until(ctx, v.Cluster, awaited, judge, wait); err != nil {
		return err
	}
	return awaitDefined(ctx, v.Cluster, awaited)
}

// awaitDefined follows readiness: dependents render against discovery, so a CRD is not ready before it is in there.
func awaitDefined(ctx context.Context, cluster *kube.Cluster, objects []kube.Object) error {
	var kinds []schema.GroupVersionKind
	for _, o := range objects {
		kinds = append(kinds, apply.DefinedKinds(o.Unstructured)...)
	}
	return awaitDiscovery(ctx, cluster, kinds)
}

// awaitKinds waits until the CRDs among objects are Established and in
// discovery, which follows a moment later.
func awaitKinds(ctx context.Context, cluster *kube.Cluster, objects []kube.Object, wait ready.Wait) error {
	crds := slices.DeleteFunc(slices.Clone(objects), func(o kube.Object) bool { return !o.Is(kube.CRDKind) })
	if len(crds) == 0 {
		return nil
	}
	kinds := make([][]schema.GroupVersionKind, len(crds))
	if err := ready.Until(ctx, cluster, crds, func(i int, live *unstructured.Unstructured) ready.State {
		if live == nil {
			return ready.State{Detail: "it does not exist"}
		}
		kinds[i] = apply.DefinedKinds(live)
		return ready.Current(crds[i], live)
	}, wait); err != nil {
		return err
	}
	return awaitDiscovery(ctx, cluster, slices.Concat(kinds...))
}

func awaitDiscovery(ctx context.Context, cluster *kube.Cluster, kinds []schema.GroupVersionKind) error {
	for asked, end := (time.Time{}), time.Now().Add(time.Second); ; asked = time.Now() {
		served, err := cluster.API(ctx, asked)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(kinds, func(kind schema.GroupVersionKind) bool { return !served.Serves(kind) })
		if i < 0 {
			return nil
		}
		if asked.After(end) {
			return fault.Transientf(fault.CauseDiscovery, "the kind %s is not in discovery yet", kinds[i].GroupKind())
		}
	}
}
