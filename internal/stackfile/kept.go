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
		return "", false, cannotKeep(name, "another tool has changed "+s.release+" since it was given")
	}
	all := slices.Collect(maps.Values(s.Running))
	for _, clusters := range [][]map[string]Running{{s.Running[cluster]}, all} {
		switch values := keptValues(name, mustBeGiven, clusters); len(values) {
		case 0:
		case 1:
			return values[0], true, nil
		default:
			return "", false, cannotKeep(name, fmt.Sprintf("the releases that have it run %q and %q", values[0], values[1]))
		}
	}
	return "", false, nil
}

func keptValues(name string, mustBeGiven bool, clusters []map[string]Running) (values []string) {
	for _, releases := range clusters {
		for _, running := range releases {
			if value, kept := running.keeps(name, mustBeGiven); kept {
				values = append(values, value)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

func cannotKeep(name, why string) error {
	return noValueError{fmt.Errorf("$(vars.%s) cannot be kept, as %s: pass --var %[1]s=VALUE", name, why)}
}

// keptVars names those of a release's variables that it has got from itself.
func (l *loader) keptVars(d *draft, p api.Provenance) (names []string) {
	for _, name := range p.Given {
		_, given := l.variables.given[name]
		if _, had := l.Running[string(d.scope.cluster.Name)][d.id()].Vars[name]; had && !given {
			names = append(names, name)
		}
	}
	return names
}
