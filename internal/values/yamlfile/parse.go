package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of a text once its aliases are expanded.
const (
	MaxDepth         = 200
	MaxExpandedNodes = 2_000_000
	MaxExpandedBytes = 64 << 20
)

// Documents parses a normalized text and returns the root of each document
// that is not empty. The nodes are safe to walk through their aliases.
func Documents(text []byte) ([]*yaml.Node, error) {
	if err := checkDensity(text); err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	m := meter{anchors: map[*yaml.Node]*extent{}}
	var total extent
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, Explain(text, err)
		}
		root := doc.Content[0]
		if err := m.add(&total, root, 0); err != nil {
			return nil, err
		}
		if !IsNull(root) {
			roots = append(roots, root)
		}
	}
}

// First parses only the first document, as Helm does with values. The node is
// nil for a text with no document.
func First(text []byte) (*yaml.Node, error) {
	if err := checkDensity(text); err != nil {
		return nil, err
	}
	var doc yaml.Node
	if err := yaml.Unmarshal(text, &doc); err != nil {
		return nil, Explain(text, err)
	}
	if len(doc.Content) == 0 {
		return nil, nil
	}
	m := meter{anchors: map[*yaml.Node]*extent{}}
	return doc.Content[0], m.add(&extent{}, doc.Content[0], 0)
}

// checkDensity refuses a text with too many entries before the parser spends
// some hundred bytes of memory on each.
func checkDensity(text []byte) error {
	if marks(text) > MaxExpandedNodes {
		return &Error{OverLimit: true, Message: fmt.Sprintf("has more than the limit of %d entries: split it", MaxExpandedNodes)}
	}
	return nil
}

// marks is at least the number of entries: each needs one of them.
func marks(text []byte) (n int) {
	for _, mark := range []string{",", "[", "{", "- ", "-\n", "-\r", ": ", ":\n", ":\r", "? ", "?\n", "?\r"} {
		n += bytes.Count(text, []byte(mark))
	}
	return n
}

// IsNull reports whether n is absent, empty or null.
func IsNull(n *yaml.Node) bool {
	return n == nil || n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}

type extent struct{ nodes, bytes, depth int }

// meter measures what a node would expand to, visiting each anchor once.
type meter struct{ anchors map[*yaml.Node]*extent }

func (m meter) add(total *extent, n *yaml.Node, depth int) error {
	e, err := m.measure(n, depth)
	if err != nil {
		return err
	}
	total.nodes += e.nodes
	total.bytes += e.bytes
	total.depth = max(total.depth, e.depth+1)
	if depth+e.depth > MaxDepth {
		return tooDeep(n)
	}
	if total.nodes > MaxExpandedNodes || total.bytes > MaxExpandedBytes {
		return &Error{Line: n.Line, OverLimit: true, Message: fmt.Sprintf("with its aliases expanded the text exceeds the limit of %d entries or %d MiB: use fewer aliases, or split it",
			MaxExpandedNodes, MaxExpandedBytes>>20)}
	}
	return nil
}

func (m meter) measure(n *yaml.Node, depth int) (extent, error) {
	if depth > MaxDepth {
		return extent{}, tooDeep(n)
	}
	if n.Kind == yaml.AliasNode {
		if e := m.anchors[n.Alias]; e != nil {
			return *e, nil
		}
		return extent{}, &Error{Line: n.Line, Message: "the alias lies inside its own anchor: point it at another one"}
	}
	e := extent{nodes: 1, bytes: len(n.Value)}
	for _, child := range n.Content {
		if err := m.add(&e, child, depth+1); err != nil {
			return extent{}, err
		}
	}
	if n.Anchor != "" {
		m.anchors[n] = new(e)
	}
	return e, nil
}

func tooDeep(n *yaml.Node) error {
	return &Error{Line: n.Line, OverLimit: true, Message: fmt.Sprintf("nested deeper than the limit of %d levels", MaxDepth)}
}

var (
	// The scanner's and parser's messages are fixed texts. The others can quote the input.
	syntaxError   = regexp.MustCompile(`^yaml: (?:line (\d+): )?((?:did not find|could not find|found |mapping |block sequence|exceeded max).*)$`)
	unknownAnchor = regexp.MustCompile(`^yaml: unknown anchor '(.*)' referenced$`)
)

// slips are causes of syntax errors that are hard to see, or that come from copying.
var slips = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`(^ *|[:-])\x{a0}`), "replace the no-break space on this line with a plain one"},
	{regexp.MustCompile("^```"), "remove the ``` lines around the text"},
	{regexp.MustCompile(`^(<<<<<<<|=======|>>>>>>>)`), "resolve the merge conflict"},
}

// Explain turns the YAML parser's error for text into one that quotes nothing.
func Explain(text []byte, err error) *Error {
	if m := unknownAnchor.FindStringSubmatch(err.Error()); m != nil {
		line := 0
		if at := regexp.MustCompile(`(?m)^(?:[^#\n]*[\s\[{,])?\*` + regexp.QuoteMeta(m[1]) + `(?:[^\w-]|$)`).FindIndex(text); at != nil {
			line = lineAt(text, at[0])
		}
		return &Error{Line: line, Message: "an alias names no earlier anchor: define the anchor first, or quote a value that starts with *"}
	}
	m := syntaxError.FindStringSubmatch(err.Error())
	if m == nil {
		return &Error{Message: "not valid YAML: check its tags (!!), aliases and merge keys (<<)"}
	}
	line, _ := strconv.Atoi(m[1])
	if strings.HasPrefix(m[2], "exceeded max") {
		return &Error{Line: max(line, 1), OverLimit: true, Message: fmt.Sprintf("nested deeper than the limit of %d levels", MaxDepth)}
	}
	line, hint := likelyCause(text, max(line, 1))
	return &Error{Line: line, Message: fmt.Sprintf("not valid YAML (%s): %s", m[2], hint)}
}

// likelyCause looks for a slip around the line at which the parser gave up.
func likelyCause(text []byte, reported int) (line int, hint string) {
	for content := range bytes.Lines(text) {
		if line++; line > reported+1 {
			break
		}
		for _, slip := range slips {
			if line >= reported-2 && slip.pattern.Match(content) {
				return line, slip.hint
			}
		}
	}
	return reported, "check the indentation and the quotes from this line on"
}

func lineAt(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }
