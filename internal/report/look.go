package report

import "github.com/helmflow/helmflow/api"

// look is how a phase is drawn: its mark and colour on a terminal, and its fill
// in a graph. What progresses has a spinner for a mark.
type look struct{ mark, colour, fill string }

const faint = "2"

func lookOf(phase api.Phase) look {
	switch {
	case phase == api.PhaseProgressing:
		return look{"", "36", "#cfe8ff"}
	case phase == api.PhasePaused:
		return look{"!", "33", "#fff0b3"}
	case !phase.Final():
		return look{"·", faint, "#ffffff"}
	case phase == api.PhaseUnchanged, phase == api.PhaseSkipped:
		return look{"✓", faint, "#eaf5ea"}
	case phase.Succeeded():
		return look{"✓", "32", "#c6efce"}
	case phase == api.PhaseBlocked, phase == api.PhaseCancelled, phase == api.PhaseSuperseded:
		return look{"-", "33", "#e6e6e6"}
	default:
		return look{"✗", "31", "#ffc7ce"}
	}
}
