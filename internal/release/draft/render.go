// Package draft gets from what a run asks for to a revision that could be
// stored: it reads the chart and the values, renders, and compares. It stores nothing.
package draft

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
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
	// lookups serves templates in the cluster's place, if it is set.
	lookups http.RoundTripper
	asHelm  bool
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
	mentioned, err := d.Renderer.Mentioned(ctx, in.Chart.Archive, served.Broken)
	for end := time.Now().Add(fault.RestartGrace); err == nil && time.Now().Before(end); served, err = d.Cluster.API(ctx, time.Now()) {
		i := slices.IndexFunc(served.Broken, func(group string) bool { return slices.Contains(mentioned, group) })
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

// Render renders a revision that follows history.
func (d *Drafter) Render(ctx context.Context, in *Input, served *kube.API, history record.History, revision int, install bool) (*record.Body, error) {
	request, err := d.request(ctx, in, history)
	if err != nil {
		return nil, err
	}
	request.Revision, request.Install = revision, install
	request.Capabilities = render.Capabilities{Version: served.Version.GitVersion, Major: served.Version.Major, Minor: served.Version.Minor, APIVersions: served.Versions}
	result, err := d.Renderer.Render(ctx, request)
	d.Secrets.AddLookedUp(result.LookedUp)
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

// Request holds all that a release, with its defaults filled in, says about its rendering.
func Request(spec api.Release, chart []byte, layers []api.Values) render.Request {
	return render.Request{
		Archive: chart, Values: layers, Name: spec.Name, Namespace: spec.Namespace, HelmVersion: spec.HelmVersion, Helm: spec.Helm,
		SkipSchemaValidation: spec.SkipSchemaValidation, NoHooks: spec.DisableHooks, Patches: spec.Patches, Images: spec.Images, PostRenderHooks: postRendersHooks(spec),
	}
}

// request holds the chart and all values of a revision that follows history.
func (d *Drafter) request(ctx context.Context, in *Input, history record.History) (render.Request, error) {
	request := Request(d.Spec, in.Chart.Archive, in.Layers)
	request.Lookup, request.AsHelm = cmp.Or[http.RoundTripper](d.lookups, d.Cluster), d.asHelm
	if d.lookups == nil && len(history) > 0 {
		request.Lookup = d.reverting(ctx, in, history)
	}
	head, ok := history.Deployed()
	if !ok {
		head = history.SinceUninstall().Newest()
	}
	if !in.Reuses || head.Revision == 0 {
		request.Helm.Reuse = api.ReuseNone
		return request, nil
	}
	base, err := d.Body(ctx, head)
	if err == nil {
		request.Base, err = base.JSON()
	}
	return request, err
}

// CRDs returns the objects in crds/ of the chart, and of the subcharts that are enabled after the revisions in history.
func (d *Drafter) CRDs(ctx context.Context, in *Input, history record.History) ([]*unstructured.Unstructured, error) {
	if !in.Chart.HasCRDs {
		return nil, nil
	}
	request, err := d.request(ctx, in, history)
	if err != nil {
		return nil, err
	}
	files, err := d.Renderer.CRDs(ctx, request)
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
