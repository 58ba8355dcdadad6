package stackfile

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/stackfile/vars"
)

// A reference means something else for each cluster and release. So the first reading of a file leaves the
// parts that hold settings or a repository incomplete, and each is read again for every scope that makes a difference.

// filling is what has come of the references in one field or file.
type filling struct {
	// uses has the variables that went into it.
	uses []string
	// missing are its references without a value. They are faults only where it is needed.
	missing []Fault
}

func (f *filling) add(more *filling) {
	if f != nil && more != nil {
		f.uses, f.missing = union(f.uses, more.uses), append(slices.Clip(f.missing), more.missing...)
	}
}

func (l *loader) reportMissing(f *filling) {
	for i := 0; f != nil && i < len(f.missing); i++ {
		l.report(f.missing[i].File, f.missing[i].Line, f.missing[i].Message)
	}
}

// reader looks references up for one reading of a text. Its zero value stands for a stack without variables.
type reader struct {
	scope *scope
	// asked gathers the names that were looked up.
	asked *[]string
	// defers says that they are only checked.
	defers  bool
	filling *filling
}

func (r reader) filler(file *source) *vars.Filler {
	return &vars.Filler{
		Fault: func(line int, message string) { r.scope.report(file.name, line, message) },
		Lookup: func(name string, line int) (vars.Value, bool) {
			if r.asked != nil {
				*r.asked = union(*r.asked, []string{name})
			}
			if r.defers {
				if err := r.scope.checkReference(name); err != nil {
					r.scope.report(file.name, line, err.Error())
				}
				return vars.Value{}, false
			}
			m := r.scope.lookup(name)
			if _, missing := errors.AsType[noValueError](m.err); missing {
				r.filling.add(&filling{missing: []Fault{{file.name, line, m.err.Error()}}})
			} else if m.err != nil {
				r.scope.report(file.name, line, m.err.Error())
			}
			r.filling.add(&filling{uses: m.uses})
			return m.Value, m.err == nil
		},
	}
}

// fill returns a node with its references replaced, and whether all could be.
func (d decoder) fill(n *yaml.Node, escape func(string) string) (*yaml.Node, bool) {
	if d.scope == nil {
		return n, true
	}
	filler := d.filler(d.at.source)
	filler.Escape = escape
	n = filler.Node(n)
	return n, !filler.Incomplete
}

// forAll returns the decoder for a name, which is the same for every cluster.
func (d decoder) forAll() decoder {
	if d.scope != nil {
		d.reader = reader{scope: d.everywhere, filling: &d.everywhereFilling}
	}
	return d
}

// readings keeps what a text has come to, for each scope that makes a difference to it.
type readings[T any] struct {
	// names are all that any reading has looked up. A result depends on nothing else.
	names   []string
	results map[string]T
}

func (r *readings[T]) get(s *scope, read func(reader) T) T {
	if result, ok := r.results[s.key(r.names)]; ok {
		return result
	}
	known := len(r.names)
	result := read(reader{scope: s, asked: &r.names, filling: &filling{}})
	if r.results == nil || len(r.names) > known {
		r.results = map[string]T{}
	}
	r.results[s.key(r.names)] = result
	return result
}

func (s *scope) key(names []string) string {
	var key strings.Builder
	for _, name := range names {
		m := s.lookup(name)
		fmt.Fprintf(&key, "%q %t %q %v\n", m.Text, m.Typed, m.uses, m.err)
	}
	return key.String()
}

// deferred is embedded in the parts that are read again. Its function is nil in one without references.
type deferred struct {
	again func(*scope) reflect.Value
	// filling is that of the whole part, once it has been read again.
	filling *filling
}

type part interface{ part() *deferred }

func (p *deferred) part() *deferred { return p }

// decodePart is decodeStruct for such a part, in the first reading.
func (d decoder) decodePart(n *yaml.Node, v reflect.Value, p *deferred) bool {
	var names []string
	first := d
	first.inPart, first.reader = true, reader{scope: d.scope, asked: &names, defers: true}
	ok := first.decodeStruct(n, v)
	if len(names) > 0 {
		var made readings[reflect.Value]
		p.again = func(s *scope) reflect.Value {
			return made.get(s, func(r reader) reflect.Value {
				again, fresh := first, reflect.New(v.Type())
				again.reader = r
				d.spend(releaseEntries + weight(n))
				again.decodeStruct(n, fresh.Elem())
				fresh.Interface().(part).part().filling = r.filling
				return fresh
			})
		}
	}
	return ok
}

// weight is about a tenth of the nodes in a tree, not counting aliases.
func weight(n *yaml.Node) (total int) {
	for _, child := range n.Content {
		total += weight(child)
	}
	return total + len(n.Content)/10
}

// in returns the settings as they are in a scope.
func (s *settings) in(at *scope) *settings {
	if s.again == nil {
		return s
	}
	filled := s.again(at).Interface().(interface{ own() *settings }).own()
	at.checkSettings(filled)
	return filled
}

func (s *settings) own() *settings { return s }

// eachFilling visits what has come of the references in a struct's fields, with the name of the topmost field.
func eachFilling(v reflect.Value, key string, visit func(key string, f *filling)) {
	if field, ok := v.Interface().(interface{ filled() *filling }); ok {
		if field.filled() != nil {
			visit(key, field.filled())
		}
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for _, m := range membersOf(v.Type()) {
			if member := v.FieldByIndex(m.index); !member.IsZero() {
				eachFilling(member, cmp.Or(key, m.name), visit)
			}
		}
	case reflect.Slice, reflect.Map:
		for _, item := range v.Seq2() {
			eachFilling(item, key, visit)
		}
	}
}
