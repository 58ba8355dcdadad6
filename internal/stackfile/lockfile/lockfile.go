// Package lockfile pins the charts and the given variables of a stack, so that what was reviewed or staged is what ships.
package lockfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile"
)

const (
	apiVersion = "helmflow/v1"
	maxSize    = 8 << 20
)

var kind = stackfile.FileKind{Name: "lock file", Key: "charts", MaxSize: maxSize}

// Lock is a lock file. It is written by its json tags, and read by its yaml tags.
type Lock struct {
	APIVersion string `json:"apiVersion" yaml:"apiVersion,required"`
	// Environment is the one that it was written for. Only manifests need it.
	Environment string            `json:"environment,omitempty" yaml:"environment"`
	Vars        map[string]string `json:"vars,omitempty" yaml:"vars"`
	Charts      []entry           `json:"charts" yaml:"charts"`

	path string
	pins map[source][]entry
}

type entry struct {
	source
	Version string `json:"version,omitempty" yaml:"version"`
	Digest  string `json:"digest" yaml:"digest"`
	// Dependencies are as in api.Chart. An entry of an older helmflow lacks them, and then pins none.
	Dependencies []dependency `json:"dependencies,omitempty" yaml:"dependencies"`
}

type dependency struct {
	Name    string `json:"name" yaml:"name,required"`
	Version string `json:"version" yaml:"version,required"`
	Digest  string `json:"digest" yaml:"digest,required"`
}

func (e entry) pinsAs(other entry) bool {
	return e.Digest == other.Digest && e.Version == other.Version && slices.Equal(e.Dependencies, other.Dependencies)
}

func (e entry) pinDependencies(chart *api.Chart) {
	if len(e.Dependencies) == 0 {
		return
	}
	chart.Dependencies = nil
	for _, pin := range e.Dependencies {
		chart.Dependencies = append(chart.Dependencies, api.Dependency(pin))
	}
}

// Write writes the lock file of stacks that have been packed and pinned.
func (c Charts) Write(path string, stacks []*api.Stack) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		if _, err := Read(path); err != nil {
			return fmt.Errorf("%s is left alone; delete it, or name another file:\n%s", path, err.Error())
		}
	}
	lock := Lock{APIVersion: apiVersion, Vars: c.given, Charts: []entry{}}
	if err := c.each(stacks, func(from source, release *api.Release, local string) error {
		if from.Files != "" {
			lock.Environment = c.environment
		}
		chart := release.Chart
		pin := entry{source: from, Version: chart.Version, Digest: cmp.Or(release.Provenance.Files, local, chart.Digest)}
		for _, resolved := range chart.Dependencies {
			pin.Dependencies = append(pin.Dependencies, dependency(resolved))
		}
		lock.Charts = append(lock.Charts, pin)
		return nil
	}); err != nil {
		return err
	}
	slices.SortFunc(lock.Charts, func(a, b entry) int {
		return strings.Compare(fmt.Sprint(a.source, a.Digest), fmt.Sprint(b.source, b.Digest))
	})
	lock.Charts = slices.CompactFunc(lock.Charts, func(a, b entry) bool { return a.source == b.source && a.pinsAs(b) })
	data, err := yaml.Marshal(lock)
	if err == nil {
		err = os.WriteFile(path, data, 0o644)
	}
	return err
}

// Enforce pins the remote charts and dependencies of packed stacks, and checks the local charts.
func (c Charts) Enforce(lock *Lock, stacks []*api.Stack) error {
	return c.each(stacks, func(from source, release *api.Release, local string) error {
		path, pins := lock.path, lock.find(from)
		// Those of a local chart that are for other files belong to other clusters.
		fitting := slices.DeleteFunc(slices.Clone(pins), func(pin entry) bool {
			return local != "" && pin.Digest != local && pin.Digest != release.Provenance.Files
		})
		switch {
		case len(pins) == 0 && from.Files != "" && lock.Environment != "" && lock.Environment != c.environment:
			// Manifests that the other environment does not have were never its to vouch for.
		case len(pins) == 0:
			return fmt.Errorf("%s: it does not pin the chart of %s (%s); write it again with --write-lock", path, release.ID(), strings.TrimSpace(from.Chart+" "+from.Constraint))
		case len(fitting) > 1 && (local == "" || len(release.Chart.Dependencies) > 0):
			return fmt.Errorf("%s: it pins the chart of %s (%s) more than once; write it again with --write-lock", path, release.ID(), from.Chart)
		case len(fitting) == 0:
			return fmt.Errorf("%s: the chart of %s (%s) has changed since; review it, and write the lock again with --write-lock", path, release.ID(), from.Chart)
		case local == "" && release.Chart.Digest != "" && release.Chart.Digest != pins[0].Digest:
			return fmt.Errorf("%s: it pins another archive than the digest of %s does; write it again with --write-lock", path, release.ID())
		case local == "":
			release.Chart.Version, release.Chart.Digest = pins[0].Version, pins[0].Digest
			fallthrough
		default:
			fitting[0].pinDependencies(&release.Chart)
		}
		return nil
	})
}

func (l *Lock) find(from source) []entry {
	for _, key := range from.candidates() {
		if pins := l.pins[key]; pins != nil {
			return pins
		}
	}
	return nil
}

// Locked returns the version that the lock has for a release, by its position and its cluster's. It is empty if there is none.
func (c Charts) Locked(lock *Lock, cluster, release int) string {
	if pins := lock.find(c.sources[cluster][release]); pins != nil {
		return pins[0].Version
	}
	return ""
}

// Read reads a lock file. As in a stack file, a value is the text that was written, so 1.10 stays 1.10.
func Read(path string) (*Lock, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; --write-lock writes one", path, errors.Unwrap(err))
	}
	lock := &Lock{path: path, pins: map[source][]entry{}}
	if err := kind.Read(path, lock); err != nil {
		return nil, err
	}
	for _, pin := range lock.Charts {
		for _, key := range pin.keys() {
			if pin.Digest != "" && !slices.ContainsFunc(lock.pins[key], pin.pinsAs) {
				lock.pins[key] = append(lock.pins[key], pin)
			}
		}
	}
	return lock, nil
}
