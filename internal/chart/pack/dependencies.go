package pack

import (
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
)

// packedSuffix ends the folder of a file:// dependency that was packed in. Its
// own dependencies are built too; a vendored subchart is left as it is.
const packedSuffix = ".packed"

func packedFolder(c *chart.Chart) string {
	return "charts/" + c.Name() + "-" + c.Metadata.Version + packedSuffix + "/"
}

// MaxDependencies bounds those that are fetched for one chart.
const MaxDependencies = 200

// Dependency is a remote chart that an archive lacks.
type Dependency struct {
	Name string
	// Folder is where it belongs in the archive, such as "charts/".
	Folder string
	Chart  api.Chart
}

// Missing lists the dependencies to fetch, with the versions in Chart.lock or,
// when there is none or update is set, the ranges in Chart.yaml.
func (c *Contents) Missing(update bool) ([]Dependency, error) {
	deps, err := missing(c.Chart, c.Files, "", update)
	if err != nil {
		return nil, err
	}
	for _, file := range c.Files {
		folder, base := path.Split(file.Name)
		if base != "Chart.yaml" || !strings.HasSuffix(folder, packedSuffix+"/") {
			continue
		}
		files := filesUnder(c.Files, folder)
		subchart, err := loader.LoadFiles(files)
		if err != nil {
			return nil, err
		}
		inner, err := missing(subchart, files, folder, update)
		if err != nil {
			return nil, redact.Errorf("dependency %s: %w", subchart.Name(), err)
		}
		deps = append(deps, inner...)
	}
	return deps, nil
}

func filesUnder(files []*File, folder string) []*File {
	var inner []*File
	for _, file := range files {
		if name, ok := strings.CutPrefix(file.Name, folder); ok {
			inner = append(inner, &File{Name: name, Data: file.Data})
		}
	}
	return inner
}

func missing(c *chart.Chart, files []*File, folder string, update bool) ([]Dependency, error) {
	var deps []Dependency
	for _, dep := range unbuilt(c, files) {
		if isLocal(dep) {
			return nil, redact.Errorf("dependency %s is not in charts/, and Chart.yaml names no repository to fetch it from", dep.Name)
		}
		wanted := api.Chart{Ref: dep.Name, Repo: dep.Repository, Version: dep.Version}
		if name, ok := repositoryAlias(dep); ok {
			wanted.Ref, wanted.Repo = name+"/"+dep.Name, ""
		}
		if c.Lock != nil && !update {
			var ok bool
			if wanted.Version, ok = lockedVersion(c, dep); !ok {
				return nil, redact.Errorf("dependency %s: Chart.lock does not match Chart.yaml; run \"helm dependency update\"", dep.Name)
			}
		}
		deps = append(deps, Dependency{Name: dep.Name, Folder: folder + "charts/", Chart: wanted})
	}
	return deps, nil
}

// unbuilt returns the entries that no subchart among the chart's files serves. It goes by name, as Helm's check before
// an install does, but a subchart that was packed in serves no remote entry.
func unbuilt(c *chart.Chart, files []*File) []*chart.Dependency {
	return slices.DeleteFunc(slices.Clone(c.Metadata.Dependencies), func(dep *chart.Dependency) bool {
		return slices.ContainsFunc(c.Dependencies(), func(built *chart.Chart) bool {
			return built.Name() == dep.Name && (isLocal(dep) || len(filesUnder(files, packedFolder(built))) == 0)
		})
	})
}

func isLocal(dep *chart.Dependency) bool {
	return dep.Repository == "" || strings.HasPrefix(dep.Repository, "file://")
}

func repositoryAlias(dep *chart.Dependency) (string, bool) {
	if name, ok := strings.CutPrefix(dep.Repository, "@"); ok {
		return name, true
	}
	return strings.CutPrefix(dep.Repository, "alias:")
}

func lockedVersion(c *chart.Chart, dep *chart.Dependency) (string, bool) {
	locked := c.Lock.Dependencies
	// Helm writes the lock in the order of Chart.yaml, which tells aliases apart.
	if i := slices.Index(c.Metadata.Dependencies, dep); i < len(locked) {
		locked = slices.Concat(locked[i:i+1], locked)
	}
	_, aliased := repositoryAlias(dep)
	for _, entry := range locked {
		if entry == nil || entry.Name != dep.Name || !Satisfies(entry.Version, dep.Version) {
			continue
		}
		if aliased || strings.TrimSuffix(entry.Repository, "/") == strings.TrimSuffix(dep.Repository, "/") {
			return entry.Version, true
		}
	}
	return "", false
}

// Satisfies reports whether version is the wanted one or lies in the wanted
// range. Every version satisfies the empty range.
func Satisfies(version, wanted string) bool {
	if wanted == "" || version == wanted {
		return true
	}
	parsed, err := semver.NewVersion(version)
	if err != nil {
		return false
	}
	constraint, err := semver.NewConstraint(wanted)
	return err == nil && constraint.Check(parsed)
}
