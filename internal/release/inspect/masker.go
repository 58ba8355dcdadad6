package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/values"
)

// diffMasker knows the secrets of the input, which may be nil, and those of the
// revisions whose objects may be live: their secret values, their Secrets, and the live ones that they have looked up.
// Another tool's record does not say which of its values were secret, so all count but those that the input sets openly.
func (s *Inspection) diffMasker(ctx context.Context, in *draft.Input, history record.History, more ...record.Head) (*redact.Masker, error) {
	var secretValues []any
	var lookedUp []string
	for _, head := range slices.Concat(history.Live(), more) {
		body, err := s.Body(ctx, head)
		if errors.Is(err, record.ErrCorrupt) {
			continue
		} else if err != nil {
			return nil, err
		}
		lookedUp = append(lookedUp, view.LookedUp(head, body)...)
		mark := head.MarkOrEmpty()
		if mark.Digest != "" && len(mark.SecretPaths) == 0 {
			continue
		}
		var config, open map[string]any
		_ = json.Unmarshal(body.Config(), &config) // A record may have no values.
		paths := mark.SecretPaths
		if mark.Digest == "" {
			if in != nil {
				open = in.MergeSome(false)
			}
			paths = slices.DeleteFunc(values.LeafPaths(config, 8), func(path []string) bool { return kube.Child(open, path...) != nil })
		}
		for _, path := range paths {
			secretValues = append(secretValues, kube.Child(config, path...))
		}
	}
	if in != nil { // Rendering it tells which Secrets the chart reads.
		lookedUp = slices.DeleteFunc(lookedUp, func(name string) bool { return name == render.AnySecret })
	}
	masker := s.Secrets.ForDiffs()
	masker.Name(s.Spec.Name)
	masker.Name(s.Spec.Namespace)
	masker.Tree(secretValues)
	return masker, s.MaskLookedUp(ctx, slices.Compact(slices.Sorted(slices.Values(lookedUp))))
}
