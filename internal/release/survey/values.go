package survey

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/importer/installed"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/record"
)

// minPart is the length from which a value counts if it is only a part of what a Secret holds.
const minPart = 6

// noteValues finds the values that look secret: by their keys, or as one of the release's Secrets has them. It returns
// an argument of --set for each of the others that is a whole number.
func noteValues(r *installed.Release, body *record.Body) (integers []string) {
	var secrets redact.Masker
	secrets.Passwords(r.Values)
	held := secretsOf(body)
	inSecret := func(text string) bool {
		return slices.ContainsFunc(held, func(entry string) bool { return entry == text || len(text) >= minPart && strings.Contains(entry, text) })
	}
	var visit func(path string, node any)
	visit = func(path string, node any) {
		switch node := node.(type) {
		case map[string]any:
			for _, field := range slices.Sorted(maps.Keys(node)) {
				visit(strings.TrimPrefix(path+"."+escaped.Replace(field), "."), node[field])
			}
		case []any:
			for i, item := range node {
				visit(fmt.Sprintf("%s[%d]", path, i), item)
			}
		case string, json.Number:
			text := fmt.Sprint(node)
			number, _ := node.(json.Number)
			if text != "" && (slices.ContainsFunc(strings.FieldsFunc(path, endsKey), secretKey) || inSecret(text) || secrets.Apply(text) != text || strings.Contains(text, "PRIVATE KEY")) {
				r.Secrets = append(r.Secrets, path)
			} else if _, err := number.Int64(); err == nil {
				integers = append(integers, path+"="+text)
			}
		}
	}
	visit("", r.Values)
	return integers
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
