// Package lockfile pins the charts of a stack, so that what was reviewed or staged is what ships.
package lockfile

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
)

const (
	apiVersion = "helmflow/v1"
	maxSize    = 8 << 20
)

type file struct {
	APIVersion string  `json:"apiVersion"`
	Charts     []entry `json:"charts"`
}

// source is a chart as the stack file asks for it. It names no release and no
// cluster, so that one environment's lock serves another.
type source struct {
	Chart      string `json:"chart"`
	Repo       string `json:"repo,omitempty"`
	Constraint string `json:"constraint,omitempty"`
}

type entry struct {
	source
	Version string `json:"version,omitempty"`
	Digest  string `json:"digest"`
}

// Charts remembers how the releases of some stacks named their charts, by position.
type Charts struct{ sources [][]source }

// NewCharts must see the stacks before their charts are packed or pinned. dir is the stack file's.
func NewCharts(dir string, stacks []*api.Stack) Charts {
	dir, _ = filepath.Abs(dir) // The stack file was read from there.
	var charts Charts
	for _, stack := range stacks {
		sources := make([]source, len(stack.Releases))
		for i, release := range stack.Releases {
			switch c := release.Chart; {
			case release.State == api.StateIgnored || release.State == api.StateAbsent:
			case c.Path != "":
				relative, _ := filepath.Rel(dir, c.Path) // Both are absolute.
				sources[i].Chart = "file:" + filepath.ToSlash(relative)
			case len(c.Archive) > 0:
				sources[i].Chart = "inline:" + release.Name
			default:
				sources[i] = source{pack.Redact(c.Ref), pack.Redact(c.Repo), c.Version}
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

// Write writes the lock file of stacks that have been packed and pinned.
func (c Charts) Write(path string, stacks []*api.Stack) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		if _, err := read(path); err != nil {
			return fmt.Errorf("%s is left alone, as %w; delete it, or name another file", path, err)
		}
	}
	lock := file{APIVersion: apiVersion, Charts: []entry{}}
	if err := c.each(stacks, func(from source, release *api.Release, local string) error {
		lock.Charts = append(lock.Charts, entry{from, release.Chart.Version, cmp.Or(local, release.Chart.Digest)})
		return nil
	}); err != nil {
		return err
	}
	slices.SortFunc(lock.Charts, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.Chart, b.Chart), cmp.Compare(a.Repo, b.Repo), cmp.Compare(a.Constraint, b.Constraint), cmp.Compare(a.Digest, b.Digest))
	})
	lock.Charts = slices.Compact(lock.Charts)
	data, err := yaml.Marshal(lock)
	if err == nil {
		err = os.WriteFile(path, data, 0o644)
	}
	return err
}

// Enforce pins the remote charts of packed stacks, and checks the local ones.
func (c Charts) Enforce(path string, stacks []*api.Stack) error {
	locked, err := read(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return c.each(stacks, func(from source, release *api.Release, local string) error {
		switch pins := locked[from]; {
		case len(pins) == 0:
			return fmt.Errorf("%s: it does not pin the chart of %s (%s); write it again with --write-lock", path, release.ID(), strings.TrimSpace(from.Chart+" "+from.Constraint))
		case local == "" && len(pins) > 1:
			return fmt.Errorf("%s: it pins the chart of %s (%s) more than once; write it again with --write-lock", path, release.ID(), from.Chart)
		case local != "" && !slices.ContainsFunc(pins, func(pin entry) bool { return pin.Digest == local }):
			return fmt.Errorf("%s: the chart of %s (%s) has changed since; review it, and write the lock again with --write-lock", path, release.ID(), from.Chart)
		case local == "" && release.Chart.Digest != "" && release.Chart.Digest != pins[0].Digest:
			return fmt.Errorf("%s: it pins another archive than the digest of %s does; write it again with --write-lock", path, release.ID())
		case local == "":
			release.Chart.Version, release.Chart.Digest = pins[0].Version, pins[0].Digest
		}
		return nil
	})
}

func read(path string) (map[source][]entry, error) {
	opened, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; --write-lock writes one", errors.Unwrap(err))
	}
	defer func() { _ = opened.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(opened, maxSize+1))
	if err != nil || len(data) > maxSize {
		return nil, cmp.Or(err, fmt.Errorf("it is larger than the limit of %d MiB", maxSize>>20))
	}
	var lock file
	if err := yaml.UnmarshalStrict(data, &lock); err != nil {
		return nil, fmt.Errorf("it is not a lock file: %w", err)
	}
	if lock.APIVersion != apiVersion {
		return nil, fmt.Errorf("its apiVersion is %q, and this helmflow reads %s", lock.APIVersion, apiVersion)
	}
	locked := map[source][]entry{}
	for _, pin := range lock.Charts {
		if pin.Digest != "" && !slices.Contains(locked[pin.source], pin) {
			locked[pin.source] = append(locked[pin.source], pin)
		}
	}
	return locked, nil
}
