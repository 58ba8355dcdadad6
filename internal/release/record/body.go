package record

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

const (
	// maxEncoded is the apiserver's limit for a Secret or a ConfigMap.
	maxEncoded = 1 << 20
	// headroom is kept free in a new record, for the outcome that is written later.
	headroom   = 8 << 10
	maxDecoded = 256 << 20
)

// ErrCorrupt is wrapped by errors about a record whose payload cannot be read.
var ErrCorrupt = redact.Errorf("the record is corrupt")

// Body is a record's payload. Info, Hooks and Revision may be changed on a
// Clone; everything else is written back as it was read.
type Body struct {
	Revision int
	Info     release.Info
	Hooks    []release.Hook
	Manifest string

	fields  map[string]json.RawMessage
	objects func() ([]*unstructured.Unstructured, error)
}

// ParseBody reads the JSON of a Helm release.
func ParseBody(data []byte) (*Body, error) {
	b := &Body{}
	err := json.Unmarshal(data, &b.fields)
	if err := errors.Join(err, field(b, "version", &b.Revision), field(b, "info", &b.Info),
		field(b, "hooks", &b.Hooks), field(b, "manifest", &b.Manifest)); err != nil || b.fields["info"] == nil {
		return nil, fault.Permanentf("%w: it does not hold a Helm release", ErrCorrupt)
	}
	b.objects = sync.OnceValues(func() ([]*unstructured.Unstructured, error) { return kube.Parse(b.Manifest) })
	return b, nil
}

func field[T any](b *Body, name string, into *T) error {
	if raw, ok := b.fields[name]; ok {
		return json.Unmarshal(raw, into)
	}
	return nil
}

// Objects returns the parsed manifest. The objects are shared: do not change them.
func (b *Body) Objects() ([]*unstructured.Unstructured, error) { return b.objects() }

// Config returns the JSON of the values that the user supplied.
func (b *Body) Config() json.RawMessage { return b.fields["config"] }

// Defaults returns the chart's own values.
func (b *Body) Defaults() map[string]any {
	var chart struct{ Values map[string]any }
	_ = field(b, "chart", &chart) // A record may have no chart.
	return chart.Values
}

// Namespace returns the namespace that the release's objects default to.
func (b *Body) Namespace() (namespace string) {
	_ = field(b, "namespace", &namespace) // A record without one has the empty namespace.
	return namespace
}

// Chart returns the chart's NAME-VERSION.
func (b *Body) Chart() string {
	if metadata := b.ChartMetadata(); metadata != (ChartMetadata{}) {
		return metadata.Name + "-" + metadata.Version
	}
	return ""
}

// ByHelm4 reports whether the record says how it was applied, as only Helm 4's do.
func (b *Body) ByHelm4() bool { return b.fields["apply_method"] != nil }

// ChartMetadata is a part of Chart.yaml.
type ChartMetadata struct{ Name, Version, AppVersion string }

// ChartMetadata is empty for a record without a chart.
func (b *Body) ChartMetadata() ChartMetadata {
	var chart struct{ Metadata ChartMetadata }
	_ = field(b, "chart", &chart)
	return chart.Metadata
}

// CRDs returns the content of the chart's own crds/. A record does not hold the files of subcharts.
func (b *Body) CRDs() (manifest string, hasSubcharts bool) {
	var stored chart.Chart
	if field(b, "chart", &stored) != nil || stored.Metadata == nil {
		return "", false
	}
	for _, crd := range stored.CRDObjects() {
		manifest += "\n---\n" + string(crd.File.Data)
	}
	return manifest, len(stored.Metadata.Dependencies) > 0
}

// MayLookUp reports whether the chart's templates may read from the cluster. Those of subcharts are not on record.
func (b *Body) MayLookUp() bool {
	var stored chart.Chart
	if field(b, "chart", &stored) != nil || stored.Metadata == nil {
		return true
	}
	looksUp := func(template *chart.File) bool { return bytes.Contains(template.Data, []byte("lookup")) }
	return len(stored.Metadata.Dependencies) > 0 || slices.ContainsFunc(stored.Templates, looksUp)
}

// Clone returns a copy that may be changed.
func (b *Body) Clone() *Body {
	clone := *b
	clone.Hooks = slices.Clone(b.Hooks)
	clone.fields = maps.Clone(b.fields)
	return &clone
}

// applyMethod is Helm 4's field. A record without it is client-side.
const applyMethod = "apply_method"

// ServerSide reports whether the revision is applied server-side.
func (b *Body) ServerSide() bool {
	var method string
	return field(b, applyMethod, &method) == nil && method == "ssa"
}

// SetMethod says how a revision that has not been stored is applied.
func (b *Body) SetMethod(serverSide bool) {
	if b.fields[applyMethod] = json.RawMessage(`"csa"`); serverSide {
		b.fields[applyMethod] = json.RawMessage(`"ssa"`)
	}
}

// Reissue returns a copy to be stored as a new revision, in which no hook has run.
func (b *Body) Reissue() *Body {
	clone := b.Clone()
	for i := range clone.Hooks {
		clone.Hooks[i].LastRun = release.HookExecution{}
	}
	return clone
}

// Good reports whether the payload tells of a revision that worked. The status
// alone does not: a Helm rollback that fails marks a failed revision superseded.
func (b *Body) Good() bool {
	description := b.Info.Description
	for _, prefix := range []string{`Upgrade "`, `Release "`, `Rollback "`} {
		if strings.HasPrefix(description, prefix) && strings.Contains(description, `" failed: `) {
			return false
		}
	}
	unfinished := []string{"Preparing upgrade", "Initial install underway", "superseded by new release", "Deletion in progress (or silently failed)"}
	return !slices.Contains(unfinished, description) &&
		!slices.ContainsFunc(b.Hooks, func(h release.Hook) bool { return h.LastRun.Phase == release.HookPhaseFailed })
}

// JSON returns the Helm release.
func (b *Body) JSON() ([]byte, error) {
	info, err := overlay(b.fields["info"], b.Info)
	if err != nil {
		return nil, err
	}
	fields := maps.Clone(b.fields)
	fields["info"], fields["version"] = info, fmt.Append(nil, b.Revision)
	if len(b.Hooks) > 0 {
		var hooks []json.RawMessage
		if err := field(b, "hooks", &hooks); err != nil {
			return nil, err
		}
		for i := range hooks {
			if hooks[i], err = overlay(hooks[i], b.Hooks[i]); err != nil {
				return nil, err
			}
		}
		if fields["hooks"], err = json.Marshal(hooks); err != nil {
			return nil, err
		}
	}
	return json.Marshal(fields)
}

// overlay writes value's fields over those of raw, and keeps the others.
func overlay[T any](raw json.RawMessage, value T) (json.RawMessage, error) {
	known, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	fields := map[string]json.RawMessage{}
	if err := errors.Join(json.Unmarshal(raw, &fields), json.Unmarshal(known, &fields)); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// encode packs the body as Helm does, into at most limit bytes.
func (b *Body) encode(limit int) ([]byte, error) {
	data, err := b.JSON()
	if err != nil {
		return nil, err
	}
	quick := compressors.Get().(*gzip.Writer)
	defer compressors.Put(quick)
	encoded, err := pack(quick, data)
	if err == nil && len(encoded) > limit {
		best, _ := gzip.NewWriterLevel(nil, gzip.BestCompression) // The level is valid.
		encoded, err = pack(best, data)
	}
	if err == nil && len(encoded) > limit {
		const tooLarge = "the release is too large for its record: %d KiB compressed, and Kubernetes stores %d KiB; the largest parts are %s; " +
			"leave files out with .helmignore, or split the chart"
		return nil, fault.Permanentf(tooLarge, len(encoded)>>10, limit>>10, b.largest())
	}
	return encoded, err
}

// largest names what takes the most room in the record.
func (b *Body) largest() string {
	type part struct {
		Name string
		Data []byte
		size int
	}
	var chart struct{ Templates, Files []part }
	_ = field(b, "chart", &chart) // Then no file is named.
	parts := slices.Concat(chart.Templates, chart.Files)
	for i, file := range parts {
		parts[i].Data = base64.StdEncoding.AppendEncode(nil, file.Data) // As the record has it.
	}
	parts = append(parts, part{Name: "the rendered manifest", Data: []byte(b.Manifest)}, part{Name: "the values", Data: b.Config()})
	compressor := gzip.NewWriter(nil)
	for i := range parts {
		packed, _ := pack(compressor, parts[i].Data) // It goes to memory.
		parts[i].size = len(packed)
	}
	slices.SortStableFunc(parts, func(a, b part) int { return b.size - a.size })
	var named []string
	for i, one := range parts[:min(len(parts), 5)] {
		if i == 0 || one.size >= 10<<10 {
			named = append(named, fmt.Sprintf("%s (%d KiB)", one.Name, one.size>>10))
		}
	}
	return strings.Join(named, ", ")
}

func pack(compressor *gzip.Writer, data []byte) ([]byte, error) {
	var packed bytes.Buffer
	compressor.Reset(&packed)
	_, err := compressor.Write(data)
	err = errors.Join(err, compressor.Close())
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), err
}

func decodeBody(encoded []byte) (*Body, error) {
	data, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err == nil && bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
		var reader *gzip.Reader
		if reader, err = gzip.NewReader(bytes.NewReader(data)); err == nil {
			data, err = io.ReadAll(io.LimitReader(reader, maxDecoded))
		}
	}
	if err != nil {
		return nil, fault.Permanentf("%w: %w", ErrCorrupt, err)
	}
	return ParseBody(data)
}

// Images returns those of the manifest's containers, sorted.
func (b *Body) Images() []string { return slices.Compact(slices.Sorted(maps.Values(b.Containers()))) }

// Containers returns the image of each of the manifest's containers, by its object and its name.
func (b *Body) Containers() map[string]string {
	images := map[string]string{}
	objects, _ := b.Objects() // A manifest that does not parse was never applied.
	for _, object := range objects {
		findImages(images, object.GetKind()+"/"+object.GetNamespace()+"/"+object.GetName(), object.Object)
	}
	return images
}

// findImages finds the containers of a pod's spec wherever an object has one.
func findImages(images map[string]string, path string, node any) {
	fields, _ := node.(map[string]any)
	for key, value := range fields {
		items, _ := value.([]any)
		for i, item := range items {
			container, _ := item.(map[string]any)
			name, _ := container["name"].(string)
			at := path + "/" + key + "/" + cmp.Or(name, strconv.Itoa(i))
			if image, _ := container["image"].(string); image != "" && (key == "containers" || key == "initContainers") {
				images[at] = image
			}
			findImages(images, at, item)
		}
		if _, isMap := value.(map[string]any); isMap {
			findImages(images, path+"/"+key, value)
		}
	}
}

// RollbackTo is Helm's description of a rollback.
const RollbackTo = "Rollback to %d"

// RolledBackTo returns the revision that it is the copy of, by its description, or 0.
func (b *Body) RolledBackTo() (source int) {
	_, _ = fmt.Sscanf(b.Info.Description, RollbackTo, &source) // Any other description leaves it 0.
	return source
}
