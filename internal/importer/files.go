package importer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// File holds manifests or values that the stack names, and that are in no file yet.
type File struct {
	Path    string `json:"path"`
	Content []byte `json:"-"`
	// Private says that it has a Secret.
	Private bool `json:"-"`
}

// generatedFile is a File in the making. entry is its item in a release's manifests.
type generatedFile struct {
	File
	entry   *yaml.Node
	objects []node
}

// generate gives a release a new file with the objects.
func (c *conversion) generate(r *release, from node, objects []node) {
	if len(objects) == 0 {
		return
	}
	if c.options.ManifestsDir == "" {
		r.hold(from.get("spec", "path"), "no file has %s %s as Flux builds it: pass --manifests-dir DIR, and such objects are written there", objects[0].kind(), objects[0].name())
		return
	}
	path := r.fileIn(c.options.ManifestsDir)
	file := &generatedFile{File: File{Path: path}, entry: text(path), objects: objects}
	if file.Private = slices.ContainsFunc(objects, func(o node) bool { return o.groupKind() == "Secret" }); file.Private {
		c.warnAt(path, "gets a Secret as unencrypted as the source has it: encrypt the file with SOPS before you commit it")
	}
	r.add("manifests", file.entry)
	c.files = append(c.files, file)
}

// fileIn names the release's file. Its names are not checked yet, and must not lead out of the directory.
func (r *release) fileIn(dir string) string {
	safe := func(key string) string { return notInName.ReplaceAllString(r.text(key), "-") }
	return localPath(filepath.Join(dir, safe("namespace")+"."+safe("name")+".yaml"))
}

// encodeFiles gives the files their content. It first declares all vars, since only a stack that has some needs escapes.
func (c *conversion) encodeFiles() error {
	c.stack(fields{})
	for _, file := range c.files {
		for _, o := range file.objects {
			c.vars.refer(o.Node, false)
		}
	}
	for _, file := range c.files {
		for _, o := range file.objects {
			written, _, err := encodeAs(c.vars.refer(o.Node, len(c.vars.declared) > 0), nil)
			if err != nil {
				return fmt.Errorf("%s: %s %s: %w", o.place(), o.kind(), o.name(), err)
			}
			file.Content = append(append(file.Content, "---\n"...), written...)
		}
	}
	return nil
}

// stageFiles puts the files where the stack can be tried with them, until undo is called.
func (c *conversion) stageFiles() (undo func(), err error) {
	if len(c.files) == 0 {
		return func() {}, nil
	}
	dir, err := os.MkdirTemp("", "helmflow-import-")
	if err != nil {
		return nil, err
	}
	undo = func() {
		for _, file := range c.files {
			file.entry.Value = file.Path
		}
		_ = os.RemoveAll(dir)
	}
	c.stagingDir = dir
	for _, file := range c.files {
		file.entry.Value = filepath.Join(dir, filepath.Base(file.Path))
		if err := os.WriteFile(file.entry.Value, file.Content, 0o600); err != nil {
			undo()
			return nil, err
		}
	}
	return undo, nil
}

// namedFiles returns the files that a release still names.
func (c *conversion) namedFiles() []File {
	named := map[*yaml.Node]bool{}
	for _, r := range c.releases {
		for _, key := range []string{"manifests", "values"} {
			for _, entry := range cmp.Or(r.fields[key], &yaml.Node{}).Content {
				named[entry] = true
			}
		}
	}
	var files []File
	for _, file := range c.files {
		if named[file.entry] {
			files = append(files, file.File)
		}
	}
	return files
}

// WriteFiles creates the result's files. If one exists with another content, it writes none.
func (r Result) WriteFiles() error {
	var missing []File
	for _, file := range r.Files {
		if _, err := os.Lstat(file.Path); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, file)
		} else if content, err := yamlfile.ReadFile(file.Path, manifest.MaxSize); err != nil {
			return fmt.Errorf("%s: %w: name another directory", file.Path, err)
		} else if !bytes.Equal(content, file.Content) {
			return fmt.Errorf("%s exists with another content, and import overwrites nothing: remove it, or name another directory", file.Path)
		} else if file.Private {
			_ = os.Chmod(file.Path, 0o600) // A checkout has lost the mode. Only its owner can set that.
		}
	}
	for _, file := range missing {
		if err := file.create(); err != nil {
			return fmt.Errorf("cannot write a file that the stack needs: %w", err)
		}
	}
	return nil
}

func (f File) create() error {
	if err := os.MkdirAll(filepath.Dir(f.Path), 0o777); err != nil {
		return err
	}
	mode := fs.FileMode(0o666)
	if f.Private {
		mode = 0o600
	}
	out, err := os.OpenFile(f.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = out.Write(f.Content)
	if err = errors.Join(err, out.Close()); err != nil {
		_ = os.Remove(f.Path) // Half a file would stop the next import.
	}
	return err
}
