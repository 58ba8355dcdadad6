// Package values reads and merges a release's values exactly as Helm does.
// Its errors name the layer and the line, and never quote a value.
package values

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// The limits of one layer and of all the layers of one release, in bytes.
const (
	MaxLayerSize = 8 << 20
	MaxTotalSize = 32 << 20
)

// Error is a fault in one layer. Line is 0 where there is none to name.
type Error struct {
	Layer   string
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Layer + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.Layer, e.Line, e.Message)
}

// StandIn begins each text that stands for a value which cannot be had without a cluster or a key.
const StandIn = "unknown-"

func layerError(name string, err error) error {
	if textErr, ok := errors.AsType[*yamlfile.Error](err); ok {
		return &Error{name, textErr.Line, textErr.Message}
	}
	return &Error{Layer: name, Message: err.Error()}
}

// Merge merges the layers in order, as that version of Helm does; later ones win. It reads
// only Data, so the caller must have fetched what From names. The error is an *Error.
func Merge(helm api.HelmVersion, layers []api.Values) (map[string]any, error) {
	return merge(helm, layers, parseYAML)
}

func merge(helm api.HelmVersion, layers []api.Values, parse func(api.HelmVersion, []byte) (map[string]any, error)) (map[string]any, error) {
	merged := map[string]any{}
	total := 0
	for i, layer := range layers {
		var err error
		switch total += len(layer.Data); {
		case len(layer.Data) > MaxLayerSize:
			err = yamlfile.TooLarge(MaxLayerSize)
		case total > MaxTotalSize:
			err = redact.Errorf("the release's values together exceed the limit of %d MiB", MaxTotalSize>>20)
		case layer.TargetPath != "":
			err = setPath(merged, layer.TargetPath, string(layer.Data))
		case layer.Format == api.FormatYAML:
			var parsed map[string]any
			parsed, err = parse(helm, layer.Data)
			mergeInto(merged, parsed)
		case layer.Format == api.FormatSetJSON && helm == api.Helm4 && bytes.HasPrefix(bytes.TrimSpace(layer.Data), []byte("{")):
			err = setObject(merged, layer.Data)
		default:
			err = setArgument(merged, layer.Format, string(layer.Data))
		}
		if err != nil {
			return nil, layerError(cmp.Or(layer.Name, fmt.Sprintf("values layer %d", i+1)), err)
		}
	}
	return merged, nil
}

// mergeInto takes ownership of src. A null is kept: Helm later uses it to
// delete the chart's default.
func mergeInto(dst, src map[string]any) {
	for key, value := range src {
		from, fromIsMap := value.(map[string]any)
		into, intoIsMap := dst[key].(map[string]any)
		if fromIsMap && intoIsMap {
			mergeInto(into, from)
		} else {
			dst[key] = value
		}
	}
}

func clone(value any) any {
	return eachLeaf(value, nil, func(leaf, _ any) any { return leaf })
}
