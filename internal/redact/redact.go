// Package redact masks values in text that came from elsewhere:
// template errors, the apiserver's refusals, events and logs.
package redact

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"sync"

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
var quotations = regexp.MustCompile("(?s)(cannot unmarshal !!\\w+ )`[^`]*`|(Invalid value: )\"(?:\\{|map\\[)(?:[^\"\\\\]|\\\\.)*\"|(map: )map\\[.*\\]|(unknown anchor )'[^']*'")

// Masker knows some values, and the names that must stay readable although
// they were built from values. Its zero value is ready to use, and it is safe for concurrent use.
type Masker struct {
	// Also has more values, unless it is nil.
	Also *Masker

	mu sync.RWMutex
	// secrets are kept by their first bytes, so that thousands of them take no longer than a few.
	secrets map[[shortest]byte]map[string]bool
	names   map[string]bool
}

// Text adds one value, in the forms in which messages tend to hold it.
func (m *Masker) Text(value string) {
	m.within(value)
	m.forms(value)
}

func (m *Masker) forms(value string) {
	if len(value) < shortest {
		return
	}
	quoted := strconv.Quote(value)
	escaped, _ := json.Marshal(value) // A string always marshals.
	forms := []string{value, quoted[1 : len(quoted)-1], string(escaped[1 : len(escaped)-1]), base64.StdEncoding.EncodeToString([]byte(value))}
	if len(value) >= distinct {
		forms = append(forms, withinBase64(value)...)
	}
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= distinct {
			forms = append(forms, line)
		}
		if set := variable.FindStringSubmatch(line); set != nil && len(set[1]) >= distinct {
			forms = append(forms, set[1])
		}
	}
	for _, form := range forms {
		if expanded := strings.ReplaceAll(form, "$$", "$"); expanded != form && len(expanded) >= shortest { // So the kubelet passes it on.
			forms = append(forms, expanded)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.secrets == nil {
		m.secrets = map[[shortest]byte]map[string]bool{}
	}
	for _, form := range forms {
		start := startOf(form)
		if m.secrets[start] == nil {
			m.secrets[start] = map[string]bool{}
		}
		m.secrets[start][form] = true
	}
}

func startOf(text string) (start [shortest]byte) {
	copy(start[:], text)
	return start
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
	if object.GetKind() == "CustomResourceDefinition" {
		return // It only describes passwords.
	} else if object.GetKind() != "Secret" {
		m.Passwords(object.Object)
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
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.names == nil {
		m.names = map[string]bool{}
	}
	m.names[name] = true
}

// Message masks what a text quotes: the known values, and whatever a library has quoted in bulk.
func (m *Masker) Message(text Text) string {
	pieces := strings.Split(string(text), opens)
	for i := 1; i < len(pieces); i++ {
		quoted, own, _ := strings.Cut(pieces[i], closes)
		quoted, torn := strings.CutPrefix(quoted, tear)
		pieces[i] = m.mask(quotations.ReplaceAllString(quoted, "${1}${2}${3}${4}"+Mask), torn) + own
	}
	return strings.Join(pieces, "")
}

// Apply masks the known values in text.
func (m *Masker) Apply(text string) string { return m.mask(text, false) }

func (m *Masker) mask(text string, torn bool) string {
	hidden := make([]bool, len(text))
	inName := sync.OnceValue(func() []bool { return m.nameSpans(text) })
	for _, r := range readingsOf(text, torn) {
		for one := m; one != nil; one = one.Also {
			one.find(r.text, r.torn, func(start, end int) {
				inWord := end-start < distinct && (r.wrapped || wordAt(r.text, start-1) || wordAt(r.text, end))
				if start, end = r.origin(start), r.origin(end); !inWord && !all(inName()[start:end]) {
					fill(hidden[start:end])
				}
			})
		}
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

// find calls found for each value in a text, and if that is torn for the part of one at either end.
func (m *Masker) find(text string, torn bool, found func(start, end int)) {
	var spans [][2]int
	m.mu.RLock()
	for i := 0; i+shortest <= len(text); i++ {
		for secret := range m.secrets[startOf(text[i:])] {
			if strings.HasPrefix(text[i:], secret) || torn && strings.HasPrefix(secret, text[i:]) {
				spans = append(spans, [2]int{i, min(i+len(secret), len(text))})
			}
		}
	}
	if torn && len(text) >= shortest {
		for _, secrets := range m.secrets {
			for secret := range secrets {
				eachMatch(secret, text[:shortest], func(start, _ int) {
					if n := min(len(text), len(secret)-start); text[:n] == secret[start:start+n] {
						spans = append(spans, [2]int{0, n})
					}
				})
			}
		}
	}
	m.mu.RUnlock()
	for _, span := range spans {
		found(span[0], span[1])
	}
}

func (m *Masker) nameSpans(text string) []bool {
	spans := make([]bool, len(text))
	for one := m; one != nil; one = one.Also {
		one.mu.RLock()
		for name := range one.names {
			eachMatch(text, name, func(start, end int) { fill(spans[start:end]) })
		}
		one.mu.RUnlock()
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
