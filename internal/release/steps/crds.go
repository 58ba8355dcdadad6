package steps

import (
	"cmp"
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/hook"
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
	var foreseen error
	foresee := func(crds []kube.Object) error {
		if step.Decision.Verb == protocol.VerbUpgrade && step.Decision.Source == 0 {
			foreseen = foreseeUpgrade(ctx, a, in, step.Decision.Revision, crds)
		}
		return foreseen
	}
	install := func() error { return installCRDs(ctx, a.drafter, in, history, a.wait, save, foresee) }
	if step.Decision.Verb != protocol.VerbUpgrade || a.drafter.Spec.CRDs == api.CRDsUpdate {
		return protocol.Remarks{}, install()
	}
	refusal, err := kube.Try(ctx, install)
	if foreseen != nil {
		return protocol.Remarks{}, foreseen
	}
	if refusal != nil {
		warn.Printf(ctx, "what is missing of the chart's crds/ could not be installed: %v", refusal)
	}
	return protocol.Remarks{}, err
}

// foreseeUpgrade returns the error at which an upgrade is sure to stop after it has written some CRDs.
func foreseeUpgrade(ctx context.Context, a *Attempt, in *draft.Input, revision int, crds []kube.Object) error {
	d := a.drafter
	ctx = warn.To(ctx, func(redact.Text) {}) // The later steps give the same warnings.
	history, err := a.Store.History(ctx)
	if err != nil {
		return err
	}
	served, err := d.Capabilities(ctx, in)
	if err != nil {
		return err
	}
	var defined []schema.GroupVersionKind
	for _, crd := range crds {
		defined = append(defined, apply.DefinedKinds(crd.Unstructured)...)
	}
	body, err := d.Render(ctx, in, served.With(defined), history, revision, false)
	if err != nil {
		mentioned, _ := d.Renderer.Mentioned(ctx, in.Chart.Archive, []string{"lookup"}) // The first error says more.
		if len(mentioned) > 0 {
			return nil // A template may have missed one of the CRDs.
		}
		return err
	}
	if err := cmp.Or(d.SetMethod(ctx, body, history), record.Fits(body)); err != nil {
		return err
	}
	change, err := d.ChangeFrom(ctx, body, history)
	if err != nil {
		return err
	}
	known, unknown, err := d.SortByServed(ctx, body)
	if err != nil {
		return err
	}
	for _, o := range unknown {
		if slices.Contains(defined, o.GroupVersionKind()) {
			continue
		}
		if _, err := d.Cluster.Resolve(ctx, []*unstructured.Unstructured{o.Unstructured}, d.Spec.Namespace); err != nil {
			return err
		}
	}
	if refusal := apply.Unserved(known, crds); refusal != nil {
		asks, err := d.Renderer.Mentioned(ctx, in.Chart.Archive, []string{"APIVersions"})
		if err != nil || len(asks) == 0 { // Else the chart may choose another version once this one is gone.
			return cmp.Or(err, refusal)
		}
	}
	change.Target, _ = kube.Distinct(known)
	if _, err := change.Check(ctx, false); err != nil {
		return err
	}
	if !d.Spec.DisableHooks && len(hook.Of(record.Head{}, body, release.HookPreUpgrade)) > 0 {
		return nil // They may clear the way, and may need the CRDs for that.
	}
	return change.ForeseeBefore(ctx, crds)
}

func installCRDs(
	ctx context.Context, d *draft.Drafter, in *draft.Input, history record.History, wait ready.Wait,
	save apply.Saver, foresee func([]kube.Object) error,
) error {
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
	if err := (apply.Writer{Cluster: d.Cluster, ServerSide: method.ServerSide()}).CRDs(ctx, objects, update, save, foresee); err != nil {
		return err
	}
	return awaitKinds(ctx, d.Cluster, objects, wait)
}
