package stackfile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/helmflow/helmflow/api"
)

// Running is what is known of the variables that one release runs, or was last given. A Given one that Vars lacks is not known.
// Unknown says why no other is.
type Running struct {
	api.Provenance
	Unknown   string
	Installed bool
	// Removed says that it has been uninstalled, by no variables that are on record. NoNamespace says that none can be.
	Removed, NoNamespace bool
}

const unsettled = " has failed, is not final, or was made without the stack file"

// keeps returns a variable's running value, if that stands in for a flag: it was given, or it must be.
func (r Running) keeps(name string, mustBeGiven bool) (value string, kept bool) {
	value, known := r.Vars[name]
	return value, known && (mustBeGiven || slices.Contains(r.Given, name))
}

// kept returns the value that a variable which is not given keeps in a scope. A release keeps its own. A new one, and
// what is the same for all, gets the one that the cluster's releases agree on, or else all of the environment's.
// Those that are not installed count only where no other has the variable.
func (s *scope) kept(name string, mustBeGiven bool) (value string, kept bool, _ error) {
	own := s.runningHere()[s.namespace+"/"+s.release]
	value, kept = own.keeps(name, mustBeGiven)
	_, uses := own.Vars[name]
	switch {
	case uses:
		return value, kept, nil
	case own.Unknown != "":
		return "", false, cannotKeep(name, own.Unknown)
	case slices.Contains(own.Given, name):
		return "", false, cannotKeep(name, "the last change of "+s.release+unsettled)
	}
	for _, clusters := range [][]map[string]Running{{s.runningHere()}, slices.Collect(maps.Values(s.Running))} {
		for _, installed := range []bool{true, false} {
			if value, kept, used, err := agreed(name, mustBeGiven, installed, clusters); used {
				return value, kept, err
			}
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

// checkReinstall refuses to install a release by variables that were left to what runs, if one may have made it absent off the record.
func (l *loader) checkReinstall(d *draft) {
	if d.State.filling == nil || len(d.State.filling.uses) == 0 {
		return
	}
	uses, own := d.State.filling.uses, d.scope.runningHere()[d.id()]
	switch {
	case slices.ContainsFunc(uses, func(name string) bool { _, given := l.variables.given[name]; return given }):
	case own.Removed:
		l.fault(d.State.at, "%v", cannotKeep(uses[0], d.name+" has been uninstalled, and its state would now install it"))
	case own.NoNamespace && !slices.ContainsFunc(uses, func(name string) bool { return d.scope.lookup("vars." + name).given }):
		l.fault(d.State.at, "%v", cannotKeep(uses[0], "no namespace holds a record of "+d.name+", and its state would install it"))
	}
}

// agreed returns the value that all releases run which use a variable, unless it comes from the file for each.
func agreed(name string, mustBeGiven, installed bool, clusters []map[string]Running) (value string, kept, used bool, _ error) {
	var values []string
	for _, releases := range clusters {
		for _, running := range releases {
			if running.Installed != installed {
				continue
			}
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

// noteKept gives a chosen release its provenance, and what is needed to check later that its kept variables still hold.
func (l *loader) noteKept(release *api.Release, d *draft, p api.Provenance) {
	release.Provenance = p
	release.KeptVars = slices.DeleteFunc(l.keptNames(), func(name string) bool { _, uses := p.Vars[name]; return !uses })
	release.KeptInstalled = len(release.KeptVars) > 0 && release.State.Present() && d.scope.runningHere()[d.id()].Installed
}

// noteOmitted is for a chosen release that is absent or ignored. Only the variables that lead to that count.
func (l *loader) noteOmitted(release *api.Release, d *draft) {
	if d.scope == nil || d.State.filling == nil && release.State == api.StateIgnored {
		return
	}
	var deciding filling
	for _, f := range []*filling{&l.everywhereFilling, d.State.filling, d.Namespace.filling} {
		deciding.add(f)
	}
	l.noteKept(release, d, d.scope.varsOf(deciding.uses))
}

// GuardOrphan has a release that is to be pruned left alone, if another run gives it other variables meanwhile.
// running is what was read of its cluster.
func (r *Resolved) GuardOrphan(orphan *api.Release, running map[string]Running) {
	was := running[orphan.ID()]
	if !was.Installed { // It has come since, and is an orphan only by the variables that were kept.
		was.Provenance = api.Provenance{Vars: r.Given, Given: slices.Sorted(maps.Keys(r.Given))}
	}
	orphan.Provenance = was.Provenance
	orphan.KeptVars = slices.DeleteFunc(slices.Clone(r.Kept), func(name string) bool {
		_, known := was.Vars[name]
		return !known && slices.Contains(was.Given, name)
	})
}

// keptNames names all variables that were left to what runs.
func (l *loader) keptNames() []string {
	if l.variables == nil || l.Running == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.variables.declared)), func(name string) bool {
		_, given := l.variables.given[name]
		return given
	})
}
