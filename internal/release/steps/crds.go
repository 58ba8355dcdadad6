package steps

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// InstallCRDs applies the chart's crds/ and waits until the cluster serves their kinds. Helm does
// not look at crds/ in an upgrade, so there a missing one that is refused fails nothing by itself.
func InstallCRDs(ctx context.Context, a *Attempt, step protocol.DecisionStep) (protocol.Remarks, error) {
	ctx = a.underLock(ctx)
	in, err := a.drafter.Input(ctx, step.Chart)
	if err != nil {
		return protocol.Remarks{}, err
	}
	var history record.History
	if in.Reuses || a.drafter.Spec.ServerSideApply == api.ServerSideAuto {
		if history, err = a.Store.History(ctx); err != nil {
			return protocol.Remarks{}, err
		}
	}
	save := a.keeper().saver(step.Decision.Revision)
	if step.Decision.Verb != protocol.VerbUpgrade || a.drafter.Spec.CRDs == api.CRDsUpdate {
		return protocol.Remarks{}, installCRDs(ctx, a.drafter, in, history, a.wait, save)
	}
	refusal, err := kube.Try(ctx, func() error { return installCRDs(ctx, a.drafter, in, history, a.wait, save) })
	if refusal != nil {
		warn.Printf(ctx, "what is missing of the chart's crds/ could not be installed: %v", refusal)
	}
	return protocol.Remarks{}, err
}

func installCRDs(ctx context.Context, d *draft.Drafter, in *draft.Input, history record.History, wait ready.Wait, save apply.Saver) error {
	served, err := d.Discover(ctx)
	if err != nil {
		return err
	}
	parsed, err := d.CRDs(ctx, in, history)
	if err != nil {
		return err
	}
	// What is served exists, and a user of one namespace may not even read it.
	update := d.Spec.CRDs == api.CRDsUpdate
	parsed = slices.DeleteFunc(parsed, func(crd *unstructured.Unstructured) bool {
		return !update && slices.ContainsFunc(apply.DefinedKinds(crd), served.Serves)
	})
	objects, err := d.Cluster.Resolve(ctx, parsed, d.Spec.Namespace)
	if err != nil {
		return err
	}
	objects, _ = kube.Distinct(objects) // Subcharts often share a CRD.
	method, err := d.Method(ctx, history)
	if err != nil {
		return err
	}
	if err := (apply.Writer{Cluster: d.Cluster, ServerSide: method.ServerSide()}).CRDs(ctx, objects, update, save); err != nil {
		return err
	}
	return awaitKinds(ctx, d.Cluster, objects, wait)
}
