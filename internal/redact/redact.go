// Package redact masks a release's values in text that came from elsewhere:
// template errors, the apiserver's refusals, events and logs.
package redact

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Mask stands in for a value.
const Mask = "[redacted]"

const (
	// shortest is the length below which masking would garble more than it hides.
	shortest = 4
	// distinct is the length from which a value is masked even inside a word.
	distinct = 8
)

// quotations are the places where libraries quote their input in part, or a whole document.
var quotations = regexp.MustCompile("(?s)(cannot unmarshal !!\\w+ )`[^`]*`|(Invalid value: )\"(?:\\{|map\\[)(?:[^\"\\\\]|\\\\.)*\"|(map: )map\\[.*\\]")

// Masker knows some values, and the names that must stay readable although
// they were built from values. Its zero value is ready to use.
type Masker struct {
	secrets map[string]bool
	names   map[string]bool
}

// Text adds one value, in the forms in which messages tend to hold it.
func (m *Masker) Text(value string) {
	if len(value) < shortest {
		return
	}
	if m.secrets == nil {
		m.secrets = map[string]bool{}
	}
	quoted := strconv.Quote(value)
	escaped, _ := json.Marshal(value) // A string always marshals.
	forms := []string{value, quoted[1 : len(quoted)-1], string(escaped[1 : len(escaped)-1]), base64.StdEncoding.EncodeToString([]byte(value))}
	forms = append(forms, inURLs(value)...)
	if len(value) >= distinct {
		forms = append(forms, withinBase64(value)...)
	}
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= distinct {
			forms = append(forms, line)
		}
	}
	for _, form := range forms {
		m.secrets[form] = true
	}
}

// inURLs returns a value as urlquery and urlJoin write it, and as charts do that mend urlquery's spaces.
func inURLs(value string) []string {
	query := url.QueryEscape(value)
	if query == value {
		return nil
	}
	return []string{query, strings.ReplaceAll(query, "+", "%20"), url.PathEscape(value), url.User(value).String()}
}

// withinBase64 returns what a value becomes when it is encoded together with other text, as a login is. That depends on
// where it starts in a group of three bytes. The characters at its ends also depend on its neighbours, and are left out.
func withinBase64(value string) (forms []string) {
	for before := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, before), value...))
		forms = append(forms, encoded[(8*before+5)/6:8*(before+len(value))/6])
	}
	return forms
}

// Tree adds every leaf of decoded YAML or JSON.
func (m *Masker) Tree(tree any) {
	switch node := tree.(type) {
	case map[string]any:
		for _, child := range node {
			m.Tree(child)
		}
	case []any:
		for _, child := range node {
			m.Tree(child)
		}
	case string:
		m.Text(node)
	case int64:
		m.number(strconv.FormatInt(node, 10))
	case float64:
		m.number(strconv.FormatFloat(node, 'f', -1, 64))
		m.number(strconv.FormatFloat(node, 'g', -1, 64))
	}
}

// number leaves ports and counts readable.
func (m *Masker) number(digits string) {
	if len(digits) > len("65535") {
		m.Text(digits)
	}
}

// Object adds the content of a Secret, and keeps the name of any object readable.
func (m *Masker) Object(object *unstructured.Unstructured) {
	m.Name(object.GetName())
	m.Name(object.GetKind())
	if object.GetKind() != "Secret" {
		return
	}
	m.Tree(object.Object["stringData"])
	data, _ := object.Object["data"].(map[string]any)
	for _, entry := range data {
		encoded, _ := entry.(string)
		m.Text(encoded)
		if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			m.Text(string(decoded))
		}
	}
}

// Name keeps a name readable.
func (m *Masker) Name(name string) {
	if m.names == nil {
		m.names = map[string]bool{}
	}
	m.names[name] = true
}

// Message masks the known values in a message, and whatever it quotes in bulk.
func (m *Masker) Message(text string) string {
	return m.Apply(quotations.ReplaceAllString(text, "${1}${2}${3}"+Mask))
}

// Apply masks the known values in text.
func (m *Masker) Apply(text string) string {
	hidden := make([]bool, len(text))
	var inName []bool
	for secret := range m.secrets {
		eachMatch(text, secret, func(start, end int) {
			if inName == nil {
				inName = m.nameSpans(text)
			}
			if len(secret) < distinct && (wordAt(text, start-1) || wordAt(text, end)) || all(inName[start:end]) {
				return
			}
			fill(hidden[start:end])
		})
	}
	var out strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(Mask)
		}
	}
	return out.String()
}

func (m *Masker) nameSpans(text string) []bool {
	spans := make([]bool, len(text))
	for name := range m.names {
		eachMatch(text, name, func(start, end int) { fill(spans[start:end]) })
	}
	return spans
}

func eachMatch(text, part string, found func(start, end int)) {
	for from := 0; part != ""; {
		i := strings.Index(text[from:], part)
		if i < 0 {
			return
		}
		found(from+i, from+i+len(part))
		from += i + 1
	}
}

func wordAt(text string, i int) bool {
	if i < 0 || i >= len(text) {
		return false
	}
	c := text[i]
	return c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
}

func fill(span []bool) {
	for i := range span {
		span[i] = true
	}
}

func all(span []bool) bool {
	for _, set := range span {
		if !set {
			return false
		}
	}
	return true
}
