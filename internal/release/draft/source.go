package draft

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/values"
)

// sourceGrace is how long a Secret or a ConfigMap may stay missing. A
// dependency's controller often writes it a moment after it is ready.
const sourceGrace = 30 * time.Second

// slowFetch is when a download counts as a wait, which leaves its place to another release.
const slowFetch = 1500 * time.Millisecond

// ErrNoSource is wrapped by errors about a Secret, a ConfigMap or a key that does not exist.
var ErrNoSource = redact.Errorf("does not exist")

// Input is all that a revision is rendered from.
type Input struct {
	Chart *fetch.Fetched
	// Layers hold their content.
	Layers []api.Values
	Merged map[string]any
	decide.Input
	helm api.HelmVersion
	// compared remembers, by resourceVersion, which records have been found to match.
	compared map[string]bool
}

// Source is where one release's chart and values come from.
type Source struct {
	*view.View
	Repositories []api.Repository
	Charts       *fetch.Fetcher
	// RunsPrograms allows executable post-renderers.
	RunsPrograms bool
	// Slow is told of a chart that takes long to come.
	Slow func(message string)
}

// Resolved is how histories name a fetched chart.
func (s Source) Resolved(fetched *fetch.Fetched) protocol.Chart {
	resolved := protocol.Chart{Name: fetched.Name, Version: fetched.Version, HasCRDs: fetched.HasCRDs}
	if s.Spec.Chart.Ref != "" {
		resolved.Digest = fetched.Digest
	}
	return resolved
}

// Fetch returns the chart, which is the pinned one if pin has a digest.
func (s Source) Fetch(ctx context.Context, pin protocol.Chart) (*fetch.Fetched, error) {
	return s.fetch(ctx, pin, s.chartRequest())
}

// Resolve fetches the chart for a release that has no record. It also returns the tags that one with a record might keep.
func (s Source) Resolve(ctx context.Context) (fetched *fetch.Fetched, passedOver map[string]string, err error) {
	request := s.chartRequest()
	request.Deployed = func(_ context.Context, passed map[string]string) (string, error) {
		passedOver = passed
		return "", nil
	}
	fetched, err = s.fetch(ctx, protocol.Chart{}, request)
	return fetched, passedOver, err
}

func (s Source) chartRequest() fetch.Request {
	return fetch.Request{
		Chart: s.Spec.Chart, Repositories: s.Repositories, ReadSecret: s.readSecret, NotBefore: s.Run.StartedAt, Deployed: s.deployedVersion,
	}
}

// deployedVersion returns that of the newest revision's chart, if there is one.
func (s Source) deployedVersion(ctx context.Context, _ map[string]string) (string, error) {
	history, err := s.Records.History(ctx)
	head := history.SinceUninstall().Newest()
	if tag := head.MarkOrEmpty().Made.Version; err != nil || head.Revision == 0 || tag != "" {
		return tag, err
	}
	switch body, err := s.Body(ctx, head); {
	case errors.Is(err, record.ErrCorrupt):
		return "", nil
	case err != nil:
		return "", err
	default:
		return body.ChartMetadata().Version, nil
	}
}

func (s Source) fetch(ctx context.Context, pin protocol.Chart, request fetch.Request) (*fetch.Fetched, error) {
	source := &request.Chart
	if source.Path != "" || source.Ref == "" && len(source.Archive) == 0 {
		return nil, fault.Failf(api.ReasonChart, "the release has no chart that a worker can fetch: set chart.ref")
	}
	if pin.Digest != "" {
		source.Version, source.Digest = pin.Version, pin.Digest
	}
	slow := time.AfterFunc(slowFetch, func() { s.Slow("waiting for the chart " + pack.Describe(*source)) })
	defer slow.Stop()
	fetched, err := s.Charts.Fetch(ctx, request)
	return fetched, fault.Because(api.ReasonChart, err)
}

// Newest returns the newest versions that the chart's source has.
func (s Source) Newest(ctx context.Context) (fetch.Newest, error) {
	newest, err := s.Charts.Newest(ctx, s.chartRequest())
	return newest, fault.Because(api.ReasonChart, err)
}

// Reach returns the transport and the whole credentials for a check's server.
func (s Source) Reach(ctx context.Context, access api.Access, host string) (http.RoundTripper, api.Access, error) {
	return s.Charts.Reach(ctx, access, host, fetch.Request{ReadSecret: s.readSecret})
}

// Input reads all that a revision is rendered from.
func (s Source) Input(ctx context.Context, pin protocol.Chart) (*Input, error) {
	in := &Input{Input: decide.Input{Method: s.Spec.ServerSideApply}, helm: s.Spec.HelmVersion, compared: map[string]bool{}}
	var err error
	if in.Chart, err = s.Fetch(ctx, pin); err != nil {
		return nil, err
	}
	if in.Layers, err = s.Layers(ctx); err != nil {
		return nil, fault.Because(api.ReasonValues, err)
	}
	s.Secrets.SetLayers(in.helm, in.Layers)
	if in.Merged, err = values.Merge(in.helm, in.Layers); err != nil {
		return nil, fault.Failf(api.ReasonValues, "%w", err)
	}
	if missing := values.Missing(in.Merged, s.Spec.RequiredValues); len(missing) > 0 {
		return nil, fault.Failf(api.ReasonValues, "requiredValues: %s must be set", strings.Join(missing, ", "))
	}
	helm := s.Spec.Helm
	if len(helm.PostRenderer) > 0 && !s.RunsPrograms {
		return nil, fault.Permanentf("a shared worker runs no executable post-renderer: use patches and images")
	}
	if helm.Reuse == api.ReuseIfEmpty && len(in.Merged) > 0 {
		helm.Reuse = api.ReuseNone
	}
	helm.UpgradeOnly, helm.Description = false, ""
	in.Opaque, in.Reuses = len(helm.PostRenderer) > 0, helm.Reuse != api.ReuseNone
	in.Digest, err = digest(in.Chart.ContentDigest, in.Merged, s.Spec, helm)
	in.Digest = record.WithShape(in.Digest, values.Shape(in.helm, in.Layers, in.Merged))
	if s.Run.Stack != "" {
		in.StackChart = in.Chart.ContentDigest
	}
	in.HasIntegers = values.HasIntegers(in.Merged)
	return in, err
}

// Digest is that of the input which a stack's release has with that chart and those values, without its shape.
func (s Source) Digest(chartDigest string, merged map[string]any) (string, error) {
	return digest(chartDigest, merged, s.Spec, s.Spec.Helm)
}

// digest identifies an input. Records hold it, so its form is fixed: a change
// would need a new prefix, and would make every release look changed.
func digest(chartDigest string, merged map[string]any, spec api.Release, helm api.HelmOptions) (string, error) {
	hash := sha256.New()
	err := json.NewEncoder(hash).Encode(struct {
		Chart     string          `json:"chart"`
		Namespace string          `json:"namespace"`
		Values    map[string]any  `json:"values,omitempty"`
		Patches   []api.Patch     `json:"patches,omitempty"`
		Images    []api.Image     `json:"images,omitempty"`
		Helm      api.HelmOptions `json:"helm,omitzero"`
		Helm4     bool            `json:"helm4,omitempty"`
		Hooks     bool            `json:"postRenderHooks,omitempty"`
	}{chartDigest, spec.Namespace, merged, spec.Patches, spec.Images, helm, spec.HelmVersion == api.Helm4, postRendersHooks(spec)})
	if err != nil {
		return "", fault.Failf(api.ReasonValues, "the values hold something that JSON cannot, such as .nan or .inf")
	}
	return fmt.Sprintf("v1:%x", hash.Sum(nil)), nil
}

func postRendersHooks(spec api.Release) bool {
	return spec.PostRenderHooks != nil && *spec.PostRenderHooks && len(spec.Patches)+len(spec.Images)+len(spec.Helm.PostRenderer) > 0
}

// Layers returns the release's layers, and reads those that lie in the cluster.
func (s Source) Layers(ctx context.Context) ([]api.Values, error) {
	layers := make([]api.Values, 0, len(s.Spec.Values))
	for _, layer := range s.Spec.Values {
		if from := layer.From; from != nil {
			var err error
			if layer.Data, err = s.readKey(ctx, *from); from.Optional && errors.Is(err, ErrNoSource) {
				continue
			} else if err != nil {
				return nil, redact.Errorf("valuesFrom: %w", err)
			}
			layer.Name = cmp.Or(layer.Name, from.Secret, from.ConfigMap)
			layer.From, layer.Sensitive = nil, layer.Sensitive || from.Secret != ""
		}
		layers = append(layers, layer)
	}
	return layers, nil
}

func (s Source) readKey(ctx context.Context, from api.ValuesFrom) ([]byte, error) {
	kind, ref, key := kindOf(from), cmp.Or(from.Secret, from.ConfigMap), cmp.Or(from.Key, view.ValuesKey)
	data, err := s.read(ctx, from)
	if err != nil {
		return nil, err
	}
	content, ok := data[key]
	if !ok {
		return nil, fault.Doubtfulf(fault.CauseSourceMissing, sourceGrace, "the key %s of the %s %s %w", key, kind, ref, ErrNoSource)
	}
	return content, nil
}

// ReadsFrom reports whether some values come from an object of one of the releases, or from one that their hooks or
// operators may write.
func (s Source) ReadsFrom(ctx context.Context, releases []apply.Release) bool {
	return slices.ContainsFunc(s.Spec.Values, func(layer api.Values) bool {
		if layer.From == nil {
			return false
		}
		resource := corev1.SchemeGroupVersion.WithResource("configmaps")
		if layer.From.Secret != "" {
			resource.Resource = "secrets"
		}
		at := view.Locate(s.Spec.Namespace, *layer.From)
		object, err := s.Cluster.Metadata.Resource(resource).Namespace(at.Namespace).Get(ctx, at.Name, metav1.GetOptions{})
		return err != nil || slices.Contains(releases, apply.OwnerOf(object)) || apply.MadeByHook(object) ||
			len(object.OwnerReferences) > 0
	})
}

func (s Source) readSecret(ctx context.Context, ref string) (map[string][]byte, error) {
	return s.read(ctx, api.ValuesFrom{Secret: ref})
}

func (s Source) read(ctx context.Context, from api.ValuesFrom) (map[string][]byte, error) {
	data, err := view.ReadSource(ctx, s.Cluster, s.Spec.Namespace, from)
	switch at := view.Locate(s.Spec.Namespace, from); {
	case fault.Absent(err):
		return nil, fault.Doubtfulf(fault.CauseSourceMissing, sourceGrace, "the %s %s %w", kindOf(from), at, ErrNoSource)
	case err != nil:
		return nil, redact.Errorf("read the %s %s: %w", kindOf(from), at, err)
	}
	return data, nil
}

func kindOf(from api.ValuesFrom) redact.Text {
	if from.Secret != "" {
		return "Secret"
	}
	return "ConfigMap"
}
