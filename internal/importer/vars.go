package importer

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// variables turns the source's substitutions into the stack's vars. The conversion works on
// objects that have their values in them, and references are put back only when they are written.
type variables struct {
	// unknowns are numbered by their stand-ins.
	unknowns []unknown
	round    varsRound
	// asked marks the names of --var that the input refers to.
	asked map[string]bool
	// declared holds the vars that the stack refers to.
	declared fields
}

// varsRound is what one round of following has substituted.
type varsRound struct {
	// uses are numbered by their markers.
	uses []use
	// templates holds a scalar's text with markers in place of the values.
	templates map[*yaml.Node]string
	// varies marks the names that have more than one value, and so cannot be vars.
	varies map[string]bool
	// defined marks the names that any Kustomization has.
	defined map[string]bool
}

// maxVariableSize leaves a long value in place, as all the vars of a release must fit into an annotation.
const maxVariableSize = 512

type use struct{ name, value string }

func newVarsRound() varsRound {
	return varsRound{templates: map[*yaml.Node]string{}, varies: map[string]bool{}, defined: map[string]bool{}}
}

var (
	marker       = regexp.MustCompile(`helmflowvariable\d{8}`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w{0,62}$`)
	// typedValue is a value that reads back as it is written when it has no quotes.
	typedValue = regexp.MustCompile(`^(true|false|0|-?[1-9]\d{0,14})$`)
	// stackReference is what a stack with vars would replace.
	stackReference = regexp.MustCompile(`\$\((?:vars|helmflow)\.[^()\s]*\)`)
)

// numbered returns the item that a marker or a stand-in ends with the number of.
func numbered[T any](items []T, token string) (item T, found bool) {
	if i, _ := strconv.Atoi(token[len(token)-8:]); i < len(items) {
		return items[i], true
	}
	return item, false
}

// marker returns a word that stands for a variable's value in a template.
func (v *variables) marker(name, value string) string {
	if !variableName.MatchString(name) || len(value) > maxVariableSize {
		return value
	}
	r := &v.round
	i := slices.Index(r.uses, use{name, value})
	if i < 0 {
		r.varies[name] = slices.ContainsFunc(r.uses, func(u use) bool { return u.name == name })
		i, r.uses = len(r.uses), append(r.uses, use{name, value})
	}
	return fmt.Sprintf("helmflowvariable%08d", i)
}

func (v *variables) fill(template string, with func(use) string) string {
	return marker.ReplaceAllStringFunc(template, func(token string) string {
		if u, found := numbered(v.round.uses, token); found {
			return with(u)
		}
		return token
	})
}

// align takes the templates from marked, which is n with markers, wherever the two have the same shape.
func (v *variables) align(n, marked *yaml.Node) {
	valueOf := func(u use) string { return u.value }
	switch {
	case n == nil || marked == nil || n.Kind != marked.Kind:
	case n.Kind == yaml.ScalarNode:
		if n.Value != marked.Value && n.Value == v.fill(marked.Value, valueOf) && !strings.Contains(marked.Value, "$helmflowvariable") {
			v.round.templates[n] = marked.Value
		}
	case n.Kind == yaml.SequenceNode && len(n.Content) == len(marked.Content):
		for i := range n.Content {
			v.align(n.Content[i], marked.Content[i])
		}
	case n.Kind == yaml.MappingNode:
		byKey := map[string]*yaml.Node{}
		for _, entry := range yamlfile.Entries(marked) {
			byKey[v.fill(entry.Key.Value, valueOf)] = entry.Value
		}
		for _, entry := range yamlfile.Entries(n) {
			v.align(entry.Value, byKey[entry.Key.Value])
		}
	}
}

// alignText is align for root, which was parsed from a scalar's text.
func (v *variables) alignText(root, scalar *yaml.Node) {
	if template, found := v.round.templates[scalar]; found {
		marked, _ := yamlfile.First([]byte(template)) // Without it the values stay in place.
		v.align(root, marked)
	}
}

// scalar is the node's text for the stack file, where it keeps its variables.
func (n node) scalar() *yaml.Node {
	copied, templates := text(n.text()), n.object.conversion.vars.round.templates
	if template, found := templates[n.Node]; found {
		templates[copied] = template
	}
	return copied
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

// patchScalar is scalar for the text of a patch. A stack parses that before it replaces, so
// the variables stay only if each value is read as one scalar of the variable's own type.
func (n node) patchScalar() *yaml.Node {
	v, copied := &n.object.conversion.vars, n.scalar()
	v.fill(v.round.templates[copied], func(u use) string {
		if !plainWord.MatchString(u.value) || text(u.value).Style != 0 && !typedValue.MatchString(u.value) {
			delete(v.round.templates, copied)
		}
		return ""
	})
	return copied
}

// refer copies n with references in place of values, and declares those vars.
// With escape it also protects text that only looks like a reference.
func (v *variables) refer(n *yaml.Node, escape bool) *yaml.Node {
	n = yamlfile.Resolve(n)
	copied := *n
	copied.Content = make([]*yaml.Node, len(n.Content))
	for i, child := range n.Content {
		copied.Content[i] = v.refer(child, escape)
	}
	if n.Kind != yaml.ScalarNode {
		return &copied
	}
	protect := func(text string) string {
		if escape {
			return stackReference.ReplaceAllString(text, "$$$0")
		}
		return text
	}
	copied.Value = protect(n.Value)
	if template, found := v.round.templates[n]; found && n.Style&yaml.TaggedStyle == 0 && !stackReference.MatchString(n.Value) {
		isText, alone := n.Style != 0 || text(n.Value).Style != yaml.DoubleQuotedStyle, marker.FindString(template) == template
		if typed := alone && typedValue.MatchString(n.Value); isText || typed {
			copied.Value = v.fill(template, v.reference)
		}
	}
	copied.Value = v.reveal(copied.Value, true)
	return &copied
}

func (v *variables) reference(u use) string {
	if v.round.varies[u.name] {
		return u.value
	}
	if v.declared[u.name] = text(u.value); typedValue.MatchString(u.value) {
		v.declared[u.name] = plain(u.value)
	}
	return "$(vars." + u.name + ")"
}
