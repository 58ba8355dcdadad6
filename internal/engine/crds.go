package engine

import (
	"context"
	"encoding/json"
	"maps"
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
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// InstallCRDs applies the chart's crds/ and waits until the cluster serves their kinds. Helm does
// not look at crds/ in an upgrade, so there a missing one that is refused fails nothing by itself.
func (s *Step) InstallCRDs(ctx context.Context, step protocol.PlanStep) (protocol.Remarks, error) {
	ctx = s.underLock(ctx)
	in, err := s.input(ctx, step.Chart)
	if err != nil {
		return protocol.Remarks{}, err
	}
	var history record.History
	if in.Reuses {
		if history, err = s.store.History(ctx); err != nil {
			return protocol.Remarks{}, err
		}
	}
	if step.Plan.Operation != protocol.OperationUpgrade || s.spec.CRDs == api.CRDsUpdate {
		return protocol.Remarks{}, s.installCRDs(ctx, in, history)
	}
	refusal, err := kube.Insist(ctx, func() error { return s.installCRDs(ctx, in, history) })
	if refusal != nil {
		warn.Printf(ctx, "what is missing of the chart's crds/ could not be installed: %v", refusal)
	}
	return protocol.Remarks{}, err
}

func (s *Step) installCRDs(ctx context.Context, in *input, history record.History) error {
	served, err := s.discover(ctx)
	if err != nil {
		return err
	}
	parsed, err := s.crdsOf(ctx, in, history)
	if err != nil {
		return err
	}
	// What is served exists, and a user of one namespace may not even read it.
	update := s.spec.CRDs == api.CRDsUpdate
	parsed = slices.DeleteFunc(parsed, func(crd *unstructured.Unstructured) bool {
		return !update && slices.ContainsFunc(apply.DefinedKinds(crd), served.Serves)
	})
	objects, err := s.cluster.Resolve(ctx, parsed, s.spec.Namespace)
	if err != nil {
		return err
	}
	objects, _ = kube.Distinct(objects) // Subcharts often share a CRD.
	if err := apply.CRDs(ctx, s.cluster, objects, update); err != nil {
		return err
	}
	return s.awaitKinds(ctx, objects, s.patience)
}

// crdsOf returns the objects in crds/ of the chart, and of the subcharts that are enabled after the revisions in history.
func (s *Step) crdsOf(ctx context.Context, in *input, history record.History) ([]*unstructured.Unstructured, error) {
	base, err := s.reusedFrom(ctx, in, history)
	if err != nil {
		return nil, err
	}
	given := in.merged
	if base != nil {
		var before map[string]any
		_ = json.Unmarshal(base.Config(), &before) // A record may have no values.
		if given = overlaid(before, given); s.spec.Helm.Reuse == api.ReuseAll {
			given = overlaid(base.Defaults(), given)
		}
	}
	files, err := chart.CRDs(in.chart, given)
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

// overlaid returns values with others laid over them, and changes neither.
func overlaid(under, over map[string]any) map[string]any {
	all := map[string]any{}
	maps.Copy(all, under)
	for key, value := range over {
		below, isMap := all[key].(map[string]any)
		if above, alsoMap := value.(map[string]any); isMap && alsoMap {
			value = overlaid(below, above)
		}
		all[key] = value
	}
	return all
}

// awaitKinds waits until the CRDs among objects are Established and in
// discovery, which follows a moment later.
func (s *Step) awaitKinds(ctx context.Context, objects []kube.Object, patience ready.Patience) error {
	crds := slices.DeleteFunc(slices.Clone(objects), func(o kube.Object) bool { return !o.Is(kube.CRDKind) })
	if len(crds) == 0 {
		return nil
	}
	kinds := make([][]schema.GroupVersionKind, len(crds))
	if err := ready.Until(ctx, s.cluster, crds, func(i int, live *unstructured.Unstructured) ready.State {
		if live == nil {
			return ready.State{Detail: "it does not exist"}
		}
		kinds[i] = apply.DefinedKinds(live)
		return ready.Current(crds[i], live)
	}, patience); err != nil {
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
