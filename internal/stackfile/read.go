package stackfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/stackfile/vars"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// declaration is a release as its file wrote it.
type declaration struct {
	field[releaseSpec]
	defaults *settings
}

// readRoot parses the main file. It returns nil after a fault.
func (l *loader) readRoot() *yaml.Node {
	l.root = &source{name: l.Path, dir: filepath.Dir(l.Path)}
	var data []byte
	var err error
	if l.Path == "-" {
		l.root.name, err = "stdin", errors.New("there is nothing to read")
		if l.Stdin != nil {
			data, err = yamlfile.ReadAll(l.Stdin, maxFileSize)
			l.Stdin = nil
		}
	} else if data, err = yamlfile.ReadFile(l.Path, maxFileSize); errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: create the stack file, or name another with -f", err)
	}
	root, ok := l.parse(l.root, data, err)
	if ok && yamlfile.Text(root, "apiVersion") != apiVersion {
		ok = l.refuseOtherKind(root)
	}
	if !ok {
		return nil
	}
	return root
}

// readStack reads the main file and those that it includes. It returns nil if
// one cannot be parsed, since most faults found after that would be false.
func (l *loader) readStack() *stackSpec {
	root := l.readRoot()
	if root == nil {
		return nil
	}
	var stack stackSpec
	if l.variables = l.readVariables(root); l.variables != nil {
		l.everywhere = &scope{loader: l}
	}
	l.decodeFile(l.root, "stack file", root, reflect.ValueOf(&stack).Elem())
	l.declare(&stack.content)
	l.declareChecks(stack.Checks)
	if !l.include(stack.Include) {
		return nil
	}
	if len(l.declared) > maxReleases {
		l.fault(position{source: l.root}, "the stack has more than the limit of %d releases: split it", maxReleases)
		return nil
	}
	if len(l.declared) == 0 && len(l.faults) == 0 {
		l.fault(position{l.root, root.Line}, "the stack has no releases: add some under releases")
	}
	return &stack
}

func (l *loader) decodeFile(file *source, what string, root *yaml.Node, v reflect.Value) {
	decoder{loader: l, at: position{file, root.Line}, key: what, reader: reader{scope: l.everywhere, filling: &l.everywhereFilling}}.decode(root, v)
	l.reportMissing(&l.everywhereFilling)
}

// refuseOtherKind gives one fault for a file that is no stack at all, not one for each field.
func (l *loader) refuseOtherKind(root *yaml.Node) bool {
	switch {
	case root == nil:
		l.fault(position{source: l.root}, "is empty: a stack file has apiVersion: %s, a name and releases", apiVersion)
	case root.Kind != yaml.MappingNode, yamlfile.Get(root, "kind") != nil, yamlfile.Get(root, "helmDefaults") != nil:
		l.fault(position{l.root, root.Line}, "is not a stack file, which starts with apiVersion: %s; helmflow import converts the files of helmfile, Flux and k3s", apiVersion)
	default:
		return true
	}
	return false
}

// parse returns the file's one document, which is nil in an empty file.
func (l *loader) parse(file *source, data []byte, err error) (root *yaml.Node, ok bool) {
	if l.stackSize += len(data); l.stackSize > maxStackSize {
		err = fmt.Errorf("the stack's files together exceed the limit of %d MiB: split the stack", maxStackSize>>20)
	}
	if err == nil {
		data, err = yamlfile.Normalize(data)
	}
	var roots []*yaml.Node
	if err == nil {
		roots, err = yamlfile.Documents(data)
	}
	switch textErr, located := errors.AsType[*yamlfile.Error](err); {
	case located:
		l.report(file.name, textErr.Line, textErr.Message)
	case err != nil:
		l.report(file.name, 0, err.Error())
	case len(roots) > 1:
		l.report(file.name, roots[1].Line, "a second YAML document starts here: remove the --- above it, or move it to a file under include")
	case len(roots) == 1:
		return roots[0], true
	default:
		return nil, true
	}
	return nil, false
}

func (l *loader) declare(c *content) {
	l.checkSettings(&c.Defaults)
	for _, release := range c.Releases {
		l.checkSettings(&release.value.settings)
		if release.value.Name.isSet() {
			l.declared = append(l.declared, declaration{release, &c.Defaults})
		}
	}
	for _, spec := range c.Repositories {
		l.declareRepository(spec)
	}
}

func (l *loader) include(patterns []field[string]) bool {
	ok := true
	seen := map[string]bool{absolute(l.Path): true}
	for _, pattern := range patterns {
		paths := l.expand(pattern)
		ok = ok && len(paths) > 0
		for _, path := range paths {
			if seen[absolute(path)] || l.stackSize > maxStackSize {
				continue
			}
			seen[absolute(path)] = true
			file := &source{name: path, dir: filepath.Dir(path)}
			data, err := yamlfile.ReadFile(path, maxFileSize)
			root, parsed := l.parse(file, data, err)
			if ok = ok && parsed; root != nil {
				var included includedSpec
				l.decodeFile(file, "included file", root, reflect.ValueOf(&included).Elem())
				l.declare(&included.content)
			}
		}
	}
	return ok
}

// literalGlob keeps the characters of a directory's name from acting as wildcards.
var literalGlob = strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]")

func (l *loader) expand(pattern field[string]) []string {
	if pattern.broken {
		return nil
	}
	if info, err := os.Stat(pattern.at.path(pattern.value)); err == nil && !info.IsDir() {
		return []string{pattern.at.path(pattern.value)}
	}
	matches, err := filepath.Glob(position{source: &source{dir: literalGlob.Replace(pattern.at.source.dir)}}.path(pattern.value))
	var paths []string
	for _, match := range matches {
		if info, err := os.Stat(match); (err != nil || !info.IsDir()) && !strings.HasPrefix(filepath.Base(match), ".") {
			paths = append(paths, match)
		}
	}
	if err != nil || strings.Contains(pattern.value, "**") {
		l.fault(pattern.at, "include: %q is not a valid pattern: use *, ? and [a-z], which match within one directory", pattern.value)
		return nil
	}
	if len(paths) == 0 {
		l.fault(pattern.at, "include: no file matches %s: name files, such as stacks/*.yaml, relative to this one", pattern.at.path(pattern.value))
	}
	return paths
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

type file struct {
	data   []byte
	err    error
	absent bool
}

// readFile reads a file that the stack names, once.
func (l *loader) readFile(path string) file {
	return l.files.get(path, func() file {
		if l.readSize > maxReadSize {
			return file{err: fmt.Errorf("the files that the stack names exceed the limit of %d MiB: split the stack", maxReadSize>>20)}
		}
		data, err := yamlfile.ReadFile(path, values.MaxLayerSize)
		absent := errors.Is(err, fs.ErrNotExist)
		if l.readSize += len(data); absent {
			err = errors.New(l.noSuchFile(path))
		}
		return file{data, err, absent}
	})
}

func (l *loader) readText(path string) ([]byte, error) {
	f := l.readFile(path)
	if f.err != nil {
		return nil, f.err
	}
	return yamlfile.Normalize(f.data)
}

func (l *loader) noSuchFile(path string) string {
	if l.variables == nil && vars.Mentioned(path) {
		return "no such file or directory; " + needsVars
	}
	var siblings []string
	if len(l.faults) <= maxSuggestions {
		entries, _ := os.ReadDir(filepath.Dir(path)) // With no directory there is nothing to suggest.
		for _, entry := range entries {
			siblings = append(siblings, entry.Name())
		}
	}
	return "no such file or directory; " + l.suggest(filepath.Base(path), siblings, "paths are relative to the file that names them")
}
