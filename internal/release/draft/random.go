package draft

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// randomInHooks finds the random values in the hooks' objects that an install may adopt, by rendering once more.
func (d *Drafter) randomInHooks(ctx context.Context, r *Revision, history record.History) (map[string][][]string, error) {
	first, err := d.adoptable(ctx, r.Body, r.Mark.Repeats)
	if err != nil {
		return nil, err
	}
	objects := slices.Collect(maps.Values(first))
	live, err := d.Cluster.GetAll(ctx, objects)
	if err != nil || !slices.ContainsFunc(live, func(o *unstructured.Unstructured) bool { return o != nil }) {
		return nil, err
	}
	again, err := d.Render(ctx, r.input, r.served, history, r.Body.Revision, true)
	if err != nil {
		return nil, err
	}
	second, err := d.adoptable(ctx, again, r.Mark.Repeats)
	random := map[string][][]string{}
	for i, o := range objects {
		other, ok := second[o.Key()]
		if !ok || live[i] == nil {
			continue
		}
		have, a, b := readable(live[i]), readable(o.Unstructured), readable(other.Unstructured)
		paths := differing(a, b)
		// One value may repeat another's random part, so they stay together or not at all.
		if slices.ContainsFunc(paths, func(path []string) bool {
			present := kube.Child(have, path...)
			return present != nil && !fits(present, kube.Child(a, path...), kube.Child(b, path...))
		}) {
			warn.Printf(ctx, "%s gets new random values, as the text around one of them has changed", o)
		} else if len(paths) > 0 {
			random[o.Key().String()] = paths
		}
	}
	return random, err
}

func (d *Drafter) adoptable(ctx context.Context, body *record.Body, repeats bool) (map[kube.Key]kube.Object, error) {
	all := map[kube.Key]kube.Object{}
	for _, h := range body.Hooks {
		if !slices.Contains(h.Events, release.HookPreInstall) && !slices.Contains(h.Events, release.HookPostInstall) {
			continue
		}
		objects, err := d.Served(ctx, body, h.Manifest)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			if o.GetName() != "" && !o.Is(kube.JobKind, kube.PodKind) && (repeats || apply.Keeps(o.Unstructured)) {
				all[o.Key()] = o
			}
		}
	}
	return all, nil
}

// differing returns the paths through maps to the values that differ.
func differing(a, b map[string]any) (paths [][]string) {
	for _, key := range slices.Sorted(maps.Keys(a)) {
		below, isMap := a[key].(map[string]any)
		other, alsoMap := b[key].(map[string]any)
		if isMap && alsoMap {
			for _, rest := range differing(below, other) {
				paths = append(paths, append([]string{key}, rest...))
			}
		} else if !reflect.DeepEqual(a[key], b[key]) {
			paths = append(paths, []string{key})
		}
	}
	return paths
}

// fits reports whether live differs from a only where b does too. A value such as a
// configuration file may hold a random part beside a setting that has been mended.
func fits(live, a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		for key, value := range a {
			if !fits(kube.Child(live, key), value, kube.Child(b, key)) {
				return false
			}
		}
		return true
	case []any:
		items, _ := live.([]any)
		for i, item := range a {
			if at := fmt.Sprint(i); !fits(kube.Child(live, at), item, kube.Child(b, at)) {
				return false
			}
		}
		return len(items) == len(a)
	case string:
		return fitsText(fmt.Sprint(live), a, fmt.Sprint(b))
	}
	return a == nil || !reflect.DeepEqual(a, b) || fmt.Sprint(live) == fmt.Sprint(a)
}

// pemBlock is random throughout, also in its length.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN .*?-----END`)

// separators end a setting's name, or begin what follows its value.
const separators = " \t:=@\"',;"

func fitsText(live, a, b string) bool {
	lines := func(text string) []string { return strings.Split(pemBlock.ReplaceAllString(text, ""), "\n") }
	have, first, second := lines(live), lines(a), lines(b)
	if len(first) != len(second) {
		return true
	}
	for i := 0; i < len(first) && len(have) == len(first); i++ {
		before, after := fixedEnds(first[i], second[i])
		if first[i] == second[i] && have[i] != first[i] || !strings.HasPrefix(have[i], before) || !strings.HasSuffix(have[i], after) {
			return false
		}
	}
	return len(have) == len(first)
}

// fixedEnds returns what two renders of a line begin and end with. A single character that they share may be chance.
func fixedEnds(a, b string) (before, after string) {
	start, end := 0, 0
	for start < min(len(a), len(b)) && a[start] == b[start] {
		start++
	}
	for end < min(len(a), len(b)) && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	if before = a[:strings.LastIndexAny(a[:start], separators)+1]; len(before) < 2 {
		before = ""
	}
	if i := strings.IndexAny(a[len(a)-end:], separators); i >= 0 && end-i >= 2 {
		after = strings.TrimLeft(a[len(a)-end+i:], "=") // Base64 is padded by its length.
	}
	return before, after
}

// readable returns a copy of an object's content as it would be stored, with a Secret's data as text.
func readable(object *unstructured.Unstructured) map[string]any {
	content := merge.Stored(object).Object
	if data, _ := content["data"].(map[string]any); object.GroupVersionKind().GroupKind() == kube.SecretKind {
		for key, value := range data {
			if decoded, err := base64.StdEncoding.DecodeString(fmt.Sprint(value)); err == nil && utf8.Valid(decoded) {
				data[key] = string(decoded)
			}
		}
	}
	return content
}
