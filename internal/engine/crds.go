package engine

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/chart"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/ready"
)

// InstallCRDs applies the chart's crds/ and waits until the cluster serves their kinds.
func (s *Step) InstallCRDs(ctx context.Context, step protocol.PlanStep) (protocol.None, error) {
	ctx = s.underLock(ctx)
	in, err := s.input(ctx, step.Chart)
	if err != nil {
		return protocol.None{}, err
	}
	served, err := s.discover(ctx)
	if err != nil {
		return protocol.None{}, err
	}
	parsed, err := crdsOf(in)
	if err != nil {
		return protocol.None{}, err
	}
	// What is served exists, and a user of one namespace may not even read it.
	update := s.spec.CRDs == api.CRDsUpdate
	parsed = slices.DeleteFunc(parsed, func(crd *unstructured.Unstructured) bool {
		return !update && slices.ContainsFunc(apply.DefinedKinds(crd), served.Serves)
	})
	objects, err := s.cluster.Resolve(ctx, parsed, s.spec.Namespace)
	if err == nil {
		err = apply.CRDs(ctx, s.cluster, objects, update)
	}
	if err == nil {
		err = s.awaitKinds(ctx, objects)
	}
	return protocol.None{}, err
}

func crdsOf(in *input) ([]*unstructured.Unstructured, error) {
	files, err := chart.CRDs(in.chart, in.merged)
	if err != nil {
		return nil, err
	}
	parsed := make([][]*unstructured.Unstructured, len(files))
	err = kube.Each(len(files), func(i int) (err error) {
		if parsed[i], err = kube.Parse(string(files[i].Data)); err != nil {
			return fault.Permanentf("%s: %w", files[i].Name, err)
		}
		return nil
	})
	return slices.Concat(parsed...), err
}

// awaitKinds waits until the CRDs among objects are Established and in
// discovery, which follows a moment later.
func (s *Step) awaitKinds(ctx context.Context, objects []kube.Object) error {
	crds := slices.DeleteFunc(slices.Clone(objects), func(o kube.Object) bool { return o.Key().GroupKind != apply.CRDKind })
	if len(crds) == 0 {
		return nil
	}
	kinds := make([][]schema.GroupVersionKind, len(crds))
	if err := ready.Until(ctx, s.cluster, crds, func(i int, live *unstructured.Unstructured) ready.State {
		if live == nil {
			return ready.State{Detail: "it does not exist"}
		}
		kinds[i] = apply.DefinedKinds(live)
		return ready.Current(live)
	}, s.patience); err != nil {
		return err
	}
	return s.awaitDiscovery(ctx, slices.Concat(kinds...))
}

func (s *Step) awaitDiscovery(ctx context.Context, kinds []schema.GroupVersionKind) error {
	for asked, end := (time.Time{}), time.Now().Add(time.Second); ; asked = time.Now() {
		served, err := s.cluster.API(ctx, asked)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(kinds, func(kind schema.GroupVersionKind) bool { return !served.Serves(kind) })
		if i < 0 {
			return nil
		}
		if asked.After(end) {
			return fault.Transientf("discovery", "the kind %s is not in discovery yet", kinds[i].GroupKind())
		}
	}
}
