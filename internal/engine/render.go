package engine

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/chartpack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/render"
	"github.com/helmflow/helmflow/internal/warn"
)

// discover returns discovery from after the release's dependencies were done.
func (s *Step) discover(ctx context.Context) (*kube.API, error) {
	s.mu.Lock()
	since := s.since
	s.mu.Unlock()
	return s.cluster.API(ctx, since)
}

// capabilities is discover, but gives an API group that the chart mentions and
// that does not answer a moment to come back. After that it goes on as Helm
// does: the chart may be what mends that group.
func (s *Step) capabilities(ctx context.Context, in *input) (*kube.API, error) {
	served, err := s.discover(ctx)
	if err != nil || len(served.Broken) == 0 {
		return served, err
	}
	contents, err := chartpack.Open(in.chart.Archive)
	if err != nil {
		return nil, err
	}
	for end := time.Now().Add(fault.RestartGrace); err == nil && time.Now().Before(end); served, err = s.cluster.API(ctx, time.Now()) {
		i := slices.IndexFunc(served.Broken, func(group string) bool { return mentions(contents.Chart, group) })
		if i < 0 {
			break
		}
		s.patience.Report("waiting for the API group " + served.Broken[i] + ", which the chart mentions")
		if err := sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
	return served, err
}

func mentions(c *helmchart.Chart, text string) bool {
	return slices.ContainsFunc(c.Templates, func(f *helmchart.File) bool { return bytes.Contains(f.Data, []byte(text)) }) ||
		slices.ContainsFunc(c.Dependencies(), func(d *helmchart.Chart) bool { return mentions(d, text) })
}

// render renders a revision that follows history.
func (s *Step) render(ctx context.Context, in *input, served *kube.API, history record.History, revision int, install bool) (*record.Body, error) {
	request := render.Request{
		Archive: in.chart.Archive, Values: in.layers, Name: s.spec.Name, Namespace: s.spec.Namespace, Revision: revision, Install: install,
		Capabilities:         render.Capabilities{Version: served.Version.GitVersion, Major: served.Version.Major, Minor: served.Version.Minor, APIVersions: served.Versions},
		SkipSchemaValidation: s.spec.SkipSchemaValidation, NoHooks: s.spec.DisableHooks, Patches: s.spec.Patches, Images: s.spec.Images, Helm: s.spec.Helm, Lookup: s.cluster,
	}
	switch base, err := s.reusedFrom(ctx, in, history); {
	case err != nil:
		return nil, err
	case base == nil:
		request.Helm.Reuse = api.ReuseNone
	default:
		if request.Base, err = base.JSON(); err != nil {
			return nil, err
		}
	}
	result, err := s.engine.Renderer.Render(ctx, request)
	s.secrets.addTexts(result.LookedUp)
	for _, warning := range result.Warnings {
		defer warn.Printf(ctx, "%s", warning) // By then the objects' names are known, which stay readable.
	}
	if err != nil {
		return nil, err
	}
	body, err := record.ParseBody(result.Release)
	if err != nil {
		return nil, err
	}
	body.Revision = revision
	s.secrets.addRecord(body)
	return body, nil
}

// reusedFrom returns the revision whose values the input draws on, or nil.
func (s *Step) reusedFrom(ctx context.Context, in *input, history record.History) (*record.Body, error) {
	base, ok := history.Deployed()
	if !ok {
		base = history.SinceUninstall().Newest()
	}
	if !in.Reuses || base.Revision == 0 {
		return nil, nil
	}
	return s.body(ctx, base)
}

// change returns the move from the revisions in history to a manifest.
func (s *Step) change(ctx context.Context, body *record.Body, history record.History) (*apply.Change, error) {
	change, err := s.changeFrom(ctx, body, history)
	if err == nil {
		change.Target, err = s.targets(ctx, body)
	}
	return change, err
}

// changeFrom is change without the target.
func (s *Step) changeFrom(ctx context.Context, body *record.Body, history record.History) (*apply.Change, error) {
	earlier, err := s.earlier(ctx, history)
	return &apply.Change{
		Cluster: s.cluster, Release: s.release(body), Earlier: earlier, Hooks: s.formerHooks(ctx, body, history),
		TakeOwnership: s.spec.TakeOwnership, CreatesNamespace: s.spec.CreateNamespace, Replace: s.spec.ForceReplace,
	}, err
}

// release is the owner of a record's objects. The record knows their namespace
// even where a command was only told where the record lies.
func (s *Step) release(body *record.Body) apply.Release {
	if namespace := body.Namespace(); namespace != "" {
		return apply.Release{Name: s.spec.Name, Namespace: namespace}
	}
	return apply.Release{Name: s.spec.Name, Namespace: s.spec.Namespace}
}

// manifest returns all the objects of a revision that is about to be applied, in the positions that its mark refers to.
func (s *Step) manifest(ctx context.Context, body *record.Body) ([]kube.Object, error) {
	parsed, err := body.Objects()
	if err != nil {
		return nil, err
	}
	return s.cluster.Resolve(ctx, parsed, s.release(body).Namespace)
}

// targets is manifest with each object once.
func (s *Step) targets(ctx context.Context, body *record.Body) ([]kube.Object, error) {
	objects, err := s.manifest(ctx, body)
	objects, _ = kube.Distinct(objects)
	return objects, err
}

// stored returns those objects of any revision whose kinds the cluster has.
func (s *Step) stored(ctx context.Context, body *record.Body) ([]kube.Object, error) {
	parsed, _ := body.Objects() // A manifest that does not parse was never applied.
	return s.cluster.ResolveEarlier(ctx, parsed, s.release(body).Namespace)
}

// earlier returns the objects that the revisions in history may have left in the cluster.
func (s *Step) earlier(ctx context.Context, history record.History) ([]apply.Earlier, error) {
	var all []apply.Earlier
	for _, head := range history.Live() {
		mark := head.MarkOrEmpty()
		if mark.Reach == record.ReachNothing {
			continue
		}
		body, err := s.body(ctx, head)
		if errors.Is(err, record.ErrCorrupt) {
			continue
		} else if err != nil {
			return nil, err
		}
		objects, err := s.stored(ctx, body)
		if err != nil {
			return nil, err
		}
		worked := isDeployed(head) || head.Status == release.StatusSuperseded || mark.Was == release.StatusDeployed
		for _, o := range objects {
			all = append(all, apply.Earlier{
				Object: o, Applied: worked || mark.Reach == record.ReachAll, Adopted: !worked && slices.Contains(mark.Adopted, o.Key().String()),
			})
		}
	}
	return all, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
