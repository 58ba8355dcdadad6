package importer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// object is a document of the input. It remembers which fields the conversion
// has dealt with, so that any other, even one that its tool gains later, is a loss.
type object struct {
	manifest.Document
	conversion *conversion
	marks      map[string]mark
	// owner is the Flux Kustomization that has built it, if any, and substituted says that its variables have reached it.
	owner       *kustomization
	substituted bool
	// realFile caches the real path of File.
	realFile string
}

type mark int

const (
	entered mark = iota + 1
	handled
)

// node is a place in an object. Its Node is nil where the object has nothing.
type node struct {
	*yaml.Node
	object *object
	// path holds keys, and indexes as "[0]".
	path []string
}

func (n node) field() string { return strings.ReplaceAll(strings.Join(n.path, "."), ".[", "[") }

func (n node) mark(m mark) { n.object.marks[n.field()] = max(m, n.object.marks[n.field()]) }

func (n node) child(step string, value *yaml.Node) node {
	return node{yamlfile.Resolve(value), n.object, append(slices.Clip(n.path), step)}
}

func (n node) exists() bool { return !yamlfile.IsNull(n.Node) }

// isA reports whether the node is of a kind, and reports a fault if it is of another.
func (n node) isA(kind yaml.Kind, what string) bool {
	if n.exists() && n.Kind != kind {
		n.fail("expected %s", what)
	}
	return n.exists() && n.Kind == kind
}

func (n node) get(keys ...string) node {
	for _, key := range keys {
		n.isA(yaml.MappingNode, "a map")
		n.mark(entered)
		n = n.child(key, yamlfile.Get(n.Node, key))
	}
	return n
}

func (n node) items() []node {
	if n.mark(entered); !n.isA(yaml.SequenceNode, "a list") {
		return nil
	}
	items := make([]node, len(n.Content))
	for i, item := range n.Content {
		items[i] = n.child(fmt.Sprintf("[%d]", i), item)
	}
	return items
}

func (n node) keys() []string {
	var keys []string
	if n.isA(yaml.MappingNode, "a map") {
		for _, entry := range yamlfile.Entries(n.Node) {
			keys = append(keys, entry.Key.Value)
		}
	}
	return keys
}

// walk visits the keys and the scalars under n.
func (n node) walk(visit func(at node, isKey bool)) {
	switch {
	case n.Node == nil:
	case n.Kind == yaml.ScalarNode:
		visit(n, false)
	case n.Kind == yaml.SequenceNode:
		for i, item := range n.Content {
			n.child(fmt.Sprintf("[%d]", i), item).walk(visit)
		}
	default:
		for _, entry := range yamlfile.Entries(n.Node) {
			visit(n.child(entry.Key.Value, entry.Key), true)
			n.child(entry.Key.Value, entry.Value).walk(visit)
		}
	}
}

// ignore marks fields that need no counterpart.
func (n node) ignore(keys ...string) {
	for _, key := range keys {
		n.get(key).mark(handled)
	}
}

// whole takes the node with all that it holds.
func (n node) whole() *yaml.Node {
	if n.mark(handled); !n.exists() {
		return nil
	}
	return n.Node
}

func (n node) text() string {
	if n.mark(handled); !n.isA(yaml.ScalarNode, "a single value") {
		return ""
	}
	return n.Value
}

func (n node) flag(fallback bool) bool {
	switch strings.ToLower(n.text()) {
	case "true", "yes", "on", "y":
		return true
	case "false", "no", "off", "n":
		return false
	case "":
	default:
		n.fail("expected true or false")
	}
	return fallback
}

func (n node) number(fallback int) int {
	number, err := strconv.Atoi(cmp.Or(n.text(), strconv.Itoa(fallback)))
	if err != nil {
		n.fail("expected a whole number")
	}
	return number
}

func (n node) duration() time.Duration {
	d, err := api.ParseDuration(cmp.Or(n.text(), "0"))
	if err != nil {
		n.fail("%v", err)
	}
	return time.Duration(d)
}

// where finds the place in the user's files. For what Kustomize built, that is
// the source which has the most of the path, the later one among equals.
func (n node) where() (file string, line int) {
	sources := n.object.Sources
	if !n.object.Built {
		sources = []manifest.Document{n.object.Document}
	}
	file, best := n.object.File, 0
	for _, source := range sources {
		if depth, at := follow(source.Root, n.path); depth >= best {
			file, line, best = source.File, at, depth
		}
	}
	return file, line
}

func follow(n *yaml.Node, path []string) (depth, line int) {
	line = n.Line
	for _, step := range path {
		var next *yaml.Node
		if i, err := strconv.Atoi(strings.Trim(step, "[]")); err == nil && n.Kind == yaml.SequenceNode && i >= 0 && i < len(n.Content) {
			next, line = yamlfile.Resolve(n.Content[i]), n.Content[i].Line
		}
		for _, entry := range yamlfile.Entries(n) {
			if entry.Key.Value == step {
				next, line = entry.Value, entry.Key.Line
			}
		}
		if n = next; n == nil {
			break
		}
		depth++
	}
	return depth, line
}

func (n node) place() string {
	file, line := n.where()
	if line == 0 {
		return file
	}
	return fmt.Sprintf("%s:%d", file, line)
}

// fail reports input that its own tool would refuse.
func (n node) fail(format string, args ...any) {
	c := n.object.conversion
	if n.exists() && standIn.MatchString(n.Value) {
		// Its tool has the value. For a HelmRelease, fluxUnknowns says so.
		if yamlfile.Text(n.object.Root, "kind") != "HelmRelease" {
			n.lose("%s", c.vars.unknownsIn(n.Value)[0])
		}
		return
	}
	file, line := n.where()
	fault := stackfile.Fault{File: file, Line: line, Message: c.shown(strings.TrimPrefix(n.field()+": ", ": ") + fmt.Sprintf(format, args...))}.Printable()
	if c.first(fault.String()) {
		c.faults = append(c.faults, fault)
	}
}

func (n node) lose(format string, args ...any) {
	n.mark(handled)
	file, line := n.where()
	n.object.conversion.lose(file, line, cmp.Or(n.field(), n.kind(), "kind"), fmt.Sprintf(format, args...))
}

func (n node) warn(format string, args ...any) {
	n.object.conversion.warnAt(n.place()+": "+n.field(), fmt.Sprintf(format, args...))
}

const noSuchSetting = "helmflow has no such setting"

// loseRest reports each field under n that was not dealt with and is not off or
// empty. reasons explains fields by their last key.
func (n node) loseRest(reasons map[string]string) {
	switch m := n.object.marks[n.field()]; {
	case m == handled, isBlank(n.Node):
	case m == entered && n.Kind == yaml.SequenceNode:
		for _, item := range n.items() {
			item.loseRest(reasons)
		}
	case m == entered && n.Kind == yaml.MappingNode:
		for _, key := range n.keys() {
			n.get(key).loseRest(reasons)
		}
	default:
		n.lose("%s", cmp.Or(reasons[n.path[len(n.path)-1]], noSuchSetting))
	}
}

func isBlank(n *yaml.Node) bool {
	switch n = yamlfile.Resolve(n); {
	case yamlfile.IsNull(n):
		return true
	case n.Kind == yaml.ScalarNode:
		return n.Value == "" || n.Value == "false" || n.Value == "0"
	}
	return len(n.Content) == 0
}
