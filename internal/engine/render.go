package engine

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	helmchart "helm.sh/helm/v3/pkg/chart"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/chartpack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/render"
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
		SkipSchemaValidation: s.spec.SkipSchemaValidation, Patches: s.spec.Patches, Images: s.spec.Images, Helm: s.spec.Helm, Lookup: s.cluster,
	}
	base, ok := history.Deployed()
	if !ok {
		base = history.SinceUninstall().Newest()
	}
	if !in.Reuses || base.Revision == 0 {
		request.Helm.Reuse = api.ReuseNone
	} else {
		body, err := s.body(ctx, base)
		if err != nil {
			return nil, err
		}
		if request.Base, err = body.JSON(); err != nil {
			return nil, err
		}
	}
	result, err := s.engine.Renderer.Render(ctx, request)
	s.secrets.addTexts(result.LookedUp)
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

// change returns the move from the revisions in history to a manifest.
func (s *Step) change(ctx context.Context, body *record.Body, history record.History) (apply.Change, error) {
	change := apply.Change{Release: s.release(body), TakeOwnership: s.spec.TakeOwnership, Replace: s.spec.ForceReplace}
	var err error
	if change.Earlier, err = s.earlier(ctx, history); err != nil {
		return change, err
	}
	change.Target, err = s.targets(ctx, body)
	return change, err
}

// release is the owner of a record's objects. The record knows their namespace
// even where a command was only told where the record lies.
func (s *Step) release(body *record.Body) apply.Release {
	if namespace := body.Namespace(); namespace != "" {
		return apply.Release{Name: s.spec.Name, Namespace: namespace}
	}
	return apply.Release{Name: s.spec.Name, Namespace: s.spec.Namespace}
}

func (s *Step) targets(ctx context.Context, body *record.Body) ([]kube.Object, error) {
	parsed, err := body.Objects()
	if err != nil {
		return nil, err
	}
	return s.cluster.Resolve(ctx, parsed, s.release(body).Namespace)
}

// earlier returns the objects that the revisions in history may have left in the cluster.
func (s *Step) earlier(ctx context.Context, history record.History) ([]kube.Object, error) {
	var all []kube.Object
	for _, head := range history.Live() {
		if head.MarkOrEmpty().Reach == record.ReachNothing {
			continue
		}
		body, err := s.body(ctx, head)
		if errors.Is(err, record.ErrCorrupt) {
			continue
		} else if err != nil {
			return nil, err
		}
		parsed, _ := body.Objects() // A manifest that does not parse was never applied.
		objects, err := s.cluster.ResolveEarlier(ctx, parsed, s.release(body).Namespace)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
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
