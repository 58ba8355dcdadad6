package pack

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/ignore"

	"github.com/helmflow/helmflow/internal/redact"
)

// PackDirectory packs a chart directory with its unbuilt file:// dependencies.
// It writes nothing.
func PackDirectory(dir string) ([]byte, error) {
	var p packer
	loaded, files, err := p.chart(dir, nil)
	if err != nil {
		return nil, err
	}
	return Pack(loaded.Name(), files)
}

type packer struct{ budget }

// chart reads the chart in dir. Its dependents are the charts that led to it.
func (p *packer) chart(dir string, dependents []fs.FileInfo) (*chart.Chart, []*File, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, nil, err
	}
	if containsFile(dependents, info) {
		return nil, nil, redact.Errorf("the file:// dependencies form a cycle")
	}
	files, err := p.read(dir, info)
	if err != nil {
		return nil, nil, err
	}
	packed, err := Pack("chart", files)
	if err != nil {
		return nil, nil, err
	}
	contents, err := Open(packed)
	if err != nil {
		return nil, nil, err
	}
	added := map[string]bool{}
	for _, dep := range unbuilt(contents.Chart, files) {
		target, local := strings.CutPrefix(dep.Repository, "file://")
		if !local {
			continue
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		folder, inner, err := p.dependency(dep, target, append(dependents, info))
		if err != nil {
			return nil, nil, redact.Errorf("dependency %s (%s): %w", dep.Name, target, err)
		}
		if !added[folder] { // Aliases name one chart several times.
			added[folder] = true
			for _, file := range inner {
				files = append(files, &File{Name: folder + file.Name, Data: file.Data})
			}
		}
	}
	return contents.Chart, files, nil
}

func (p *packer) dependency(dep *chart.Dependency, dir string, dependents []fs.FileInfo) (folder string, files []*File, err error) {
	loaded, files, err := p.chart(dir, dependents)
	if err != nil {
		return "", nil, err
	}
	if loaded.Name() != dep.Name || !Satisfies(loaded.Metadata.Version, dep.Version) {
		return "", nil, redact.Errorf("the chart there is %s %s, but Chart.yaml asks for %s %s", loaded.Name(), loaded.Metadata.Version, dep.Name, dep.Version)
	}
	return packedFolder(loaded), files, nil
}

// read returns the files that Helm's loader would, in its order. That loader
// itself has no bound on a directory's size, and logs each symbolic link.
func (p *packer) read(dir string, info fs.FileInfo) ([]*File, error) {
	if _, err := os.Stat(filepath.Join(dir, "Chart.yaml")); errors.Is(err, fs.ErrNotExist) {
		return nil, redact.Errorf("Chart.yaml is missing: name the directory that holds it")
	}
	rules, err := ignore.ParseFile(filepath.Join(dir, ignore.HelmIgnore))
	if errors.Is(err, fs.ErrNotExist) {
		rules, err = ignore.Empty(), nil
	}
	if err != nil {
		return nil, redact.Errorf("%s: %w", ignore.HelmIgnore, err)
	}
	rules.AddDefaults()
	w := walker{root: dir, rules: rules, budget: &p.budget}
	err = w.folder("", []fs.FileInfo{info})
	return w.files, err
}

type walker struct {
	root   string
	rules  *ignore.Rules
	budget *budget
	files  []*File
}

func (w *walker) folder(name string, parents []fs.FileInfo) error {
	entries, err := os.ReadDir(filepath.Join(w.root, name))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := w.entry(path.Join(name, entry.Name()), entry, parents); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) entry(name string, entry fs.DirEntry, parents []fs.FileInfo) error {
	info, err := os.Stat(filepath.Join(w.root, name))
	if err != nil {
		if link, linkErr := entry.Info(); linkErr == nil && w.rules.Ignore(name, link) {
			return nil
		}
		return err
	}
	switch {
	case w.rules.Ignore(name, info):
		return nil
	case strings.Contains(name, `\`):
		return redact.Errorf("%q has a backslash in its name: rename it or list it in .helmignore", name)
	case info.IsDir() && containsFile(parents, info):
		return redact.Errorf("%q links to a folder that holds it: remove it or list it in .helmignore", name)
	case info.IsDir():
		if err := w.budget.spend(name, 0); err != nil {
			return err
		}
		return w.folder(name, append(parents, info))
	case !info.Mode().IsRegular():
		return redact.Errorf("%q is not a regular file: remove it or list it in .helmignore", name)
	}
	if err := w.budget.spend(name, info.Size()); err != nil {
		return redact.Errorf("%w; list what it does not need in .helmignore", err)
	}
	data, err := os.ReadFile(filepath.Join(w.root, name))
	if err != nil {
		return err
	}
	w.files = append(w.files, &File{Name: name, Data: bytes.TrimPrefix(data, []byte("\uFEFF"))})
	return nil
}

func containsFile(infos []fs.FileInfo, info fs.FileInfo) bool {
	return slices.ContainsFunc(infos, func(other fs.FileInfo) bool { return os.SameFile(other, info) })
}
