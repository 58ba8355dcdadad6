package engine

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values"
)

// maxSecretPaths bounds, in bytes, what a record's annotation spends on them.
const maxSecretPaths = 8 << 10

// secretPaths says where an input's values came from secret sources, so that a
// later diff can mask them when no input names them any more. Too many paths are
// shortened, which masks more; the empty path stands for all values.
func (in *input) secretPaths() [][]string {
	tree := mergeSome(in.layers, true)
	for _, depth := range []int{8, 2, 1} {
		paths := leafPaths(tree, depth)
		if encoded, _ := json.Marshal(paths); len(encoded) <= maxSecretPaths && !in.Reuses { // Strings always marshal.
			return paths
		}
	}
	return [][]string{{}}
}

func mergeSome(layers []api.Values, sensitive bool) map[string]any {
	tree, _ := values.Merge(slices.DeleteFunc(slices.Clone(layers), func(l api.Values) bool { return l.Sensitive != sensitive })) // All have been merged before.
	return tree
}

func leafPaths(tree map[string]any, depth int) (paths [][]string) {
	for _, key := range slices.Sorted(maps.Keys(tree)) {
		below, isMap := tree[key].(map[string]any)
		if !isMap || depth == 1 {
			paths = append(paths, []string{key})
			continue
		}
		for _, rest := range leafPaths(below, depth-1) {
			paths = append(paths, append([]string{key}, rest...))
		}
	}
	return paths
}

func valueAt(tree any, path []string) any {
	for _, key := range path {
		node, _ := tree.(map[string]any)
		tree = node[key]
	}
	return tree
}

// diffMasker knows the secrets of the input, which may be nil, and those of the
// revisions whose objects may be live. Another tool's record does not say which
// of its values were secret, so all count but those that the input sets openly.
func (s *Step) diffMasker(ctx context.Context, in *input, history record.History) (*redact.Masker, error) {
	masker := s.secrets.sensitive()
	masker.Name(s.spec.Name)
	masker.Name(s.spec.Namespace)
	for _, head := range history.Live() {
		mark := head.MarkOrEmpty()
		if mark.Digest != "" && len(mark.SecretPaths) == 0 {
			continue
		}
		body, err := s.body(ctx, head)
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
				open = mergeSome(in.layers, false)
			}
			paths = slices.DeleteFunc(leafPaths(config, 8), func(path []string) bool { return valueAt(open, path) != nil })
		}
		for _, path := range paths {
			masker.Tree(valueAt(config, path))
		}
	}
	return masker, nil
}
