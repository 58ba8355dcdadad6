package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart"
	"github.com/helmflow/helmflow/internal/decide"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/values"
)

// sourceGrace is how long a Secret or a ConfigMap may stay missing. A
// dependency's controller often writes it a moment after it is ready.
const sourceGrace = 30 * time.Second

// errNoSource is wrapped by errors about a Secret, a ConfigMap or a key that does not exist.
var errNoSource = errors.New("does not exist")

// input is all that a revision is rendered from.
type input struct {
	chart *chart.Fetched
	// layers hold their content.
	layers []api.Values
	merged map[string]any
	decide.Input
}

// FetchChart resolves the chart's version, once for the whole workflow.
func (s *Step) FetchChart(ctx context.Context, _ protocol.Job) (protocol.Chart, error) {
	fetched, err := s.fetch(ctx, protocol.Chart{})
	if err != nil {
		return protocol.Chart{}, err
	}
	return s.resolved(fetched), nil
}

func (s *Step) resolved(fetched *chart.Fetched) protocol.Chart {
	resolved := protocol.Chart{Name: fetched.Name, Version: fetched.Version, HasCRDs: fetched.HasCRDs}
	if s.spec.Chart.Ref != "" {
		resolved.Digest = fetched.Digest
	}
	return resolved
}

func (s *Step) fetch(ctx context.Context, pin protocol.Chart) (*chart.Fetched, error) {
	source := s.spec.Chart
	if source.Path != "" || source.Ref == "" && len(source.Archive) == 0 {
		return nil, fault.Permanentf("the release has no chart that a worker can fetch: set chart.ref")
	}
	if pin.Digest != "" {
		source.Version, source.Digest = pin.Version, pin.Digest
	}
	return s.engine.Charts.Fetch(ctx, chart.Request{Chart: source, Repositories: s.repositories, ReadSecret: s.readSecret, NotBefore: s.job.Run.StartedAt})
}

func (s *Step) input(ctx context.Context, pin protocol.Chart) (*input, error) {
	in := &input{}
	var err error
	if in.chart, err = s.fetch(ctx, pin); err != nil {
		return nil, err
	}
	if in.layers, err = s.layers(ctx); err != nil {
		return nil, err
	}
	s.secrets.setLayers(in.layers)
	if in.merged, err = values.Merge(in.layers); err != nil {
		return nil, fault.Permanentf("%w", err)
	}
	if missing := values.Missing(in.merged, s.spec.RequiredValues); len(missing) > 0 {
		return nil, fault.Permanentf("requiredValues: %s must be set", strings.Join(missing, ", "))
	}
	helm := s.spec.Helm
	if len(helm.PostRenderer) > 0 && !s.engine.RunsPrograms {
		return nil, fault.Permanentf("a shared worker runs no executable post-renderer: use patches and images")
	}
	if helm.Reuse == api.ReuseIfEmpty && len(in.merged) > 0 {
		helm.Reuse = api.ReuseNone
	}
	helm.UpgradeOnly, helm.Description = false, ""
	in.Opaque, in.Reuses = len(helm.PostRenderer) > 0, helm.Reuse != api.ReuseNone
	in.Digest, err = digest(in.chart.ContentDigest, in.merged, s.spec, helm)
	return in, err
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
	}{chartDigest, spec.Namespace, merged, spec.Patches, spec.Images, helm})
	if err != nil {
		return "", fault.Permanentf("the values hold something that JSON cannot, such as .nan or .inf")
	}
	return fmt.Sprintf("v1:%x", hash.Sum(nil)), nil
}

// layers reads the layers that lie in the cluster.
func (s *Step) layers(ctx context.Context) ([]api.Values, error) {
	layers := make([]api.Values, 0, len(s.spec.Values))
	for _, layer := range s.spec.Values {
		if from := layer.From; from != nil {
			var err error
			if layer.Data, err = s.readKey(ctx, *from); from.Optional && errors.Is(err, errNoSource) {
				continue
			} else if err != nil {
				return nil, fmt.Errorf("valuesFrom: %w", err)
			}
			layer.Name = cmp.Or(layer.Name, from.Secret, from.ConfigMap)
			layer.From, layer.Sensitive = nil, layer.Sensitive || from.Secret != ""
		}
		layers = append(layers, layer)
	}
	return layers, nil
}

func (s *Step) readKey(ctx context.Context, from api.ValuesFrom) ([]byte, error) {
	read, kind := s.readConfigMap, "ConfigMap"
	if from.Secret != "" {
		read, kind = s.readSecret, "Secret"
	}
	ref, key := cmp.Or(from.Secret, from.ConfigMap), cmp.Or(from.Key, "values.yaml")
	data, err := read(ctx, ref)
	if err != nil {
		return nil, err
	}
	content, ok := data[key]
	if !ok {
		return nil, fault.Doubtfulf("source-missing", sourceGrace, "the key %s of the %s %s %w", key, kind, ref, errNoSource)
	}
	return content, nil
}

func (s *Step) readSecret(ctx context.Context, ref string) (map[string][]byte, error) {
	namespace, name := s.locate(ref)
	secret, err := s.cluster.Typed.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, sourceError(err, "Secret", namespace, name)
	}
	return secret.Data, nil
}

func (s *Step) readConfigMap(ctx context.Context, ref string) (map[string][]byte, error) {
	namespace, name := s.locate(ref)
	configMap, err := s.cluster.Typed.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, sourceError(err, "ConfigMap", namespace, name)
	}
	data := map[string][]byte{}
	for key, value := range configMap.BinaryData {
		data[key] = value
	}
	for key, value := range configMap.Data {
		data[key] = []byte(value)
	}
	return data, nil
}

func (s *Step) locate(ref string) (namespace, name string) {
	if namespace, name, ok := strings.Cut(ref, "/"); ok {
		return namespace, name
	}
	return s.spec.Namespace, ref
}

func sourceError(err error, kind, namespace, name string) error {
	if fault.Absent(err) {
		return fault.Doubtfulf("source-missing", sourceGrace, "the %s %s/%s %w", kind, namespace, name, errNoSource)
	}
	return fmt.Errorf("read the %s %s/%s: %w", kind, namespace, name, err)
}
