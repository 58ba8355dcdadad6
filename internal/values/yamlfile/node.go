package yamlfile

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Resolve follows an alias.
func Resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// Entry is one key of a map and its value, aliases resolved.
type Entry struct{ Key, Value *yaml.Node }

// Entries returns a map's own entries, repeated keys included, and then those
// that its merge keys add. A merge key that names no map stays as an entry.
// For anything but a map it returns nil.
func Entries(n *yaml.Node) []Entry {
	if n = Resolve(n); n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	entries := make([]Entry, 0, len(n.Content)/2)
	var bases []*yaml.Node
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := Resolve(n.Content[i]), Resolve(n.Content[i+1])
		if key.Tag == "!!merge" && Merged(value) != nil {
			bases = append(bases, Merged(value)...)
		} else {
			entries = append(entries, Entry{key, value})
		}
	}
	if len(bases) == 0 {
		return entries
	}
	seen := map[string]bool{}
	for _, entry := range entries {
		seen[entry.Key.Value] = true
	}
	for _, base := range bases {
		for _, entry := range Entries(base) {
			if !seen[entry.Key.Value] {
				seen[entry.Key.Value] = true
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// Merged returns the maps that the value of a merge key names, or nil if it
// names anything else.
func Merged(value *yaml.Node) []*yaml.Node {
	items := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		items = value.Content
	}
	maps := []*yaml.Node{}
	for _, item := range items {
		if item = Resolve(item); item.Kind != yaml.MappingNode {
			return nil
		}
		maps = append(maps, item)
	}
	return maps
}

// Get follows keys through maps, and returns nil where one is missing.
func Get(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		entries := Entries(n)
		n = nil
		for _, entry := range entries {
			if entry.Key.Value == key {
				n = entry.Value
			}
		}
	}
	return n
}

// Text is the scalar that Get finds, as it was written, or "".
func Text(n *yaml.Node, keys ...string) string {
	if n = Get(n, keys...); IsNull(n) || n.Kind != yaml.ScalarNode {
		return ""
	}
	return n.Value
}

// Flow writes a node on one line, with its aliases expanded, so that any YAML
// parser gives it the meaning that it would give the source. The library's
// encoder does not: it changes empty values and folded text.
func Flow(n *yaml.Node) []byte { return appendFlow(nil, n) }

// typedScalar covers every unquoted scalar that some parser takes for other than a string.
var typedScalar = regexp.MustCompile(`^(?:[-+]?[\w.][-+\w.]*|~|<<)$`)

func appendFlow(out []byte, n *yaml.Node) []byte {
	n = Resolve(n)
	if n.Style&yaml.TaggedStyle != 0 {
		if strings.HasPrefix(n.Tag, "!") {
			out = append(out, n.Tag+" "...)
		} else {
			out = append(out, "!<"+n.Tag+"> "...)
		}
	}
	switch {
	case n.Kind == yaml.MappingNode:
		out = append(out, '{')
		for i := 0; i+1 < len(n.Content); i += 2 {
			if i > 0 {
				out = append(out, ", "...)
			}
			key := appendFlow(nil, n.Content[i])
			if len(key) > 1000 {
				out = append(out, "? "...) // An unmarked key must be short.
			}
			out = appendFlow(append(append(out, key...), ": "...), n.Content[i+1])
		}
		return append(out, '}')
	case n.Kind == yaml.SequenceNode:
		out = append(out, '[')
		for i, item := range n.Content {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = appendFlow(out, item)
		}
		return append(out, ']')
	case n.Style == 0 && n.Value == "":
		return append(out, "null"...)
	case n.Style&^yaml.TaggedStyle == 0 && typedScalar.MatchString(n.Value):
		return append(out, n.Value...)
	}
	return strconv.AppendQuote(out, n.Value)
}
