package protocol

import (
	"slices"

	"github.com/helmflow/helmflow/api"
)

// Phases are all that there are, each worse than those before it. A blocked release is as bad as its cause.
var Phases = []api.Phase{
	api.PhaseBlocked, api.PhaseSkipped, api.PhaseUnchanged, api.PhaseUninstalled, api.PhaseDeployed,
	api.PhaseWaiting, api.PhaseProgressing, api.PhasePaused,
	api.PhaseSuperseded, api.PhaseCancelled, api.PhaseInterrupted, api.PhaseRolledBack, api.PhaseFailed,
}

// Worst returns the phase that decides the exit code of a run with both.
func Worst(a, b api.Phase) api.Phase {
	if slices.Index(Phases, b) > slices.Index(Phases, a) {
		return b
	}
	return a
}

// Busiest returns the phase of an open run that has had phase so far, and has a part in another.
func Busiest(phase, part api.Phase) api.Phase {
	if part == api.PhaseProgressing || part == api.PhasePaused && phase == api.PhaseWaiting {
		return part
	}
	return phase
}
