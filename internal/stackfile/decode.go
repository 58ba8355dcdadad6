package stackfile

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/stackfile/vars"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// decoder fills the types of the format from YAML nodes. Unlike the library's,
// it goes on after a fault, keeps positions, and takes text as it was written,
// so that version 1.10 stays 1.10.
type decoder struct {
	*loader
	at position
	// key is the nearest key above the node, for messages.
	key string
	reader
	// inPart says that the node lies in a part that is read for each scope.
	inPart bool
}

// selfDecoder is a type with a syntax of its own.
type selfDecoder interface {
	decode(d decoder, n *yaml.Node) bool
}

// checker is a type with rules beyond its syntax. It returns what is wrong, or "".
type checker interface{ check(d decoder) error }

// fail reports a fault in the current key's value, and returns false.
func (d decoder) fail(format string, args ...any) bool {
	d.fault(d.at, "%s: %s", d.key, fmt.Sprintf(format, args...))
	return false
}

func (d decoder) under(key *yaml.Node) decoder {
	d.at.line, d.key = key.Line, key.Value
	return d
}

// decode reports whether n fits v without a fault.
func (d decoder) decode(n *yaml.Node, v reflect.Value) bool {
	n = yamlfile.Resolve(n)
	target := v.Addr().Interface()
	if _, itself := target.(interface{ fillsItself() }); !itself && n.Kind == yaml.ScalarNode {
		var complete bool
		if n, complete = d.fill(n, nil); !complete {
			return false
		}
	}
	if self, ok := target.(selfDecoder); ok {
		return self.decode(d, n)
	}
	var ok bool
	switch v.Kind() {
	case reflect.Struct:
		if p, is := target.(part); is && d.scope != nil && !d.inPart {
			ok = d.decodePart(n, v, p.part())
		} else {
			ok = d.decodeStruct(n, v)
		}
	case reflect.Map:
		ok = d.decodeMap(n, v)
	case reflect.Slice:
		ok = d.decodeList(n, v)
	default:
		ok = d.decodeScalar(n, v)
	}
	if c, checks := target.(checker); ok && checks {
		if problem := c.check(d); problem != nil && d.scope == nil && vars.Mentioned(n.Value) {
			return d.fail("%v; %s", problem, needsVars)
		} else if problem != nil {
			return !errors.Is(problem, errIncomplete) && d.fail("%v", problem)
		}
	}
	return ok
}

func (d decoder) expected(what string, n *yaml.Node) bool {
	found := "a single value"
	switch {
	case n.Kind == yaml.MappingNode && len(n.Content) > 0 && n.Content[0].Kind == yaml.MappingNode:
		found = "a {{ template }}, and a stack file is not templated"
	case n.Kind == yaml.MappingNode:
		found = "a map"
	case n.Kind == yaml.SequenceNode:
		found = "a list"
	case yamlfile.IsNull(n):
		found = "nothing"
	}
	return d.fail("expected %s, but found %s", what, found)
}

// eachEntry visits the entries of a map, and refuses repeated keys.
func (d decoder) eachEntry(n *yaml.Node, visit func(d decoder, value *yaml.Node) bool) bool {
	ok := true
	lines := map[string]int{}
	for _, entry := range yamlfile.Entries(n) {
		inner := d.under(entry.Key)
		switch first, repeated := lines[inner.key]; {
		case entry.Key.Kind != yaml.ScalarNode:
			inner.key = d.key
			ok = inner.fail("a key is a map or a list, as in a {{ template }}: a stack file is not templated")
		case entry.Key.Tag == "!!merge":
			ok = inner.fail("a merge key takes a map or a list of maps")
		case repeated:
			ok = inner.fail("is already set on line %d: keep one of the two", first)
		default:
			lines[inner.key] = entry.Key.Line
			ok = visit(inner, entry.Value) && ok
		}
	}
	return ok
}

func (d decoder) decodeStruct(n *yaml.Node, v reflect.Value) bool {
	members := membersOf(v.Type())
	if n.Kind != yaml.MappingNode && !yamlfile.IsNull(n) {
		return d.expected(fmt.Sprintf("a map with fields such as %q", members[0].name), n)
	}
	given := make([]bool, len(members))
	ok := d.eachEntry(n, func(d decoder, value *yaml.Node) bool {
		i := slices.IndexFunc(members, func(m member) bool { return m.name == d.key })
		switch {
		case i < 0:
			return d.unknownField(v.Type())
		case yamlfile.IsNull(value):
			return true
		}
		if t := v.Type(); d.key == "name" && (t == reflect.TypeFor[releaseSpec]() || t == reflect.TypeFor[repositorySpec]()) {
			d = d.forAll()
		}
		given[i] = value.Value != "" || len(value.Content) > 0 || value.Kind == yaml.MappingNode
		return d.decode(value, v.FieldByIndex(members[i].index))
	})
	for i, m := range members {
		if !m.required || given[i] {
			continue
		}
		if m.name == "apiVersion" {
			ok = d.fail(`"apiVersion" is missing: add "apiVersion: %s"`, apiVersion)
		} else {
			ok = d.fail("%q is missing or empty: add it", m.name)
		}
	}
	return ok
}

// foreignFields are what users of Helm and helmfile will try.
var foreignFields = map[string]string{
	"atomic":    "write onUpgradeFailure: rollback and onInstallFailure: uninstall",
	"dependsOn": `did you mean "needs"?`,
	"force":     `did you mean "forceReplace"?`,
	"installed": "write state: absent to uninstall a release",
	"enabled":   "write state: ignored to leave a release alone",
	"secrets":   "list SOPS files under values",
	"username":  "credentials stay out of the file, so write auth: {usernameEnv: NAME, passwordEnv: NAME}",
	"password":  "credentials stay out of the file, so write auth: {usernameEnv: NAME, passwordEnv: NAME}",
}

func (d decoder) unknownField(t reflect.Type) bool {
	isFile := t == reflect.TypeFor[stackSpec]() || t == reflect.TypeFor[includedSpec]()
	if isFile && strings.HasPrefix(d.key, "x-") {
		return true // A place for anchors.
	}
	var names []string
	for _, m := range membersOf(t) {
		names = append(names, m.name)
	}
	hint := d.suggest(d.key, names, cmp.Or(foreignFields[d.key], "the fields here are "+strings.Join(names, ", ")))
	switch {
	case t == reflect.TypeFor[includedSpec]() && slices.Contains([]string{"name", "vars", "include", "environments", "checks", "notify"}, d.key):
		hint = "only the main stack file has it"
	case d.key == "url" && t == reflect.TypeFor[slackSpec]():
		hint = "Slack's URL is a secret and stays out of the file, so write urlEnv: NAME"
	case d.key == "windows":
		hint = "only an environment has it"
	case d.key == "vars":
		hint = "only the stack, an environment and a cluster have it"
	case t == reflect.TypeFor[settings]() && d.key == "name":
		hint = "only an entry of the top-level releases has it"
	}
	d.fault(d.at, "unknown field %q: %s", d.key, hint)
	return false
}

func (d decoder) decodeMap(n *yaml.Node, v reflect.Value) bool {
	if n.Kind != yaml.MappingNode {
		return d.expected("a map (name: ...)", n)
	}
	v.Set(reflect.MakeMap(v.Type()))
	return d.eachEntry(n, func(d decoder, value *yaml.Node) bool {
		if v.Type().Elem() == reflect.TypeFor[field[environmentSpec]]() && d.key != d.Environment && d.scope != nil {
			d.reader = reader{scope: d.scope, defers: true} // Another environment's variables need not have values now.
		}
		key, named := d.fill(&yaml.Node{Kind: yaml.ScalarNode, Value: d.key, Line: d.at.line}, nil)
		item := reflect.New(v.Type().Elem()).Elem()
		ok := d.decode(value, item)
		if named && v.MapIndex(reflect.ValueOf(key.Value)).IsValid() {
			return d.fail("with its variables replaced, this is a second %q: keep one of the two", key.Value)
		} else if named {
			v.SetMapIndex(reflect.ValueOf(key.Value), item)
		}
		return ok && named
	})
}

func (d decoder) decodeList(n *yaml.Node, v reflect.Value) bool {
	if n.Kind != yaml.SequenceNode {
		return d.expected(`a list (start each item with "- ")`, n)
	}
	if len(n.Content) > maxReleases {
		return d.fail("has more than the limit of %d items: split the stack", maxReleases)
	}
	ok := true
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		d.at.line = item.Line
		ok = d.decode(item, v.Index(i)) && ok
	}
	return ok
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

func (d decoder) decodeScalar(n *yaml.Node, v reflect.Value) bool {
	if n.Kind != yaml.ScalarNode || yamlfile.IsNull(n) {
		return d.expected("a single value", n)
	}
	switch v.Kind() {
	case reflect.Bool:
		value, ok := booleans[strings.ToLower(n.Value)]
		if !ok {
			return d.fail("expected true or false, but found %q", n.Value)
		}
		v.SetBool(value)
	case reflect.Int:
		value, err := strconv.ParseUint(n.Value, 10, 31)
		if err != nil {
			return d.fail("expected a whole number, 0 or more, but found %q", n.Value)
		}
		v.SetInt(int64(value))
	default:
		if words := choices[v.Type()]; words != nil && !slices.Contains(words, n.Value) {
			return d.fail("%q is not allowed: %s", n.Value, d.suggest(n.Value, words, "write "+strings.Join(words, " or ")))
		}
		v.SetString(n.Value)
	}
	return true
}
