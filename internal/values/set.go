package values

import (
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"helm.sh/helm/v3/pkg/strvals"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// maxListSlots bounds what the indexes of one argument make Helm's parser allocate.
const maxListSlots = 1 << 22

var listIndex = regexp.MustCompile(`\[\+?(\d+)\]`)

// setArgument serves both versions of Helm, whose parsers of these arguments do not differ.
func setArgument(into map[string]any, format api.ValuesFormat, argument string) error {
	keys, hint := argument, `write KEY=VALUE[,KEY=VALUE], and a comma inside a value as \,`
	var parse func(string, map[string]any) error
	switch format {
	case api.FormatSet:
		parse = strvals.ParseInto
	case api.FormatSetString:
		parse = strvals.ParseIntoString
	case api.FormatSetJSON:
		parse, hint = strvals.ParseJSON, "write KEY=JSON[,KEY=JSON], with double quotes around JSON's strings; only Helm 4 takes a whole object"
	case api.FormatSetLiteral:
		parse, hint = strvals.ParseLiteralInto, "write KEY=VALUE"
		keys, _, _ = strings.Cut(argument, "=")
	default:
		return redact.Errorf("unknown format of values %q", format)
	}
	if err := checkIndexes(keys); err != nil {
		return err
	}
	if err := parse(argument, into); err != nil {
		return explainSet(err, hint)
	}
	return checkDepth(into)
}

// setObject takes the whole object that Helm 4's --set-json also accepts.
func setObject(into map[string]any, argument []byte) error {
	var object map[string]any
	if json.Unmarshal(argument, &object) != nil {
		return redact.Errorf("cannot be parsed: write one JSON object, with double quotes around its keys and strings")
	}
	mergeInto(into, object)
	return checkDepth(into)
}

func checkDepth(values map[string]any) error {
	if deeperThan(values, yamlfile.MaxDepth) {
		return redact.Errorf("nested deeper than the limit of %d levels", yamlfile.MaxDepth)
	}
	return nil
}

func setPath(into map[string]any, path, content string) error {
	if err := CheckPath(path); err != nil {
		return err
	}
	// The placeholder keeps the content away from the parser, which would split it.
	err := strvals.ParseIntoFile(path+"=-", into, func([]rune) (any, error) { return content, nil })
	if err != nil {
		return redact.Errorf("path %q: %w", path, explainSet(err, "write it as for --set, such as a.b[0].c"))
	}
	return nil
}

// explainSet replaces Helm's messages, which take part of a value for a key and quote it.
func explainSet(err error, hint string) error {
	switch text := err.Error(); {
	case strings.HasPrefix(text, "unable to parse key: interface conversion"):
		return redact.Errorf("the key leads through an earlier value of another kind (a map, a list, a scalar or null): set that value as a whole")
	case strings.HasPrefix(text, "value name nested level"):
		return redact.Errorf("the key has more than Helm's limit of %d parts", strvals.MaxNestedNameLevel)
	case strings.HasPrefix(text, "index of"), strings.HasPrefix(text, "negative"), strings.HasPrefix(text, "error parsing index"):
		return redact.Errorf("a list index must be a number from 0 to %d: %s", strvals.MaxIndex, hint)
	}
	return errors.New("cannot be parsed: " + hint)
}

func checkIndexes(keys string) error {
	slots := 0
	for _, m := range listIndex.FindAllStringSubmatch(keys, -1) {
		if index, err := strconv.Atoi(m[1]); err == nil && index <= strvals.MaxIndex {
			slots += index + 1
		}
	}
	if slots > maxListSlots {
		return redact.Errorf("the list indexes add up to more than the limit of %d: put such lists in a values file", maxListSlots)
	}
	return nil
}

func deeperThan(value any, levels int) bool {
	if levels < 0 {
		return true
	}
	switch value := value.(type) {
	case map[string]any:
		for _, item := range value {
			if deeperThan(item, levels-1) {
				return true
			}
		}
	case []any:
		for _, item := range value {
			if deeperThan(item, levels-1) {
				return true
			}
		}
	}
	return false
}
