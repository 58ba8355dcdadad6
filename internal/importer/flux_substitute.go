package importer

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/importer/envsubst"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// scope holds the variables of one Kustomization's postBuild. A nil scope substitutes nothing.
type scope struct {
	c      *conversion
	values map[string]string
	// absent are the entries of substituteFrom whose objects only the cluster has.
	absent []absentSource
}

type absentSource struct {
	kind, key string
	optional  bool
}

// scopeOf follows Flux's precedence: later entries of substituteFrom win, and substitute wins over all.
// Of a Secret it reads only the keys.
func (f *follower) scopeOf(ks *kustomization) *scope {
	postBuild, s := ks.get("spec", "postBuild"), &scope{c: f.c, values: map[string]string{}}
	for _, reference := range postBuild.get("substituteFrom").items() {
		kind, key, optional := reference.get("kind").text(), ks.namespace()+"/"+reference.get("name").text(), reference.get("optional").flag(false)
		source, found := f.lookUp(kind, key)
		switch {
		case kind != "ConfigMap" && kind != "Secret":
			reference.get("kind").fail("expected ConfigMap or Secret")
		case !found:
			if s.absent = append(s.absent, absentSource{kind, key, optional}); len(s.values) > 0 || optional {
				f.c.warn("%s %s is not in the input, and is taken to override no variable of an earlier source, nor a default if it is optional: if it does, pass it too", kind, key)
			}
		case kind == "Secret" || isEncrypted(source.Node):
			for _, name := range slices.Concat(source.get("data").keys(), source.get("stringData").keys()) {
				s.values[name] = f.c.vars.standIn(unknown{name: name, kind: kind, key: key, secret: true})
			}
		default:
			s.addAll(source.get("data"))
		}
	}
	s.addAll(postBuild.get("substitute"))
	for name := range s.values {
		f.c.vars.round.defined[name] = true
	}
	if always := postBuild.get("substituteStrategy").text() == "Always"; !always && len(s.values)+len(s.absent) == 0 {
		return nil
	}
	return s
}

func (s *scope) addAll(variables node) {
	for _, name := range variables.keys() {
		s.values[name] = strings.ReplaceAll(variables.get(name).text(), "\n", "")
	}
}

// value returns a variable's value, or a stand-in if only the cluster knows it.
func (s *scope) value(r envsubst.Reference) (value string, defined bool) {
	if given, found := s.c.options.Vars[r.Name]; found {
		if s.c.vars.asked[r.Name] = true; given == nil {
			return s.c.vars.standIn(unknown{name: r.Name, deferred: true}), true
		}
		return *given, true
	}
	if value, defined = s.values[r.Name]; defined {
		return value, true
	}
	sources := slices.DeleteFunc(slices.Clone(s.absent), func(source absentSource) bool { return source.optional && r.HasDefault() })
	if len(sources) == 0 {
		return "", false
	}
	u := unknown{name: r.Name}
	var names []string
	for _, source := range sources {
		names, u.secret = append(names, source.kind+" "+source.key), u.secret || source.kind == "Secret"
	}
	if len(sources) == 1 && !sources[0].optional && !r.HasDefault() {
		u.kind, u.key = sources[0].kind, sources[0].key
	} else {
		u.candidates = strings.Join(names, " or ")
	}
	return s.c.vars.standIn(u), true
}

// substitute does what Flux does: it replaces in the object's text, and parses that anew. So a value can
// change a field's type or its shape. It then finds the places where a reference to vars gives the same.
func (s *scope) substitute(o *node, built []byte) error {
	if s == nil || o.hasMark("substitute", "disabled") {
		return nil
	}
	if o.object.substituted = true; !bytes.Contains(built, []byte("$")) {
		return nil
	}
	var undefined []string
	expand := func(marked bool) (*yaml.Node, error) {
		return expandObject(built, func(r envsubst.Reference) string {
			value, defined := s.value(r)
			switch {
			case !defined && !r.HasDefault():
				undefined = append(undefined, r.Name)
			case standIn.MatchString(value) && !r.Verbatim():
				return s.c.vars.standIn(s.c.vars.unknownsIn(value)[0].changed())
			case marked && r.Verbatim() && value != "" && !standIn.MatchString(value):
				return s.c.vars.marker(r.Name, value)
			}
			return r.Apply(value)
		})
	}
	root, err := expand(false)
	if err != nil {
		return err
	}
	if marked, err := expand(true); err == nil {
		s.c.vars.align(root, marked)
	}
	if slices.Sort(undefined); len(undefined) > 0 {
		s.c.warn("%s: no variable defines %s, so Flux puts nothing there, or refuses the object if it is strict: to give a value, import with --var",
			o.place(), strings.Join(slices.Compact(undefined), ", "))
	}
	o.Node, o.object.Root = root, root
	return nil
}

func expandObject(built []byte, resolve func(envsubst.Reference) string) (*yaml.Node, error) {
	expanded, err := envsubst.Expand(string(built), resolve)
	if err != nil {
		return nil, err
	}
	// This parser comes first as it has limits.
	root, err := yamlfile.First([]byte(expanded))
	var data []byte
	if err == nil {
		data, err = helmyaml.YAMLToJSON([]byte(expanded))
	}
	if err == nil {
		data, err = helmyaml.JSONToYAML(data)
	}
	if err != nil || root == nil {
		return nil, errors.New("with its variables it is not valid YAML, which Flux refuses too: check their values")
	}
	return yamlfile.First(data)
}

// warnOfUnsubstituted points at another Kustomization's variable in an object whose own has none.
// Some clusters add postBuild with a webhook, which no file shows.
func (v *variables) warnOfUnsubstituted(o node) {
	if o.object.substituted || o.hasMark("substitute", "disabled") || len(v.round.defined) == 0 {
		return
	}
	o.walk(func(at node, _ bool) {
		for _, match := range substitution.FindAllStringSubmatch(at.Value, -1) {
			if v.round.defined[match[1]] {
				at.warn("${%s} stays as it is, since Kustomization %s has no variables: if it gets them in the cluster, add that postBuild and import again", match[1], o.object.owner.key())
			}
		}
	})
}

// hasMark reports whether an object has one of kustomize-controller's switches, as a label or an annotation.
func (n node) hasMark(name, value string) bool {
	return slices.ContainsFunc([]string{"labels", "annotations"}, func(key string) bool {
		return strings.EqualFold(yamlfile.Text(n.Node, "metadata", key, fluxMarkPrefix+name), value)
	})
}

const fluxMarkPrefix = "kustomize.toolkit.fluxcd.io/"

// isLeftAlone reports whether a Kustomization builds the object, but does not apply it.
func isLeftAlone(o node) bool {
	return o.object.owner != nil && (o.hasMark("reconcile", "disabled") || o.hasMark("ssa", "Ignore"))
}
