package report

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/plaintext"
)

// Output that programs read cannot be defused as text is: that would change it. JSON and YAML
// can spell any string so that a CI runner and a terminal find nothing to obey in it.

// wholeCommand is what a runner obeys. "::1 localhost" lacks the second "::".
var wholeCommand = regexp.MustCompile(`(?m)(^|\r)[\s\p{Z}]*::.*::|##\w*\[`)

func hidden(r rune) bool {
	return r != '\n' && r != '\r' && r != '\t' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}

func obeyed(text string) bool {
	return wholeCommand.MatchString(text) || strings.ContainsFunc(text, hidden)
}

// escape is for text whose commands and hidden characters all lie in double-quoted strings.
func escape(text string) string {
	var out strings.Builder
	for _, r := range inlineCommand.ReplaceAllString(text, `#$1\u005b`) {
		if hidden(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

type filter struct {
	to     io.Writer
	change func(string) string
}

func (f filter) Write(data []byte) (int, error) {
	_, err := io.WriteString(f.to, f.change(string(data)))
	return len(data), err
}

// JSONWriter returns a writer for whole JSON values that may end up in a CI log. They decode as they would without it.
func JSONWriter(w io.Writer) io.Writer { return filter{w, escape} }

// LogWriter returns a writer for whole lines of text that may end up in a CI log.
func LogWriter(w io.Writer) io.Writer {
	return filter{w, func(lines string) string { return defuse(plaintext.Clean(lines)) }}
}

var documentStart = regexp.MustCompile(`(?m)^---[ \t]*\r?\n`)

// YAML writes documents that may end up in a CI log. Each is written as it is, unless it holds something
// that a runner or a terminal would obey. Then it is spelt anew, with the same meaning.
func YAML(w io.Writer, text string) error {
	var out strings.Builder
	start := 0
	for _, separator := range append(documentStart.FindAllStringIndex(text, -1), []int{len(text), len(text)}) {
		out.WriteString(respell(text[start:separator[0]]) + text[separator[0]:separator[1]])
		start = separator[1]
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func respell(document string) string {
	if !obeyed(document) {
		return document
	}
	var root yaml.Node
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if yaml.Unmarshal([]byte(document), &root) != nil || root.IsZero() || encoder.Encode(quoted(&root)) != nil || encoder.Close() != nil {
		return defuse(plaintext.Clean(document)) // It is no data.
	}
	return escape(out.String())
}

// quoted puts each string that may be obeyed, alone or as the start of a line, into double quotes.
func quoted(n *yaml.Node) *yaml.Node {
	for _, comment := range []*string{&n.HeadComment, &n.LineComment, &n.FootComment} {
		*comment = defuse(plaintext.Clean(*comment))
	}
	if n.Kind == yaml.ScalarNode && (strings.Contains(n.Value, "::") || obeyed(n.Value)) {
		n.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range n.Content {
		quoted(child)
	}
	return n
}
