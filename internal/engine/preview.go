package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/diff"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
)

func objectChange(o kube.Object, change string) protocol.ObjectChange {
	return protocol.ObjectChange{Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName(), Change: change}
}

// list adds an object to the plan if it changes.
func (p *planning) list(o kube.Object, before, after *unstructured.Unstructured) {
	change := objectChange(o, protocol.ChangeUpdate)
	switch {
	case before == nil:
		change.Change = protocol.ChangeCreate
	case after == nil:
		change.Change = protocol.ChangeDelete
		change.Destructive = slices.Contains([]string{"PersistentVolumeClaim", "PersistentVolume", "Namespace", apply.CRDKind.Kind}, o.GetKind())
	case diff.Same(before, after):
		return
	}
	if after != nil {
		change.Diff = diff.Text(before, after, p.secrets.sensitive())
	}
	p.Objects = append(p.Objects, change)
}

// preview lists what applying a manifest would write, by a dry run of each write.
func (p *planning) preview(ctx context.Context, body *record.Body, history record.History) error {
	change := apply.Change{Release: p.release(body), TakeOwnership: p.spec.TakeOwnership, Replace: p.spec.ForceReplace, DryRun: true}
	parsed, err := body.Objects()
	if err != nil {
		return err
	}
	if change.Earlier, err = p.earlier(ctx, history); err != nil {
		return err
	}
	var unknown []kube.Object
	for _, object := range parsed {
		bound, err := p.cluster.Resolve(ctx, []*unstructured.Unstructured{object}, change.Release.Namespace)
		if errors.Is(err, kube.ErrUnknownKind) {
			unknown = append(unknown, kube.Object{Unstructured: object})
		} else if err != nil {
			return err
		}
		change.Target = append(change.Target, bound...)
	}
	if err := p.previewTargets(ctx, change); err != nil {
		return err
	}
	if err := p.previewUnknown(unknown); err != nil {
		return err
	}
	doomed, live, err := change.Release.Removable(ctx, p.cluster, change.Dropped(), apply.Keeps)
	for i, o := range doomed {
		p.list(o, live[i], nil)
	}
	return err
}

func (p *planning) previewTargets(ctx context.Context, change apply.Change) error {
	n := len(change.Target)
	before, after, refusals := make([]*unstructured.Unstructured, n), make([]*unstructured.Unstructured, n), make([]error, n)
	if err := kube.Each(n, func(i int) (err error) {
		o := change.Target[i]
		if before[i], err = p.cluster.Get(ctx, o); err != nil {
			return err
		}
		after[i], err = change.Converge(ctx, p.cluster, o, before[i])
		if err != nil {
			verdict := fault.Classify(err)
			if verdict.Class == fault.ClassTransient && verdict.Cause != "webhook" && verdict.Cause != "terminating" {
				return err
			}
			// A new namespace or service account does not exist yet, as a dry run creates neither.
			if !fault.Absent(err) && verdict.Cause != "service-account" {
				refusals[i] = err
			}
		}
		// A new object reads better as the chart wrote it, without the server's defaults.
		if err != nil || before[i] == nil {
			after[i], err = change.Guess(o, before[i])
		}
		return err
	}); err != nil {
		return err
	}
	for i, o := range change.Target {
		if p.list(o, before[i], after[i]); refusals[i] != nil {
			p.warn("this will fail: %v", refusals[i])
		}
	}
	return nil
}

// previewUnknown lists objects whose kinds are not served yet, which is no
// error where the chart or a dependency may bring them.
func (p *planning) previewUnknown(objects []kube.Object) error {
	crds, err := p.ownCRDs()
	if err != nil {
		return err
	}
	var foreign []string
	for _, o := range objects {
		p.list(o, nil, o.Unstructured)
		if !slices.ContainsFunc(crds, func(crd *unstructured.Unstructured) bool {
			return slices.Contains(apply.DefinedKinds(crd), o.GroupVersionKind())
		}) {
			foreign = append(foreign, o.GetKind())
		}
	}
	slices.Sort(foreign)
	switch kinds := strings.Join(slices.Compact(foreign), ", "); {
	case kinds == "":
	case len(p.spec.Needs) > 0:
		p.Action, p.Reason = protocol.VerdictUnverified, "the cluster does not serve "+kinds+" yet"
	default:
		p.warn("this will fail: the cluster does not serve %s, and the release needs no other that could bring it", kinds)
	}
	return nil
}

func (p *planning) ownCRDs() ([]*unstructured.Unstructured, error) {
	if !p.wanted.chart.HasCRDs || p.spec.CRDs == api.CRDsSkip {
		return nil, nil
	}
	return crdsOf(p.wanted)
}

// previewCRDs lists what happens to crds/, and returns discovery as it will be afterwards.
func (p *planning) previewCRDs(ctx context.Context) (*kube.API, error) {
	served, err := p.capabilities(ctx, p.wanted)
	if err != nil {
		return nil, err
	}
	crds, err := p.ownCRDs()
	if err != nil {
		return nil, err
	}
	for _, crd := range crds {
		served = served.With(apply.DefinedKinds(crd))
		o, err := served.Bind(crd, p.spec.Namespace)
		if err != nil {
			return nil, err
		}
		live, err := p.cluster.Get(ctx, o)
		after := o.Unstructured
		if err == nil && live != nil {
			after, err = apply.Patch(ctx, p.cluster, o, live, nil, true)
		}
		switch {
		case err != nil && fault.Classify(err).Class == fault.ClassTransient:
			return nil, err
		case err != nil:
			p.warn("%s could not be compared with crds/: %v", o, err)
		case live == nil || p.spec.CRDs == api.CRDsUpdate:
			p.list(o, live, after)
		case !diff.Same(live, after):
			p.warn("%s differs from the chart's crds/, and stays as it is; set crds: update to change it", o)
		}
	}
	return served, nil
}

func (p *planning) previewUninstall(ctx context.Context, stored *record.Body) error {
	objects, err := p.uninstalls(ctx, p.history)
	if err != nil {
		return err
	}
	doomed, live, err := p.release(stored).Removable(ctx, p.cluster, objects, nil)
	for i, o := range doomed {
		p.list(o, live[i], nil)
	}
	return err
}
