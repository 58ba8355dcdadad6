// Package draft gets from what a run asks for to a revision that could be
// stored: it reads the chart and the values, renders, and compares. It stores nothing.
package draft

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// Drafter renders one release.
type Drafter struct {
	Source
	Renderer  *render.Pool
	Discovery *Discovery
	// Report is told what rendering waits for.
	Report func(message string)
}

// Discovery says how new the cluster's list of APIs must be for one release.
type Discovery struct{ since atomic.Pointer[time.Time] }

// NewDiscovery accepts what was asked for since then, by this machine's clock: no later than the end of the release's dependencies.
func NewDiscovery(since time.Time) *Discovery {
	d := &Discovery{}
	d.since.Store(&since)
	return d
}

// Renew accepts only what is asked for from now on.
func (d *Discovery) Renew() { d.since.Store(new(time.Now())) }

// Discover returns what the cluster serves.
func (d *Drafter) Discover(ctx context.Context) (*kube.API, error) {
	return d.Cluster.API(ctx, *d.Discovery.since.Load())
}

// Capabilities is Discover, but gives an API group that the chart mentions and
// that does not answer a moment to come back. After that it goes on as Helm
// does: the chart may be what mends that group.
func (d *Drafter) Capabilities(ctx context.Context, in *Input) (*kube.API, error) {
	served, err := d.Discover(ctx)
	if err != nil || len(served.Broken) == 0 {
		return served, err
	}
	contents, err := pack.Open(in.Chart.Archive)
	if err != nil {
		return nil, err
	}
	for end := time.Now().Add(fault.RestartGrace); err == nil && time.Now().Before(end); served, err = d.Cluster.API(ctx, time.Now()) {
		i := slices.IndexFunc(served.Broken, func(group string) bool { return mentions(contents.Chart, group) })
		if i < 0 {
			break
		}
		d.Report("waiting for the API group " + served.Broken[i] + ", which the chart mentions")
		if err := kube.Sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
	return served, err
}

func mentions(c *helmchart.Chart, text string) bool {
	return slices.ContainsFunc(c.Templates, func(f *helmchart.File) bool { return bytes.Contains(f.Data, []byte(text)) }) ||
		slices.ContainsFunc(c.Dependencies(), func(d *helmchart.Chart) bool { return mentions(d, text) })
}

// Render renders a revision that follows history.
func (d *Drafter) Render(ctx context.Context, in *Input, served *kube.API, history record.History, revision int, install bool) (*record.Body, error) {
	request := render.Request{
		Archive: in.Chart.Archive, Values: in.Layers, Name: d.Spec.Name, Namespace: d.Spec.Namespace, Revision: revision, Install: install,
		Capabilities:         render.Capabilities{Version: served.Version.GitVersion, Major: served.Version.Major, Minor: served.Version.Minor, APIVersions: served.Versions},
		SkipSchemaValidation: d.Spec.SkipSchemaValidation, NoHooks: d.Spec.DisableHooks, Patches: d.Spec.Patches, Images: d.Spec.Images, Helm: d.Spec.Helm, Lookup: d.Cluster,
	}
	switch base, err := d.reusedFrom(ctx, in, history); {
	case err != nil:
		return nil, err
	case base == nil:
		request.Helm.Reuse = api.ReuseNone
	default:
		if request.Base, err = base.JSON(); err != nil {
			return nil, err
		}
	}
	result, err := d.Renderer.Render(ctx, request)
	d.Secrets.AddTexts(result.LookedUp)
	for _, warning := range result.Warnings {
		defer warn.Printf(ctx, "%s", warning) // By then the objects' names are known, which stay readable.
	}
	if err != nil {
		return nil, fault.Because(api.ReasonRender, err)
	}
	body, err := record.ParseBody(result.Release)
	if err != nil {
		return nil, err
	}
	body.Revision = revision
	d.Secrets.AddRecord(body)
	return body, nil
}

// reusedFrom returns the revision whose values the input draws on, or nil.
func (d *Drafter) reusedFrom(ctx context.Context, in *Input, history record.History) (*record.Body, error) {
	base, ok := history.Deployed()
	if !ok {
		base = history.SinceUninstall().Newest()
	}
	if !in.Reuses || base.Revision == 0 {
		return nil, nil
	}
	return d.Body(ctx, base)
}

// CRDs returns the objects in crds/ of the chart, and of the subcharts that are enabled after the revisions in history.
func (d *Drafter) CRDs(ctx context.Context, in *Input, history record.History) ([]*unstructured.Unstructured, error) {
	base, err := d.reusedFrom(ctx, in, history)
	if err != nil {
		return nil, err
	}
	given := in.Merged
	if base != nil {
		var before map[string]any
		_ = json.Unmarshal(base.Config(), &before) // A record may have no values.
		if given = overlaid(before, given); d.Spec.Helm.Reuse == api.ReuseAll {
			given = overlaid(base.Defaults(), given)
		}
	}
	files, err := fetch.CRDs(in.Chart, given)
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
