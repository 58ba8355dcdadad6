// Package lockfile pins the charts and the given variables of a stack, so that what was reviewed or staged is what ships.
package lockfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
)

const (
	apiVersion = "helmflow/v1"
	maxSize    = 8 << 20
)

// Lock is a lock file.
type Lock struct {
	APIVersion string `json:"apiVersion"`
	// Environment is the one that it was written for. Only manifests need it.
	Environment string            `json:"environment,omitempty"`
	Vars        map[string]string `json:"vars,omitempty"`
	Charts      []entry           `json:"charts"`

	path string
	pins map[source][]entry
}

type entry struct {
	source
	Version string `json:"version,omitempty"`
	Digest  string `json:"digest"`
}

// Write writes the lock file of stacks that have been packed and pinned.
func (c Charts) Write(path string, stacks []*api.Stack) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		if _, err := read(path); err != nil {
			return fmt.Errorf("%s is left alone, as %w; delete it, or name another file", path, err)
		}
	}
	lock := Lock{APIVersion: apiVersion, Vars: c.given, Charts: []entry{}}
	if err := c.each(stacks, func(from source, release *api.Release, local string) error {
		if from.Files != "" {
			lock.Environment = c.environment
		}
		lock.Charts = append(lock.Charts, entry{from, release.Chart.Version, cmp.Or(release.Provenance.Files, local, release.Chart.Digest)})
		return nil
	}); err != nil {
		return err
	}
	slices.SortFunc(lock.Charts, func(a, b entry) int {
		return strings.Compare(fmt.Sprint(a.source, a.Digest), fmt.Sprint(b.source, b.Digest))
	})
	lock.Charts = slices.Compact(lock.Charts)
	data, err := yaml.Marshal(lock)
	if err == nil {
		err = os.WriteFile(path, data, 0o644)
	}
	return err
}

// Enforce pins the remote charts of packed stacks, and checks the local ones.
func (c Charts) Enforce(lock *Lock, stacks []*api.Stack) error {
	return c.each(stacks, func(from source, release *api.Release, local string) error {
		switch path, pins := lock.path, lock.find(from); {
		case len(pins) == 0 && from.Files != "" && lock.Environment != "" && lock.Environment != c.environment:
			// Manifests that the other environment does not have were never its to vouch for.
		case len(pins) == 0:
			return fmt.Errorf("%s: it does not pin the chart of %s (%s); write it again with --write-lock", path, release.ID(), strings.TrimSpace(from.Chart+" "+from.Constraint))
		case local == "" && len(pins) > 1:
			return fmt.Errorf("%s: it pins the chart of %s (%s) more than once; write it again with --write-lock", path, release.ID(), from.Chart)
		case local != "" && !slices.ContainsFunc(pins, func(pin entry) bool { return pin.Digest == local || pin.Digest == release.Provenance.Files }):
			return fmt.Errorf("%s: the chart of %s (%s) has changed since; review it, and write the lock again with --write-lock", path, release.ID(), from.Chart)
		case local == "" && release.Chart.Digest != "" && release.Chart.Digest != pins[0].Digest:
			return fmt.Errorf("%s: it pins another archive than the digest of %s does; write it again with --write-lock", path, release.ID())
		case local == "":
			release.Chart.Version, release.Chart.Digest = pins[0].Version, pins[0].Digest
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

// Read reads a lock file.
func Read(path string) (*Lock, error) {
	lock, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return lock, nil
}

func read(path string) (*Lock, error) {
	opened, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; --write-lock writes one", errors.Unwrap(err))
	}
	defer func() { _ = opened.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(opened, maxSize+1))
	if err != nil || len(data) > maxSize {
		return nil, cmp.Or(err, fmt.Errorf("it is larger than the limit of %d MiB", maxSize>>20))
	}
	lock := Lock{path: path}
	if err := yaml.UnmarshalStrict(data, &lock); err != nil {
		return nil, fmt.Errorf("it is not a lock file: %w", err)
	}
	if lock.APIVersion != apiVersion {
		return nil, fmt.Errorf("its apiVersion is %q, and this helmflow reads %s", lock.APIVersion, apiVersion)
	}
	lock.pins = map[source][]entry{}
	for _, pin := range lock.Charts {
		for _, key := range pin.keys() {
			if pin.Digest != "" && !slices.ContainsFunc(lock.pins[key], func(other entry) bool { return other.Digest == pin.Digest && other.Version == pin.Version }) {
				lock.pins[key] = append(lock.pins[key], pin)
			}
		}
	}
	return &lock, nil
}
