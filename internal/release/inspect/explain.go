package inspect

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/internal/release/record"
)

// The bounds of the changed values in a reason, and in a finding.
const namedPaths, listedPaths = 8, 200

// explain says why a deployed revision gets a successor, and whether any object does.
func (p *planning) explain(stored, next *record.Body) {
	var before, after map[string]any
	_, _ = json.Unmarshal(stored.Config(), &before), json.Unmarshal(next.Config(), &after) // A record may have no values.
	paths, mark := changedPaths("", before, after), p.history.Newest().MarkOrEmpty()
	p.found.ChangedValues = paths[:min(len(paths), listedPaths)]
	var causes []string
	if stored.Chart() != next.Chart() || mark.Made.Content != "" && mark.Made.Content != p.wanted.Chart.FilesDigest {
		causes = append(causes, "the chart changed")
	}
	if len(paths) > namedPaths {
		paths = append(slices.Clone(paths[:namedPaths]), fmt.Sprintf("and %d more", len(paths)-namedPaths))
	}
	if len(paths) > 0 {
		causes = append(causes, "these values changed: "+strings.Join(paths, ", "))
	}
	if len(causes) == 0 && mark.Made.Content != "" && !record.SameInput(mark.Digest, p.wanted.Digest) {
		causes = append(causes, "patches, images, helmVersion, a dependency of the chart, or the type of a number changed")
	}
	if stored.ServerSide() != next.ServerSide() {
		causes = append(causes, "the way of applying changed")
	}
	p.found.Reason = cmp.Or(strings.Join(causes, "; "), p.found.Reason)
	switch sameHooks := slices.EqualFunc(stored.Hooks, next.Hooks, func(a, b release.Hook) bool { return a.Manifest == b.Manifest }); {
	case len(p.found.Objects) > 0:
	case !sameHooks:
		p.found.Reason += "\nno object changes but hooks"
	case len(paths) > 0:
		p.found.Reason += "\nno object changes: if one should, compare those keys with the chart's values.yaml"
	default:
		p.found.Reason += "\nno object changes"
	}
	p.found.Reason = strings.TrimSpace(p.found.Reason)
}

// changedPaths returns, as --set writes them, the paths at which two trees of values differ. A list counts as one value.
func changedPaths(prefix string, before, after map[string]any) (paths []string) {
	for _, key := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))))) {
		was, had := before[key]
		is, has := after[key]
		wasMap, _ := was.(map[string]any)
		isMap, _ := is.(map[string]any)
		switch path := prefix + strings.ReplaceAll(key, ".", `\.`); {
		case had == has && reflect.DeepEqual(was, is):
		case (wasMap != nil || !had) && (isMap != nil || !has) && len(wasMap)+len(isMap) > 0:
			paths = append(paths, changedPaths(path+".", wasMap, isMap)...)
		default:
			paths = append(paths, path)
		}
	}
	return paths
}
