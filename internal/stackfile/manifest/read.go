// Package manifest reads YAML documents from files, directories and
// kustomizations, without running a program of theirs or using the network.
package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// The limits of one file and of all that one Reader reads, in bytes.
const (
	MaxFileSize = 16 << 20
	MaxSize     = 64 << 20
)

// Document is one YAML document, or one item of a List.
type Document struct {
	// File is the file, or the directory of the kustomization that built the document.
	File string
	Root *yaml.Node
	// Built says that Root's lines are in no file. Sources are then the
	// documents of the same kind and name that Kustomize read.
	Built   bool
	Sources []Document
}

// Error is a fault in a file. Line is 0 where there is none to name.
type Error struct {
	File    string
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

func fileError(file string, err error) *Error {
	if located, ok := errors.AsType[*Error](err); ok {
		return located
	}
	if textErr, ok := errors.AsType[*yamlfile.Error](err); ok {
		return &Error{file, textErr.Line, textErr.Message}
	}
	return &Error{File: file, Message: yamlfile.WithoutPath(err).Error()}
}

// Reader collects documents, and the faults that it meets on the way. It reads
// each file and directory once.
type Reader struct {
	// Decode, if set, replaces the content of each plain file before it is parsed.
	Decode func(path string, data []byte) ([]byte, error)

	Documents []Document
	Errors    []*Error

	seen map[string]bool
	size int
}

// Read adds a file, a kustomization, or the .yaml, .yml and .json files and the
// kustomizations under a directory, by name. Hidden entries are skipped.
func (r *Reader) Read(path string) {
	if err := r.read(path, true); err != nil {
		r.Errors = append(r.Errors, fileError(path, err))
	}
}

// Add adds the documents of a text.
func (r *Reader) Add(name string, data []byte) {
	documents, err := parse(name, data)
	if err != nil {
		r.Errors = append(r.Errors, fileError(name, err))
	}
	r.Documents = append(r.Documents, documents...)
}

func (r *Reader) read(path string, named bool) error {
	wanted := named || isYAML(path)
	info, err := os.Stat(path)
	switch {
	case err != nil && wanted:
		return err
	case err != nil, !info.IsDir() && !wanted:
		return nil //nolint:nilerr // A dangling link that nobody named is no manifest.
	case !info.IsDir() && isKustomization(path):
		return r.read(filepath.Dir(path), true)
	case !r.firstVisit(path):
		return nil
	case info.IsDir():
		return r.readDirectory(path)
	}
	data, err := r.readFile(path)
	if err == nil && r.Decode != nil {
		data, err = r.Decode(path, data)
	}
	if err == nil {
		r.Add(path, data)
	}
	return err
}

func (r *Reader) readDirectory(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return isKustomization(e.Name()) }) {
		return r.kustomize(dir)
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || r.size > MaxSize {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		if err := r.read(path, false); err != nil {
			r.Errors = append(r.Errors, fileError(path, err))
		}
	}
	return nil
}

func (r *Reader) readFile(path string) ([]byte, error) {
	data, err := yamlfile.ReadFile(path, MaxFileSize)
	if r.size += len(data); r.size > MaxSize {
		return nil, fmt.Errorf("the files together exceed the limit of %d MiB: name fewer", MaxSize>>20)
	}
	return data, err
}

// firstVisit also ends loops of symbolic links.
func (r *Reader) firstVisit(path string) bool {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if r.seen == nil {
		r.seen = map[string]bool{}
	}
	first := !r.seen[path]
	r.seen[path] = true
	return first
}

func isYAML(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
}

func parse(name string, data []byte) ([]Document, error) {
	text, err := yamlfile.Normalize(data)
	if err != nil {
		return nil, err
	}
	roots, err := yamlfile.Documents(text)
	return flatten(nil, name, roots), err
}

func flatten(documents []Document, name string, roots []*yaml.Node) []Document {
	for _, root := range roots {
		root = yamlfile.Resolve(root)
		items := yamlfile.Get(root, "items")
		if strings.HasSuffix(yamlfile.Text(root, "kind"), "List") && items != nil && items.Kind == yaml.SequenceNode {
			documents = flatten(documents, name, items.Content)
		} else {
			documents = append(documents, Document{File: name, Root: root})
		}
	}
	return documents
}
