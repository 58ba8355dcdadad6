package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// stopForUndo cancels the work under way: it would only have to be taken back, and a soak may last for hours.
func (r *rollout) stopForUndo(ctx workflow.Context, policy api.RolloutFailure, why api.Signal) {
	r.Undoes = policy
	remember(ctx, api.PhaseRolledBack) // Keeps new commands from attaching.
	if r.Paused != "" {
		r.pause(ctx, "")
	}
	for _, m := range r.clusters {
		m.cancel = &why
	}
	r.forward(ctx, r.clusters, namedSignal{api.SignalCancel, why})
}

// forSoaks judges skip and rollback with no release, which are for a run that soaks or is paused. It reports false for any other.
func (r *rollout) forSoaks(members []*member, sent namedSignal) (_ deed, mine bool, _ error) {
	signal := sent.signal
	soaking := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return !m.soaking })
	switch {
	case sent.name != api.SignalRemediate || signal.Release != "":
	case signal.Action == api.ActionSkip && len(soaking) > 0:
		return deed{answer: "the soaks under way are skipped", do: func(ctx workflow.Context) { r.forward(ctx, soaking, sent) }}, true, nil
	case signal.Action != api.ActionRollback || r.in.Operation != api.OperationDeploy:
	case r.Undoes != "":
		return deed{answer: "the run is being rolled back already"}, true, nil
	case r.soaking == 0 && r.Paused == "" || r.cancel != nil:
	case signal.Cluster != "":
		return deed{}, true, fmt.Errorf("a run is rolled back as a whole: leave the cluster out, or name a release on %s", signal.Cluster)
	default:
		asked := "rolled back " + protocol.Asker(signal)
		return deed{answer: "the run is " + asked, do: func(ctx workflow.Context) {
			r.Cause, r.Rejects = asked+labelled("; ", r.Cause), true
			r.stopForUndo(ctx, api.RolloutRollback, api.Signal{By: signal.By, Reason: "the run is rolled back"})
		}}, true, nil
	}
	return deed{}, false, nil
}

// undo gives each cluster that the run may have changed a second Stack, last wave first. A cluster that cannot be undone holds up no other.
func (r *rollout) undo(ctx workflow.Context) *ending {
	if !r.Undoing {
		r.Undoing = true
		for _, m := range r.clusters {
			if m.cancel = r.cancel; !m.Phase.Final() {
				r.set(m, api.PhaseBlocked, "the run was stopped before its turn")
			}
		}
		r.reject(ctx, r.toUndo())
	}
	for ; r.Wave >= 0; r.Wave-- {
		wave := r.in.Waves[r.Wave]
		for _, m := range r.toUndo() {
			if m.Wave == wave.Number {
				r.turnBack(m)
			}
		}
		r.publish(ctx, fmt.Sprintf("undoing wave %d: %s", wave.Number, r.Cause))
		if stop := r.runWave(ctx, wave); stop == &historyFull {
			return stop
		} else if r.cancel != nil {
			for _, m := range r.toUndo() {
				r.set(m, m.Phase, "NOT undone; "+m.Message)
			}
			return &ending{phase: api.PhaseFailed, message: r.Cause + "; the undoing was cancelled " + protocol.Asker(*r.cancel)}
		} else if r.Undoes == api.RolloutRollbackWave {
			break
		}
	}
	switch {
	case r.Short > 0:
		return &ending{phase: api.PhaseFailed, message: fmt.Sprintf("%s; the undoing has NOT finished on %d of the clusters", r.Cause, r.Short)}
	case r.count(func(phase api.Phase) bool { return phase == api.PhaseRolledBack }) > 0:
	case r.Rejection != "":
		return &ending{phase: api.PhaseFailed, message: r.Cause}
	default:
		return &ending{phase: api.PhaseFailed, message: r.Cause + "; nothing could be taken back"}
	}
	return &ending{phase: api.PhaseRolledBack, message: r.Cause}
}

// toUndo returns the clusters whose undoing is yet to begin.
func (r *rollout) toUndo() []*member {
	wave := r.in.Waves[r.Wave].Number
	return slices.DeleteFunc(slices.Clone(r.clusters), func(m *member) bool {
		untouched := m.Phase == api.PhaseBlocked && r.Rejection == "" || m.Phase == api.PhaseUnchanged && len(r.Forebears) == 0
		return m.stack.Undo != nil || m.unreachable != nil || untouched || m.Wave > wave || m.Wave < wave && r.Undoes == api.RolloutRollbackWave
	})
}

func (r *rollout) undoing() protocol.Undo {
	undo := protocol.Undo{Forebears: r.Forebears}
	if r.Rejects {
		undo.Rejection = cmp.Or(r.Rejection, r.Cause)
	}
	return undo
}

func (r *rollout) turnBack(m *member) {
	undo := r.undoing()
	undo.Phase, undo.Message = m.Phase, m.Message
	m.stack.Version, m.stack.Undo, m.stack.Carried, m.child = protocol.GuardedVersion, &undo, nil, nil
	r.set(m, api.PhaseWaiting, "to be undone")
}
