package inspect

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/diff"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// previewUnknown lists objects whose kinds are not served yet, which is no
// error where the chart or a dependency may bring them.
func (p *planning) previewUnknown(ctx context.Context, objects []kube.Object) error {
	crds, err := p.ownCRDs(ctx)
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
	case len(p.Spec.Needs) > 0:
		p.found.Answer, p.found.Reason = protocol.AnswerUnverified, "the cluster does not serve "+kinds+" yet"
	default:
		p.fail("the cluster does not serve %s, and the release needs no other that could bring it", kinds)
	}
	return nil
}

// foretellUnserved covers the objects in a version that the chart's own crds/ take away.
func (p *planning) foretellUnserved(ctx context.Context, objects []kube.Object) {
	refusal := apply.Unserved(objects, p.updatedCRDs)
	if refusal == nil {
		return
	}
	if asks, err := p.Renderer.Mentioned(ctx, p.wanted.Chart.Archive, []string{"APIVersions"}); err != nil || len(asks) > 0 {
		p.mayFail("unless the chart then chooses another version: %v", refusal)
	} else {
		p.fail("%v", refusal)
	}
}

func (p *planning) ownCRDs(ctx context.Context) ([]*unstructured.Unstructured, error) {
	if p.wanted == nil || !p.wanted.Chart.HasCRDs || p.Spec.CRDs == api.CRDsSkip {
		return nil, nil
	}
	return p.CRDs(ctx, p.wanted, p.history)
}

// previewCRDs lists what happens to crds/, and returns discovery as it will be afterwards.
// Only a new revision applies them.
func (p *planning) previewCRDs(ctx context.Context, newRevision bool) (*kube.API, error) {
	served, err := p.Capabilities(ctx, p.wanted)
	if err != nil {
		return nil, err
	}
	crds, err := p.ownCRDs(ctx)
	if err != nil {
		return nil, err
	}
	targets := make([]kube.Object, len(crds))
	for i, crd := range crds {
		served = served.With(apply.DefinedKinds(crd))
		if targets[i], err = served.Bind(crd, p.Spec.Namespace); err != nil {
			return nil, err
		}
	}
	compared, err := p.compareCRDs(ctx, targets)
	if err != nil {
		return nil, err
	}
	for i, o := range targets {
		switch live, after := compared[i].live, compared[i].after; {
		case newRevision && p.Spec.CRDs == api.CRDsUpdate && apply.Refused(compared[i].refusal),
			newRevision && p.history.NextVerb() == protocol.VerbInstall && live == nil && apierrors.IsInvalid(compared[i].refusal):
			p.fail("%v", compared[i].refusal)
		case compared[i].refusal != nil:
			p.warn("%s could not be compared with crds/: %v", o, compared[i].refusal)
		case newRevision && (live == nil || p.Spec.CRDs == api.CRDsUpdate):
			p.list(o, live, after)
			for j := range p.found.Objects {
				p.found.Objects[j].Unowned = true // Only namespaces and these are listed so far.
			}
			p.noteSchema(live, after)
			p.updatedCRDs = append(p.updatedCRDs, o)
		case diff.Same(live, after):
		case newRevision:
			p.warn("%s differs from the chart's crds/, and stays as it is; set crds: update to change it", o)
		default:
			p.warn("%s differs from the chart's crds/, and stays as it is; crds: update and deploy --redeploy change it", o)
		}
	}
	return served, nil
}

// previewCRDsBack covers those that were updated for a revision which was never made.
func (p *planning) previewCRDsBack(ctx context.Context) error {
	change, err := p.WayBack(ctx, p.history, p.found.Revision)
	if err != nil || len(change.Displaced) == 0 {
		return err
	}
	change.DryRun, p.found.Answer, p.found.Reason = true, protocol.AnswerRepair, "put back what an unfinished run has changed in its CRDs"
	return change.PutBack(ctx, p.list)
}

// comparedCRD is a CRD as it is and as an update would leave it, or why the cluster would not say.
type comparedCRD struct {
	live, after *unstructured.Unstructured
	refusal     error
}

func (p *planning) compareCRDs(ctx context.Context, targets []kube.Object) ([]comparedCRD, error) {
	compared := make([]comparedCRD, len(targets))
	return compared, kube.Each(len(targets), func(i int) error {
		o := targets[i]
		live, err := p.Cluster.Get(ctx, o)
		after := o.Unstructured
		var way apply.Way
		if err == nil && p.Spec.CRDs == api.CRDsUpdate {
			way, err = apply.Writer{Cluster: p.Cluster, DryRun: true}.MigrateStored(ctx, o, live)
		}
		if way.Note != "" {
			p.noteWay(o, way)
			after = apply.GuessUnrecorded(o, live)
		} else if err == nil && live != nil {
			after, err = apply.PatchUnrecorded(ctx, p.Cluster, o, live, true)
		} else if err == nil {
			invalid, failure := apply.Invalid(ctx, p.Cluster, o)
			err = cmp.Or(failure, invalid)
		}
		if err != nil && fault.Classify(err).OfTheRoad() {
			return err
		}
		compared[i] = comparedCRD{live, after, err}
		return nil
	})
}
