package fetch

import (
	"cmp"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/helmflow/helmflow/internal/fault"
)

const nearestCount = 5

// missingf words must be true both while the release waits and when it gives up.
func missingf(format string, args ...any) error {
	return fault.Doubtfulf(fault.CauseChartMissing, MissingGrace, format, args...)
}

// choose picks as Helm does: the version spelled so, or else the highest in the
// range. No range means the highest that is not a pre-release.
func choose(available []string, wanted, where string) (string, error) {
	if wanted != "" && slices.Contains(available, wanted) {
		return wanted, nil
	}
	constraint, err := semver.NewConstraint(cmp.Or(wanted, "*"))
	if err != nil {
		return "", fault.Permanentf("%q is neither a version nor a range of versions", wanted)
	}
	for _, version := range slices.Backward(ascending(available)) {
		if constraint.Check(version) {
			return version.Original(), nil
		}
	}
	return "", versionMissing(available, wanted, where)
}

func versionMissing(available []string, wanted, where string) error {
	lacks := "no version " + wanted
	if wanted == "" {
		lacks = "no stable version"
	}
	near := nearestVersions(available, wanted)
	if len(near) == 0 {
		return missingf("%s has %s", where, lacks)
	}
	return missingf("%s has %s; the nearest are %s", where, lacks, strings.Join(near, ", "))
}

func ascending(versions []string) []*semver.Version {
	var parsed []*semver.Version
	for _, text := range versions {
		if version, err := semver.NewVersion(text); err == nil {
			parsed = append(parsed, version)
		}
	}
	sort.Sort(sort.Reverse(semver.Collection(parsed))) // This is Helm's sort, which decides among equals.
	slices.Reverse(parsed)
	return parsed
}

var firstVersion = regexp.MustCompile(`\d+(\.\d+){0,2}`)

// nearestVersions returns the versions around the first one that wanted mentions.
func nearestVersions(available []string, wanted string) []string {
	versions := ascending(available)
	position := len(versions)
	if target, err := semver.NewVersion(firstVersion.FindString(wanted)); err == nil {
		position, _ = slices.BinarySearchFunc(versions, target, (*semver.Version).Compare)
	}
	end := min(max(position+nearestCount/2, nearestCount), len(versions))
	var near []string
	for _, version := range versions[max(end-nearestCount, 0):end] {
		near = append(near, version.Original())
	}
	return near
}

// nearestNames returns the names that begin most like wanted.
func nearestNames(names []string, wanted string) []string {
	shared := func(name string) (n int) {
		for n < min(len(name), len(wanted)) && name[n] == wanted[n] {
			n++
		}
		return n
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(shared(b)-shared(a), strings.Compare(a, b)) })
	return names[:min(len(names), nearestCount)]
}
