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
	// Removed says that it has been uninstalled, which leaves no variable on record.
	Removed bool
}

const unsettled = " has failed, is not final, or was made without the stack file"

// keeps returns a variable's running value, if that stands in for a flag: it was given, or it must be.
func (r Running) keeps(name string, mustBeGiven bool) (value string, kept bool) {
	value, known := r.Vars[name]
	return value, known && (mustBeGiven || slices.Contains(r.Given, name))
}

// kept returns the value that a variable which is not given keeps in a scope. A release keeps its own. A new one, and
// what is the same for all, gets the one that the cluster's releases agree on, or else all of the environment's.
func (s *scope) kept(name string, mustBeGiven bool) (value string, kept bool, _ error) {
	own, installed := s.runningHere()[s.namespace+"/"+s.release]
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
	for _, clusters := range [][]map[string]Running{{s.runningHere()}, slices.Collect(maps.Values(s.Running))} {
		if value, kept, used, err := agreed(name, mustBeGiven, clusters); used {
			return value, kept, err
		}
	}
	return "", false, nil
}

func (s *scope) runningHere() map[string]Running {
	if s.cluster == nil {
		return s.Running[""]
	}
	return s.Running[string(s.cluster.Name)]
}

// checkReinstall refuses to bring a release back by variables that were left to what runs: one may have made it absent.
func (l *loader) checkReinstall(d *draft) {
	if d.State.filling == nil || !d.scope.runningHere()[d.id()].Removed {
		return
	}
	uses := d.State.filling.uses
	if len(uses) > 0 && !slices.ContainsFunc(uses, func(name string) bool { _, given := l.variables.given[name]; return given }) {
		l.fault(d.State.at, "%v", cannotKeep(uses[0], d.name+" has been uninstalled, and its state would now install it"))
	}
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
