package survey

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/importer/installed"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/record"
)

// minPart is the length from which a value counts if it is only a part of what a Secret holds.
const minPart = 6

// bearer matches the keys, headers and URLs that let in whoever has them.
var bearer = regexp.MustCompile(`PRIVATE KEY|^(Bearer|Basic) [\w.~+/=-]{8,}$|` +
	`://hooks\.slack\.com/.|\.webhook\.office\.com/.|/api/webhooks/.`)

// integer is a whole number among the values, which --set may have given.
type integer struct {
	// argument gives it to --set, and remove takes it out of the values.
	argument string
	remove   func()
	// small ones print alike as floats. floated says that the revision shows it as one.
	small, floated bool
}

// noteValues finds the values that look secret: by their keys, or as one of the release's Secrets has them. It returns
// those of the others that are whole numbers.
func noteValues(r *installed.Release, body *record.Body) (integers []integer) {
	var secrets redact.Masker
	var withFloats any // A Masker knows no json.Number.
	_ = json.Unmarshal(body.Config(), &withFloats)
	secrets.Passwords(withFloats)
	held := secretsOf(body)
	looksSecret := func(path, name, text string) bool {
		inSecret := func(entry string) bool { return entry == text || len(text) >= minPart && strings.Contains(entry, text) }
		return slices.ContainsFunc(append(strings.FieldsFunc(path, endsKey), name), secretKey) ||
			slices.ContainsFunc(held, inSecret) || secrets.Apply(text) != text || bearer.MatchString(text)
	}
	// name is that of a container's variable, if node is its value.
	var visit func(path, name string, node any, remove func())
	visit = func(path, name string, node any, remove func()) {
		switch node := node.(type) {
		case map[string]any:
			for _, field := range slices.Sorted(maps.Keys(node)) {
				name := ""
				if field == "value" {
					name, _ = node["name"].(string)
				}
				visit(strings.TrimPrefix(path+"."+escaped.Replace(field), "."), name, node[field], func() { delete(node, field) })
			}
		case []any:
			for i, item := range node {
				visit(fmt.Sprintf("%s[%d]", path, i), "", item, func() { node[i] = nil })
			}
		case string, json.Number:
			text := fmt.Sprint(node)
			number, _ := node.(json.Number)
			if text != "" && looksSecret(path, name, text) {
				r.Secrets = append(r.Secrets, path)
			} else if whole, err := number.Int64(); err == nil {
				asFloat := fmt.Sprint(float64(whole))
				small := asFloat == text
				integers = append(integers, integer{path + "=" + text, remove, small, !small && strings.Contains(body.Manifest, asFloat)})
			}
		}
	}
	visit("", "", r.Values, nil)
	return integers
}

// guesses returns which integers may have come from --set, the likeliest first.
func guesses(integers []integer) [][]string {
	var small, unfloated, all []string
	for _, one := range integers {
		all = append(all, one.argument)
		if !one.floated {
			unfloated = append(unfloated, one.argument)
		}
		if one.small {
			small = append(small, one.argument)
		}
	}
	return slices.CompactFunc([][]string{nil, small, unfloated, all}, slices.Equal)
}

// fewest drops from a list that will do whatever it will do without, in ever smaller parts.
func fewest(list []string, willDo func([]string) bool) []string {
	for size := len(list) / 2; size > 0; size /= 2 {
		for at := 0; at < len(list); {
			rest := slices.Concat(list[:at], list[min(at+size, len(list)):])
			if willDo(rest) {
				list = rest
			} else {
				at += size
			}
		}
	}
	return list
}

// notForYAML matches what JSON leaves as it is, and YAML refuses or takes for the end of a line.
var notForYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{fffe}\x{ffff}]`)

// valuesFile writes values that have been JSON.
func valuesFile(values map[string]any) []byte {
	encoded, _ := json.Marshal(values)
	return notForYAML.ReplaceAllFunc(encoded, func(found []byte) []byte { return fmt.Appendf(nil, `\u%04x`, bytes.Runes(found)[0]) })
}

func endsKey(r rune) bool { return r == '.' || r == '[' }

// secretKey reports whether a key names a secret, or several.
func secretKey(key string) bool {
	return redact.SecretKey.MatchString(key) || redact.SecretKey.MatchString(strings.TrimSuffix(key, "s"))
}

// escaped makes a key a part of a path for --set.
var escaped = strings.NewReplacer(`\`, `\\`, ".", `\.`, ",", `\,`, "=", `\=`, "[", `\[`)

// secretsOf returns what a revision's Secrets hold, as it is and decoded.
func secretsOf(body *record.Body) (held []string) {
	objects, _ := body.Objects() // What does not parse has none.
	for _, hook := range body.Hooks {
		more, _ := kube.Parse(hook.Manifest)
		objects = slices.Concat(objects, more)
	}
	for _, object := range objects {
		for _, field := range []string{"data", "stringData"} {
			data, _ := object.Object[field].(map[string]any)
			for _, value := range data {
				if text, _ := value.(string); object.GetKind() == "Secret" {
					decoded, _ := base64.StdEncoding.DecodeString(text) // Then there is only the text.
					held = append(held, text, string(decoded))
				}
			}
		}
	}
	return held
}
