package lockfile

import (
	"crypto/sha256"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/stackfile/vars"
)

// source is a chart as the stack file asks for it. It names no cluster, so that one environment's lock serves another.
type source struct {
	Chart      string `json:"chart" yaml:"chart,required"`
	Repo       string `json:"repo,omitempty" yaml:"repo"`
	Constraint string `json:"constraint,omitempty" yaml:"constraint"`
	// Written is the repo and the chart with their references, if they have any.
	Written string `json:"written,omitempty" yaml:"written"`
	// Files are the paths of manifests, or that of a local chart if it has references. They may differ between environments. An entry may lack them.
	Files string `json:"files,omitempty" yaml:"files"`
}

// keys are those under which an entry is found. A chart is also the same in each environment's own registry.
func (s source) keys() []source {
	keys := []source{{Chart: s.Chart, Repo: s.Repo, Constraint: s.Constraint, Files: s.Files}}
	if s.Written != "" {
		keys = append(keys, source{Chart: path.Base(s.Chart), Constraint: s.Constraint, Written: s.Written})
	}
	return keys
}

// candidates are the keys to look for, the best first.
func (s source) candidates() []source {
	return append(s.keys(), source{Chart: s.Chart, Repo: s.Repo, Constraint: s.Constraint})
}

// Charts remembers how the releases of some stacks named their charts, by position.
type Charts struct {
	environment string
	given       map[string]string
	sources     [][]source
}

// NewCharts must see the stack before its charts are packed or pinned. dir is the stack file's.
func NewCharts(dir string, resolved *stackfile.Resolved) Charts {
	dir, _ = filepath.Abs(dir) // The stack file was read from there.
	charts := Charts{environment: resolved.Environment, given: resolved.Given}
	for _, cluster := range resolved.Clusters {
		sources := make([]source, len(cluster.Stack.Releases))
		for i, release := range cluster.Stack.Releases {
			switch c, written := release.Chart, cluster.Sources[release.ID()]; {
			case release.State == api.StateIgnored || release.State == api.StateAbsent:
			case c.Path != "":
				relative, _ := filepath.Rel(dir, c.Path) // Both are absolute.
				sources[i].Chart = "file:" + filepath.ToSlash(relative)
				if vars.Mentioned(written.Chart) {
					sources[i].Files = written.Chart
				}
			case len(c.Archive) > 0:
				sources[i] = source{Chart: "inline:" + release.Name, Files: strings.Join(written.Manifests, ", ")}
			default:
				sources[i] = source{Chart: pack.Redact(c.Ref), Repo: pack.Redact(c.Repo), Constraint: c.Version}
				if both := strings.TrimSpace(pack.Redact(written.Repo) + " " + pack.Redact(written.Chart)); vars.Mentioned(both) {
					sources[i].Written = both
				}
			}
		}
		charts.sources = append(charts.sources, sources)
	}
	return charts
}

// each visits every chart. For a local one it gives the digest of its files.
func (c Charts) each(stacks []*api.Stack, visit func(source source, release *api.Release, local string) error) error {
	var errs []error
	// One name can stand for other files on another cluster, so digests go by content.
	digests := map[[sha256.Size]byte]string{}
	for s, stack := range stacks {
		for i, from := range c.sources[s] {
			release := &stack.Releases[i]
			if from.Chart == "" {
				continue
			}
			key := sha256.Sum256(release.Chart.Archive)
			if len(release.Chart.Archive) > 0 && digests[key] == "" {
				contents, err := pack.Open(release.Chart.Archive)
				if err != nil {
					return err
				}
				digests[key] = contents.Digest
			}
			// The clusters of an environment mostly share a fault.
			if err := visit(from, release, digests[key]); err != nil && !slices.ContainsFunc(errs, func(e error) bool { return e.Error() == err.Error() }) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}
