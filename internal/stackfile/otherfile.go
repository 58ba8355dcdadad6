package stackfile

import (
	"reflect"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// FileKind is another kind of file that has the stack file's apiVersion and syntax.
type FileKind struct {
	// Name is what messages call it, and Key a field that each such file has at its top.
	Name, Key string
	MaxSize   int
}

// Read fills a struct with yaml tags from a file, by the rules of a stack file. The error is Faults.
func (k FileKind) Read(path string, into any) error {
	l := &loader{root: &source{name: path}, reported: map[Fault]bool{}}
	data, err := yamlfile.ReadFile(path, k.MaxSize)
	root, parsed := l.parse(l.root, data, err)
	version := yamlfile.Get(root, "apiVersion")
	switch {
	case !parsed:
	case version != nil && version.Value != apiVersion:
		l.decodeFile(l.root, "apiVersion", version, reflect.ValueOf(new(formatVersion)).Elem())
	case yamlfile.Get(root, k.Key) == nil:
		l.report(path, 0, "is not a "+k.Name+", which has apiVersion: "+apiVersion+" and "+k.Key)
	default:
		l.decodeFile(l.root, k.Name, root, reflect.ValueOf(into).Elem())
	}
	if len(l.faults) > 0 {
		return l.sortedFaults()
	}
	return nil
}
