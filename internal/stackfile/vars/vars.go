// Package vars replaces references such as $(vars.tag) in parsed YAML. It works on
// scalars and never on a file's text, so a value cannot change a document's shape.
package vars

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// Value is what a reference stands for.
type Value struct {
	Text string
	// Typed says that it is a number or a boolean.
	Typed bool
}

// maxAdded bounds, in bytes, what one Filler puts in.
const maxAdded = 32 << 20

var reference = regexp.MustCompile(`\$?\$\(((?:vars|helmflow)\.[^()\s]*)\)`)

// Mentioned reports whether a text has a reference, or the literal text of one.
func Mentioned(text string) bool { return strings.Contains(text, "$(") && reference.MatchString(text) }

// Filler replaces the references of one text. It changes no node that it is given.
type Filler struct {
	// Lookup is given a name such as "vars.tag" and its line. It reports its own faults.
	Lookup func(name string, line int) (Value, bool)
	// Fault is told of all others.
	Fault func(line int, message string)
	// Escape, if set, makes a value plain text in the syntax that surrounds it.
	Escape func(string) string

	// Incomplete says that something could not be replaced.
	Incomplete bool
	added      int
}

func (f *Filler) fail(line int, format string, args ...any) {
	f.Incomplete = true
	f.Fault(line, fmt.Sprintf(format, args...))
}

// Scalar returns a scalar's value. One that is a single unquoted reference has that variable's type.
func (f *Filler) Scalar(n *yaml.Node) (filled Value) {
	line, end := n.Line, 0
	if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		line++
	}
	var text strings.Builder
	for _, at := range reference.FindAllStringSubmatchIndex(n.Value, -1) {
		before, written := n.Value[end:at[0]], n.Value[at[0]:at[1]]
		if end = at[1]; n.Style&yaml.LiteralStyle != 0 {
			line += strings.Count(before, "\n")
		}
		if text.WriteString(before); strings.HasPrefix(written, "$$") {
			text.WriteString(written[1:])
			continue
		}
		value, ok := f.Lookup(n.Value[at[2]:at[3]], line)
		if f.Incomplete = f.Incomplete || !ok; f.Escape != nil {
			value.Text = f.Escape(value.Text)
		}
		if f.added += len(value.Text); f.added > maxAdded {
			f.fail(n.Line, "its variables add up to more than the limit of %d MiB: use shorter ones", maxAdded>>20)
			return Value{}
		}
		text.WriteString(value.Text)
		filled.Typed = value.Typed && n.Style == 0 && written == n.Value
	}
	filled.Text = text.String() + n.Value[end:]
	return filled
}

// Node returns a tree with its references replaced, in keys too. That is n itself if it has none.
func (f *Filler) Node(n *yaml.Node) *yaml.Node {
	source := yamlfile.Resolve(n)
	if source.Kind == yaml.ScalarNode {
		return f.scalarNode(n, source)
	}
	var filled *yaml.Node
	for i, child := range source.Content {
		if f.added > maxAdded {
			break
		}
		if next := f.Node(child); next != child {
			if filled == nil {
				filled = new(*source)
				filled.Content = slices.Clone(source.Content)
			}
			filled.Content[i] = next
		}
	}
	if filled == nil {
		return n
	}
	f.checkKeys(source, filled)
	return filled
}

func (f *Filler) scalarNode(n, source *yaml.Node) *yaml.Node {
	if !Mentioned(source.Value) {
		return n
	}
	value, filled := f.Scalar(source), *source
	switch filled.Value = value.Text; {
	case value.Typed:
		filled.Tag = ""
	case source.Style&yaml.TaggedStyle == 0:
		filled.Style = yaml.DoubleQuotedStyle
	}
	return &filled
}

// checkKeys refuses a key that has become another's, and would take its place.
func (f *Filler) checkKeys(source, filled *yaml.Node) {
	if source.Kind != yaml.MappingNode || f.Incomplete {
		return
	}
	replaced := map[string]bool{}
	for i := 0; i < len(filled.Content); i += 2 {
		key, isNew := yamlfile.Resolve(filled.Content[i]), filled.Content[i] != source.Content[i]
		if wasNew, seen := replaced[key.Value]; seen && (isNew || wasNew) {
			f.fail(key.Line, "with its variables replaced, the key %q stands twice in this map: change one", key.Value)
		}
		replaced[key.Value] = isNew
	}
}

// Documents returns the text of some documents with their references replaced, and nil if they have none.
func (f *Filler) Documents(roots []*yaml.Node) []byte {
	filled := make([]*yaml.Node, len(roots))
	for i, root := range roots {
		filled[i] = f.Node(root)
	}
	if slices.Equal(filled, roots) {
		return nil
	}
	var text []byte
	for i, root := range filled {
		if i > 0 {
			text = append(text, "---\n"...)
		}
		text = append(append(text, yamlfile.Flow(root)...), '\n')
	}
	return text
}
