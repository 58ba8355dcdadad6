// Package artifact holds the files of a Flux source as Flux's controllers see
// them, and builds them with Kustomize. It writes nothing, and uses no network.
package artifact

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// MaxFiles is the limit of files and directories in a checkout, and of files in an artifact.
const MaxFiles = 200_000

var errTooManyFiles = fmt.Errorf("it has more than the limit of %d files: use a checkout that has only the manifests", MaxFiles)

// Artifact is a tree of files. Nothing else can be read through it. The zero value is empty.
type Artifact struct {
	// files maps paths from the root, with slashes, to paths on disk.
	files map[string]string
	dirs  map[string]bool
}

func (a *Artifact) add(name, onDisk string) {
	if a.files == nil {
		a.files, a.dirs = map[string]string{}, map[string]bool{}
	}
	a.files[name] = onDisk
	for dir := path.Dir(name); !a.dirs[dir]; dir = path.Dir(dir) {
		a.dirs[dir] = true
	}
}

// under returns the files below a directory, in the order of a walk.
func (a *Artifact) under(dir string) []string {
	var names []string
	for name := range a.files {
		if dir == "." || strings.HasPrefix(name, dir+"/") {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) })
	return names
}

// Read lists a checkout as Flux packs it: without symbolic links, and without what its
// .sourceignore files and the lines of ignore exclude.
func Read(root, ignore string) (*Artifact, error) {
	var (
		names   []string
		rules   []rule
		entries int
	)
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch entries++; {
		case err != nil:
			return err
		case entries > MaxFiles:
			return errTooManyFiles
		case entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		case entry.IsDir():
			own, err := readRules(root, name)
			rules = append(rules, own...)
			return err
		case entry.Type().IsRegular():
			names = append(names, name)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if rules = append(rules, parseRules(".", ignore)...); len(rules) == 0 {
		rules = parseRules(".", excludedByDefault)
	}
	a := &Artifact{}
	for _, name := range names {
		if !ignored(rules, name) {
			a.add(name, filepath.Join(root, name))
		}
	}
	return a, nil
}

func readRules(root, dir string) ([]rule, error) {
	const maxSize = 1 << 20
	file := filepath.Join(root, dir, ".sourceignore")
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() {
		return nil, nil //nolint:nilerr // Most directories have none.
	}
	text, err := yamlfile.ReadFile(file, maxSize)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return parseRules(dir, string(text)), nil
}

// inside cleans a path from the root, which may start with a slash, and reports whether it stays below.
func inside(name string) (string, bool) {
	name = path.Join(".", name)
	return name, fs.ValidPath(name)
}
