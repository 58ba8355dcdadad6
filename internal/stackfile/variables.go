package stackfile

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/stackfile/vars"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// The limits of variables, in bytes. A release's go into an annotation of its record.
const (
	maxVariable    = 8 << 10
	maxReleaseVars = 32 << 10
	maxVarDepth    = 20
)

// variableSpec is one entry of vars. Its node is nil where it must be given.
type variableSpec struct {
	node *yaml.Node
	at   position
}

type variablesSpec map[string]variableSpec

var variableName = regexp.MustCompile(`^[A-Za-z_][\w-]{0,62}$`)

func (v *variablesSpec) decode(d decoder, n *yaml.Node) bool {
	if n.Kind != yaml.MappingNode {
		return d.expected("a map (name: value)", n)
	}
	*v = variablesSpec{}
	return d.eachEntry(n, func(d decoder, value *yaml.Node) bool {
		switch {
		case !variableName.MatchString(d.key):
			return d.fail(`is not a variable's name: use up to 63 letters, digits, "_" and "-", with a letter or "_" first`)
		case value.Kind != yaml.ScalarNode:
			(*v)[d.key] = variableSpec{&yaml.Node{Kind: yaml.ScalarNode}, d.at}
			return d.expected("a single value, or null for one that must be given", value)
		case yamlfile.IsNull(value):
			value = nil
		}
		(*v)[d.key] = variableSpec{value, d.at}
		return true
	})
}

// variables is what a stack that has vars somewhere knows of them.
type variables struct {
	// declared has the names of all environments, and perCluster those that a cluster of the chosen one sets.
	declared, perCluster map[string]bool
	// common holds those of the stack and of the chosen environment.
	common []variablesSpec
	given  map[string]string
}

// readVariables reads them ahead of the rest of the file, which may use them. It returns nil if there are none.
func (l *loader) readVariables(root *yaml.Node) *variables {
	found, some := &variables{declared: map[string]bool{}, perCluster: map[string]bool{}}, false
	read := func(parent *yaml.Node) (spec variablesSpec) {
		n := yamlfile.Get(parent, "vars")
		if some = some || n != nil; !yamlfile.IsNull(n) {
			decoder{loader: l, at: position{l.root, n.Line}, key: "vars"}.decode(n, reflect.ValueOf(&spec).Elem())
		}
		for name := range spec {
			found.declared[name] = true
		}
		return spec
	}
	found.common = []variablesSpec{read(root)}
	for _, env := range yamlfile.Entries(yamlfile.Get(root, "environments")) {
		spec, chosen := read(env.Value), env.Key.Value == l.Environment
		if chosen {
			found.common = append(found.common, spec)
		}
		if clusters := yamlfile.Get(env.Value, "clusters"); clusters != nil && clusters.Kind == yaml.SequenceNode {
			for _, cluster := range clusters.Content {
				for name := range read(cluster) {
					found.perCluster[name] = found.perCluster[name] || chosen
				}
			}
		}
	}
	if found.given = l.givenVariables(found.declared); !some {
		return nil
	}
	return found
}

// givenVariables lays the flags over what is carried. What the stack no longer declares is not carried.
func (l *loader) givenVariables(declared map[string]bool) map[string]string {
	given := map[string]string{}
	maps.Copy(given, l.CarriedVars)
	maps.DeleteFunc(given, func(name, _ string) bool { return !declared[name] })
	for i, argument := range l.Vars {
		switch name, value, ok := strings.Cut(argument, "="); {
		case !ok || !variableName.MatchString(name):
			l.report(fmt.Sprintf("--var #%d", i+1), 0, "is not NAME=VALUE")
		case !declared[name]:
			hint := l.suggest(name, slices.Sorted(maps.Keys(declared)), fmt.Sprintf("declare it with vars: {%s: null}", name))
			l.report("--var", 0, fmt.Sprintf("the stack has no variable %q: %s", name, hint))
		default:
			given[name] = value
		}
	}
	return given
}

// scope is one place, at which each reference has one meaning. Its empty names are not known there.
type scope struct {
	*loader
	cluster            *clusterSpec
	release, namespace string

	known map[string]meaning
	// pending has the variables that are being worked out.
	pending []string
}

// meaning is what a reference comes to in a scope.
type meaning struct {
	vars.Value
	// uses has the variables that went into it.
	uses []string
	// given says that its value has come from outside the file.
	given bool
	err   error
}

// noValueError is a variable that only a flag can give, which need not be done where nothing will use it.
type noValueError struct{ error }

var builtIn = []string{"helmflow.environment", "helmflow.cluster", "helmflow.release", "helmflow.namespace"}

// checkReference finds what is wrong with a name wherever it stands.
func (l *loader) checkReference(name string) error {
	switch variable, isVariable := strings.CutPrefix(name, "vars."); {
	case isVariable && !l.variables.declared[variable]:
		return fmt.Errorf("$(%s) is not declared: %s", name,
			l.suggest(variable, slices.Sorted(maps.Keys(l.variables.declared)), fmt.Sprintf("add it under vars, or write $$(%s) for that text", name)))
	case !isVariable && !slices.Contains(builtIn, name):
		return fmt.Errorf("$(%s) is unknown: %s", name, l.suggest(name, builtIn, "there are "+strings.Join(builtIn, ", ")))
	}
	return nil
}

func (s *scope) lookup(name string) meaning {
	m, ok := s.known[name]
	if ok {
		return m
	}
	if variable, isVariable := strings.CutPrefix(name, "vars."); isVariable && s.variables.declared[variable] {
		m = s.variable(variable)
	} else if m.err = s.checkReference(name); m.err == nil {
		m.Text, m.err = s.builtIn(name)
	}
	if s.known == nil {
		s.known = map[string]meaning{}
	}
	s.known[name] = m
	return m
}

func (s *scope) builtIn(name string) (string, error) {
	switch {
	case name == "helmflow.environment" && s.Environment != "":
		return s.Environment, nil
	case name == "helmflow.cluster" && s.cluster != nil && s.Environment != "":
		return string(s.cluster.Name), nil
	case name == "helmflow.release" && s.release != "":
		return s.release, nil
	case name == "helmflow.namespace" && s.namespace != "":
		return s.namespace, nil
	case name == "helmflow.environment", name == "helmflow.cluster" && s.Environment == "":
		return "", noValueError{fmt.Errorf("$(%s) has no value without an environment: add environments to the stack, and pass -e", name)}
	}
	return "", fmt.Errorf("$(%s) is not known in this field: write the name out, or use a variable", name)
}

func (s *scope) variable(name string) meaning {
	var winner, typed variableSpec
	layers := s.variables.common
	if s.cluster != nil {
		layers = append(slices.Clip(layers), s.cluster.Vars)
	}
	for _, layer := range layers {
		if spec, ok := layer[name]; ok {
			if winner = spec; spec.node != nil {
				typed = spec
			}
		}
	}
	text, given := s.variables.given[name]
	var unkept error
	if !given && s.Running != nil {
		text, given, unkept = s.kept(name, winner.node == nil && (s.cluster != nil || !s.variables.perCluster[name]))
	}
	m := meaning{Value: vars.Value{Text: text}, given: given, err: unkept}
	switch {
	case unkept != nil:
	case given:
		m.Typed, m.err = givenType(name, text, typed)
	case s.cluster == nil && s.variables.perCluster[name]:
		m.err = fmt.Errorf("$(vars.%s) is set for each cluster, and this field is the same for all: set it for the environment", name)
	case winner.node == nil && s.Environment != "":
		m.err = noValueError{fmt.Errorf("$(vars.%s) has no value: pass --var %[1]s=VALUE, or --keep-vars for the one that runs, or set it under vars; to promote, deploy with --from ENV or --lock FILE", name)}
	case winner.node == nil:
		m.err = noValueError{fmt.Errorf("$(vars.%s) has no value: pass --var %[1]s=VALUE, or set it under vars", name)}
	case slices.Contains(s.pending, name) || len(s.pending) == maxVarDepth:
		m.err = fmt.Errorf("$(vars.%s) at %s refers to itself, or through more than %d others: write one of them out", name, winner.at, maxVarDepth)
	default:
		m = s.evaluate(name, winner)
	}
	if m.uses = append(m.uses, name); m.err == nil && len(m.Text) > maxVariable {
		m.Text, m.err = "", fmt.Errorf("$(vars.%s) is longer than the limit of %d KiB: put it into a file, under valuesFrom", name, maxVariable>>10)
	}
	return m
}

func (s *scope) evaluate(name string, spec variableSpec) (m meaning) {
	if !vars.Mentioned(spec.node.Value) {
		return meaning{Value: vars.Value{Text: spec.node.Value, Typed: typeOf(spec.node) != ""}}
	}
	s.pending = append(s.pending, name)
	defer func() { s.pending = s.pending[:len(s.pending)-1] }()
	filler := vars.Filler{Fault: func(_ int, message string) { m.err = errors.New(message) }, Lookup: func(name string, _ int) (vars.Value, bool) {
		inner := s.lookup(name)
		if m.uses = union(m.uses, inner.uses); inner.err != nil {
			m.err = inner.err
		}
		return inner.Value, inner.err == nil
	}}
	m.Value = filler.Scalar(spec.node)
	return m
}

// typeOf returns "number", "boolean" or nothing. As in Helm's values, yes and no are booleans.
func typeOf(n *yaml.Node) string {
	_, isBoolean := booleans[strings.ToLower(n.Value)]
	switch {
	case n.Style != 0:
	case isBoolean:
		return "boolean"
	case n.ShortTag() == "!!int", n.ShortTag() == "!!float":
		return "number"
	}
	return ""
}

func givenType(name, text string, declared variableSpec) (typed bool, err error) {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
		return false, fmt.Errorf("$(vars.%s) was given with a control character, such as a carriage return, or is not UTF-8: remove it", name)
	}
	if declared.node == nil || typeOf(declared.node) == "" {
		return false, nil
	}
	if want := typeOf(declared.node); typeOf(&yaml.Node{Kind: yaml.ScalarNode, Value: text}) != want {
		return false, fmt.Errorf("$(vars.%s) was given as %q, and is a %s at %s: give one, or put the declared value in quotes", name, text, want, declared.at)
	}
	return true, nil
}

func union(set, more []string) []string {
	for _, item := range more {
		if !slices.Contains(set, item) {
			set = append(slices.Clip(set), item)
		}
	}
	return set
}

// commonVars returns the variables that have one value for all of the environment.
func (l *loader) commonVars() map[string]string {
	if l.variables == nil {
		return nil
	}
	all := map[string]string{}
	for name := range l.variables.declared {
		if m := l.everywhere.lookup("vars." + name); m.err == nil {
			all[name] = m.Text
		}
	}
	return all
}
