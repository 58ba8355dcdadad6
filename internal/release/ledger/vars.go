package ledger

import (
	"cmp"
	"maps"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Running returns the variables of the newest revision that is under way, or may have changed the release's objects.
// A given one has no value if it is unknown, or if only a revision that has failed or awaits its verdict has it.
func (l *Ledger) Running(history record.History) api.Provenance {
	history = history.SinceUninstall()
	for history.EverDeployed() && l.Of(history.Newest()).Outcome == FailedEarly {
		history = history[:len(history)-1]
	}
	head := history.Newest()
	if head.Revision == 0 {
		return api.Provenance{}
	}
	e, made := l.Of(head), head.MarkOrEmpty().Made
	running := api.Provenance{Vars: maps.Clone(made.Vars), Given: made.Given}
	switch {
	case len(running.Vars) > 0:
	case len(e.Vars) > 0: // Helm has only wiped the mark, as its test does.
		running = e.wholeVars()
	default:
		return l.earlierVars()
	}
	if e.State == Open || e.Outcome != UnderWay && !e.Good() {
		var final Entry
		if at := lastWhere(l.Entries, func(e Entry) bool { return e.State == Committed && e.Good() }); at >= 0 {
			final = l.Entries[at]
		}
		maps.DeleteFunc(running.Vars, func(name, value string) bool {
			return slices.Contains(running.Given, name) && final.Vars[name] != protocol.Excerpt(value, maxVar)
		})
	}
	return running
}

// wholeVars leaves out the values that have been cut.
func (e Entry) wholeVars() api.Provenance {
	whole := api.Provenance{Vars: maps.Clone(e.Vars), Given: e.Given}
	maps.DeleteFunc(whole.Vars, func(_, value string) bool { return len(value) >= maxVar })
	return whole
}

// Omission is a deploy that has left the release absent or ignored.
type Omission struct {
	// Stack is the deploy's, with its environment.
	Stack string            `json:"stack"`
	State api.State         `json:"state"`
	Vars  map[string]string `json:"vars,omitempty"`
	Given []string          `json:"given,omitempty"`
	// After is the UID of the newest revision then. A later one outdates the omission.
	After string `json:"after,omitempty"`
}

// Omit notes the variables by which a stack leaves the release absent or ignored, if they could matter to it later.
func (l *Ledger) Omit(run protocol.Run, release api.Release) {
	if p := release.Provenance; len(p.Given) > 0 || len(l.Entries) > 0 || l.Omission != nil {
		l.Omission = &Omission{Stack: stackOf(run), State: release.State, Vars: p.Vars, Given: p.Given, After: l.lastRevision().UID}
	}
}

// Omits reports whether the last that a run's stack has asked for the release was to be absent or ignored.
func (l *Ledger) Omits(run protocol.Run) bool {
	return l.Omission != nil && l.Omission.Stack == stackOf(run) && l.Omission.After == l.lastRevision().UID
}

// Include forgets the omission of a stack that deploys the release again.
func (l *Ledger) Include(run protocol.Run, release api.Release) {
	if release.State.Present() && l.Omission != nil && l.Omission.Stack == stackOf(run) {
		l.Omission = nil
	}
}

func stackOf(run protocol.Run) string {
	return record.Claim{Stack: run.Stack, Environment: run.Environment}.String()
}

// lastRevision returns the newest entry that is no uninstall, or the zero Entry.
func (l *Ledger) lastRevision() Entry {
	if at := lastWhere(l.Entries, func(e Entry) bool { return !e.uninstalls() }); at >= 0 {
		return l.Entries[at]
	}
	return Entry{}
}

// LastGiven returns the variables that a run's stack has last had for the release, whether it is installed or not.
// As in Running, a given one has no value if that is unknown or not final.
func (l *Ledger) LastGiven(run protocol.Run, history record.History) api.Provenance {
	installed, last := len(history.SinceUninstall()) > 0, l.Last()
	given := l.Running(history)
	if !installed {
		given = l.beforeUninstall(run)
	}
	goes := !installed || last.uninstalls() && last.Outcome != FailedEarly
	if !l.Omits(run) || l.Omission.State == api.StateAbsent && !goes {
		return given
	}
	unsettled := l.Omission.State == api.StateAbsent && (last.State == Open || last.uninstalls() && last.Outcome == Failed)
	merged := api.Provenance{Vars: map[string]string{}}
	maps.Copy(merged.Vars, given.Vars)
	maps.Copy(merged.Vars, l.Omission.Vars)
	merged.Given = slices.DeleteFunc(slices.Clone(given.Given), func(name string) bool { _, newer := l.Omission.Vars[name]; return newer })
	merged.Given = append(merged.Given, l.Omission.Given...)
	maps.DeleteFunc(merged.Vars, func(name, value string) bool {
		return unsettled && slices.Contains(l.Omission.Given, name) && given.Vars[name] != value
	})
	return merged
}

// beforeUninstall returns the variables of the last revision of a release that is gone, unless it was another stack's.
func (l *Ledger) beforeUninstall(run protocol.Run) api.Provenance {
	e := l.lastRevision()
	switch {
	case cmp.Or(e.Claim().String(), stackOf(run)) != stackOf(run):
		return api.Provenance{}
	case len(e.Vars) == 0:
		return l.earlierVars()
	}
	had := e.wholeVars()
	if !e.Good() || e.State != Committed || l.Last().Automatic {
		maps.DeleteFunc(had.Vars, func(name, _ string) bool { return slices.Contains(had.Given, name) })
	}
	return had
}

// CheckKept refuses a release whose kept variables no longer are what they were when they were read.
func (l *Ledger) CheckKept(run protocol.Run, history record.History, release api.Release) error {
	last, wanted := l.LastGiven(run, history), release.Provenance
	for _, name := range release.KeptVars {
		value, has := last.Vars[name]
		given, kept := slices.Contains(last.Given, name), slices.Contains(wanted.Given, name)
		if given && !has {
			return fault.Supersededf("its last change is not final, or was made without the stack file; pass --var %s=VALUE", redact.Own(name))
		} else if given && !kept || kept && has && value != wanted.Vars[name] {
			return fault.Supersededf("its variable %s has changed since --keep-vars read it; run the command again", redact.Own(name))
		}
	}
	if release.KeptInstalled && len(history.SinceUninstall()) == 0 {
		return fault.Supersededf("it has been uninstalled since --keep-vars read its variables; run the command again")
	}
	return nil
}

// Removed reports whether the last change was an uninstall that somebody has asked for, and no omission says by which variables.
func (l *Ledger) Removed(run protocol.Run) bool {
	return l.Last().uninstalls() && !l.Last().Automatic && !l.Omits(run)
}

// earlierVars is for a revision that no stack file has led to. Only those that were never given are known.
func (l *Ledger) earlierVars() api.Provenance {
	earlier := api.Provenance{Vars: map[string]string{}}
	for _, e := range l.Entries {
		maps.Copy(earlier.Vars, e.Vars)
		earlier.Given = slices.Compact(slices.Sorted(slices.Values(append(earlier.Given, e.Given...))))
	}
	maps.DeleteFunc(earlier.Vars, func(name, _ string) bool { return slices.Contains(earlier.Given, name) })
	return earlier
}
