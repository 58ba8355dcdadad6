package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/values"
)

// diffMasker knows the secrets of the input, which may be nil, and those of the
// revisions whose objects may be live. Another tool's record does not say which
// of its values were secret, so all count but those that the input sets openly.
func (s *Inspection) diffMasker(ctx context.Context, in *draft.Input, history record.History, more ...record.Head) (*redact.Masker, error) {
	masker := s.Secrets.Sensitive()
	masker.Name(s.Spec.Name)
	masker.Name(s.Spec.Namespace)
	for _, head := range slices.Concat(history.Live(), more) {
		mark := head.MarkOrEmpty()
		if mark.Digest != "" && len(mark.SecretPaths) == 0 {
			continue
		}
		body, err := s.Body(ctx, head)
		if errors.Is(err, record.ErrCorrupt) {
			continue
		} else if err != nil {
			return nil, err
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
			masker.Tree(kube.Child(config, path...))
		}
	}
	return masker, nil
}
