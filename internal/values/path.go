package values

import (
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

const (
	keyPattern  = `(?:\\.|[^\\.\[=,])+`
	partPattern = keyPattern + `(?:\[\+?\d+\])*`
)

var (
	wholePath = regexp.MustCompile(`(?s)^` + partPattern + `(?:\.` + partPattern + `)*$`)
	pathStep  = regexp.MustCompile(`(?s)\[\+?(\d+)\]|` + keyPattern)
	escaped   = regexp.MustCompile(`(?s)\\(.)`)
)

// CheckPath refuses what is not one key in the syntax of --set, such as a.b[0].c.
func CheckPath(path string) error {
	if !wholePath.MatchString(path) {
		return redact.Errorf(`%q is not a path: write it as for --set, such as a.b[0].c, with \. for a dot inside a key`, path)
	}
	if len(pathStep.FindAllStringIndex(path, yamlfile.MaxDepth+1)) > yamlfile.MaxDepth {
		return redact.Errorf("the path is deeper than the limit of %d levels", yamlfile.MaxDepth)
	}
	return checkIndexes(path)
}

// Missing returns those of the paths that are unset, null or an empty string.
func Missing(merged map[string]any, paths []string) []string {
	var missing []string
	for _, path := range paths {
		if value := lookup(merged, path); value == nil || value == "" {
			missing = append(missing, path)
		}
	}
	return missing
}

// Text returns the string at a path, and "" if there is none.
func Text(merged map[string]any, path string) string {
	text, _ := lookup(merged, path).(string)
	return text
}

func lookup(value any, path string) any {
	if !wholePath.MatchString(path) {
		return nil
	}
	for _, step := range pathStep.FindAllStringSubmatch(path, -1) {
		if step[1] == "" {
			fields, _ := value.(map[string]any)
			value = fields[unescape(step[0])]
			continue
		}
		items, _ := value.([]any)
		index, err := strconv.Atoi(step[1])
		if err != nil || index >= len(items) {
			return nil
		}
		value = items[index]
	}
	return value
}

func unescape(text string) string { return escaped.ReplaceAllString(text, "$1") }

// LeafPaths returns the path to each value that is no map, or lies that deep.
func LeafPaths(tree map[string]any, depth int) (paths [][]string) {
	for _, key := range slices.Sorted(maps.Keys(tree)) {
		below, isMap := tree[key].(map[string]any)
		if !isMap || depth == 1 {
			paths = append(paths, []string{key})
			continue
		}
		for _, rest := range LeafPaths(below, depth-1) {
			paths = append(paths, append([]string{key}, rest...))
		}
	}
	return paths
}
