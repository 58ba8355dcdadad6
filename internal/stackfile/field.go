package stackfile

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/stackfile/vars"
)

// source is a file of the stack. Its name is as the user would type it, and dir
// is where its relative paths start.
type source struct{ name, dir string }

type position struct {
	source *source
	line   int
}

func (p position) String() string { return fmt.Sprintf("%s:%d", p.source.name, p.line) }

// path resolves a path that was written here.
func (p position) path(written string) string {
	if filepath.IsAbs(written) {
		return filepath.Clean(written)
	}
	return filepath.Join(p.source.dir, written)
}

// field is a value that knows whether and where it was written.
type field[T any] struct {
	value T
	at    position
	// broken says that a fault has been reported, so that no second one follows from it.
	// It is also set while a reference in the value has not been replaced.
	broken bool
	// written is the text of a single value that has references.
	written string
	filling *filling
}

func (f field[T]) filled() *filling { return f.filling }

func (f field[T]) isSet() bool { return f.at.source != nil }

func (f field[T]) usable() bool { return f.isSet() && !f.broken }

func (*field[T]) fillsItself() {}

func (f *field[T]) decode(d decoder, n *yaml.Node) bool {
	outer := d.filling
	if d.scope != nil {
		if d.filling = new(filling); vars.Mentioned(n.Value) {
			f.written = n.Value
		}
	}
	f.at = d.at
	f.broken = !d.decode(n, reflect.ValueOf(&f.value).Elem())
	if d.scope != nil && len(d.filling.uses)+len(d.filling.missing) > 0 {
		f.filling = d.filling
		outer.add(f.filling)
	}
	return !f.broken
}

// overlay applies src to dst, by the rules that the type settings states. It
// writes to no slice or map that either held before.
func overlay(dst, src reflect.Value) {
	for _, m := range membersOf(dst.Type()) {
		to, from := dst.FieldByIndex(m.index), src.FieldByIndex(m.index)
		switch {
		case from.IsZero():
		case to.IsZero(), m.replaces:
			to.Set(from)
		case to.Kind() == reflect.Slice:
			to.Set(reflect.AppendSlice(to.Slice3(0, to.Len(), to.Len()), from))
		case to.Kind() == reflect.Map:
			merged := reflect.MakeMap(to.Type())
			for _, part := range []reflect.Value{to, from} {
				for key, value := range part.Seq2() {
					merged.SetMapIndex(key, value)
				}
			}
			to.Set(merged)
		default:
			overlay(to, from)
		}
	}
}

// member is one key of a struct of the format.
type member struct {
	name     string
	index    []int
	required bool
	replaces bool
}

var memberCache sync.Map

func membersOf(t reflect.Type) []member {
	if cached, ok := memberCache.Load(t); ok {
		return cached.([]member)
	}
	var members []member
	for _, f := range reflect.VisibleFields(t) {
		if tag, ok := f.Tag.Lookup("yaml"); ok {
			name, required := strings.CutSuffix(tag, ",required")
			members = append(members, member{name, f.Index, required, f.Type.Implements(reflect.TypeFor[interface{ isSet() bool }]())})
		}
	}
	memberCache.Store(t, slices.Clip(members))
	return members
}
