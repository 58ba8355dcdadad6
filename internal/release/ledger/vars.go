package ledger

import (
	"maps"
	"slices"

	"github.com/helmflow/helmflow/api"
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
		running = api.Provenance{Vars: maps.Clone(e.Vars), Given: e.Given}
		maps.DeleteFunc(running.Vars, func(_, value string) bool { return len(value) >= maxVar })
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

// Removed reports whether the last change was an uninstall that somebody has asked for.
func (l *Ledger) Removed() bool { return l.Last().uninstalls() && !l.Last().Automatic }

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
