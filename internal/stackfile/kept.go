package stackfile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/helmflow/helmflow/api"
)

// Running is what is known of the variables that one release runs. A Given one that Vars lacks is not known.
// Unknown says why none is.
type Running struct {
	api.Provenance
	Unknown string
}

const unsettled = " is not final, or was made without the stack file"

// keeps returns a variable's running value, if that stands in for a flag: it was given, or it must be.
func (r Running) keeps(name string, mustBeGiven bool) (value string, kept bool) {
	value, known := r.Vars[name]
	return value, known && (mustBeGiven || slices.Contains(r.Given, name))
}

// kept returns the value that a variable which is not given keeps in a scope. A release keeps its own. A new one, and
// what is the same for all, gets the one that the cluster's releases agree on, or else all of the environment's.
func (s *scope) kept(name string, mustBeGiven bool) (value string, kept bool, _ error) {
	cluster := ""
	if s.cluster != nil {
		cluster = string(s.cluster.Name)
	}
	own, installed := s.Running[cluster][s.namespace+"/"+s.release]
	value, kept = own.keeps(name, mustBeGiven)
	_, uses := own.Vars[name]
	switch {
	case own.Unknown != "":
		return "", false, cannotKeep(name, own.Unknown)
	case installed && uses:
		return value, kept, nil
	case slices.Contains(own.Given, name):
		return "", false, cannotKeep(name, "the last change of "+s.release+unsettled)
	}
	for _, clusters := range [][]map[string]Running{{s.Running[cluster]}, slices.Collect(maps.Values(s.Running))} {
		if value, kept, used, err := agreed(name, mustBeGiven, clusters); used {
			return value, kept, err
		}
	}
	return "", false, nil
}

// agreed returns the value that all releases run which use a variable, unless it comes from the file for each.
func agreed(name string, mustBeGiven bool, clusters []map[string]Running) (value string, kept, used bool, _ error) {
	var values []string
	for _, releases := range clusters {
		for _, running := range releases {
			_, keeps := running.keeps(name, mustBeGiven)
			if value, uses := running.Vars[name]; uses {
				values, kept = append(values, value), kept || keeps
			} else if slices.Contains(running.Given, name) {
				return "", false, true, cannotKeep(name, "the last change of a release that has it"+unsettled)
			}
		}
	}
	switch values = slices.Compact(slices.Sorted(slices.Values(values))); {
	case !kept:
		return "", false, len(values) > 0, nil
	case len(values) > 1:
		return "", false, true, cannotKeep(name, fmt.Sprintf("the releases that have it run %q and %q", values[0], values[1]))
	}
	return values[0], true, true, nil
}

func cannotKeep(name, why string) error {
	return noValueError{fmt.Errorf("$(vars.%s) cannot be kept, as %s: pass --var %[1]s=VALUE", name, why)}
}

// keptVars names those of a release's variables that were left to what runs.
func (l *loader) keptVars(p api.Provenance) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(p.Vars)) {
		if _, given := l.variables.given[name]; l.Running != nil && !given {
			names = append(names, name)
		}
	}
	return names
}
