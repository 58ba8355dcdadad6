package artifact

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Copy does one copy operation of an ArtifactGenerator. from is a path or a pattern in source, and to a path in a.
func (a *Artifact) Copy(source *Artifact, from, to string, exclude []string) error {
	intoDir := to == "" || strings.HasSuffix(to, "/")
	from, fromInside := inside(from)
	to, toInside := inside(to)
	switch {
	case !fromInside || !toInside:
		return errors.New("a path leaves its source: write it without \"..\"")
	case strings.ContainsAny(from, "{}"):
		return errors.New("a pattern with {alternatives} is not read: make a copy operation of each")
	}
	// base is the part of from before any pattern, and strip what a file's path loses on the way.
	base, strip := from, path.Dir(from)
	if i := strings.IndexAny(from, "*?[]"); i >= 0 {
		base, strip = path.Dir(from[:i]+"*"), "."
		if dir, whole := strings.CutSuffix(from, "/**"); whole {
			strip = dir
		}
	}
	found := false
	for name, onDisk := range source.files {
		if from != "." && !matchesOrLiesUnder(from, name) {
			continue
		}
		switch found = true; {
		case slices.ContainsFunc(exclude, func(pattern string) bool { return excludes(pattern, base, name) }):
		case name == from && !intoDir && !a.dirs[to]:
			a.add(to, onDisk)
		default:
			a.add(path.Join(to, strings.TrimPrefix(name, strip+"/")), onDisk)
		}
	}
	switch {
	case !found:
		return fmt.Errorf("its source has nothing at %s: correct the path", from)
	case len(a.files) > MaxFiles:
		return errTooManyFiles
	}
	return nil
}

func excludes(pattern, base, name string) bool {
	return matchesOrLiesUnder(pattern, name) || matchesOrLiesUnder(pattern, strings.TrimPrefix(name, base+"/")) ||
		!strings.Contains(pattern, "/") && matchesOrLiesUnder("**/"+pattern, name)
}
