package workflows

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxForebears bounds the earlier runs whose work an undoing takes back too.
const maxForebears = 20

// atFault reports whether the phase is that of a cluster whose releases have said no. Only such a one sets an undoing off.
func atFault(phase api.Phase) bool { return phase == api.PhaseFailed || phase == api.PhaseRolledBack }

// counts reports whether a cluster with that phase counts against maxFailures.
func counts(phase api.Phase) bool { return atFault(phase) || phase == api.PhaseInterrupted }

func (r *rollout) count(is func(api.Phase) bool) (n int) {
	for _, m := range r.clusters {
		if is(m.Phase) {
			n++
		}
	}
	return n
}

func (r *rollout) overBudget() bool { return r.failed > r.in.MaxFailures+r.Excused }

// halted reports whether no more clusters start. A rollout of the first release's format starts all of a wave, come what may.
func (r *rollout) halted() bool {
	return !r.Undoing && (r.Undoes != "" || r.Refusal != "" || r.in.Version >= protocol.GuardedVersion && r.overBudget() && r.PausedUntil.IsZero())
}

// mayStart reports whether the wave's next cluster need wait no longer.
func (r *rollout) mayStart(wave protocol.Wave, running int) bool {
	return r.cancel != nil || r.halted() || r.Paused == "" && (wave.MaxParallel == 0 || running-r.soaking < wave.MaxParallel)
}

func (r *rollout) setSoaking(m *member, soaking bool) {
	if m.soaking {
		r.soaking--
	}
	if m.soaking = soaking; soaking {
		r.soaking++
	}
}

// take reads a Stack's result, which is empty for a workflow that was ended from outside.
func (r *rollout) take(m *member, result protocol.Result) ending {
	if result.Phase == "" {
		return ending{phase: api.PhaseInterrupted, message: "its workflow was terminated"}
	}
	r.Rejects, m.undone, m.stack.Removed = r.Rejects || result.Rejects, result.Undone, result.Removed
	if r.addForebears(result.Forebears); !r.Undoing {
		m.troubles, m.moreTroubles = result.Troubles, result.More
	}
	if counts(result.Phase) {
		return ending{phase: result.Phase, message: cmp.Or(result.Cause, result.Summary)}
	}
	return ending{phase: result.Phase, message: result.Summary + labelled("; ", result.Cause)}
}

func (r *rollout) addForebears(runs []string) {
	for _, run := range runs {
		if !slices.Contains(r.Forebears, run) && len(r.Forebears) < maxForebears {
			r.Forebears = append(r.Forebears, run)
		}
	}
}

// ended lets the failure policy act on a cluster's end.
func (r *rollout) ended(ctx workflow.Context, m *member) {
	if r.Undoing && !m.undone {
		r.Short++
	}
	if r.Undoes != "" || !counts(m.Phase) {
		return
	}
	if r.failed++; !r.overBudget() {
		return
	}
	if r.Cause == "" || atFault(m.Phase) && r.count(atFault) == r.in.MaxFailures+1 {
		r.Cause = "on " + m.Name + ", " + m.Message
	}
	switch policy := r.in.OnFailure; {
	case r.cancel != nil:
	case policy == api.RolloutPause && r.PausedUntil.IsZero() && !r.Lapsed:
		r.PausedUntil = workflow.Now(ctx).Add(r.approvalTimeout())
		r.pause(ctx, fmt.Sprintf("paused until %s, as %s; helmflow resume|cancel %s, or helmflow remediate %[3]s --action rollback",
			r.PausedUntil.UTC().Format(time.RFC3339), r.Cause, r.in.Run.ID))
		r.keepPauseDeadline(ctx)
	case (policy == api.RolloutRollback || policy == api.RolloutRollbackWave) && r.count(atFault) > r.in.MaxFailures:
		r.stopForUndo(ctx, policy, api.Signal{By: "the rollout", Reason: m.Name + " has failed"})
	}
}

// judgeWave returns the reason to stop the later waves, if there is one.
func (r *rollout) judgeWave(ctx workflow.Context, wave protocol.Wave) *ending {
	answered := func() bool { return r.PausedUntil.IsZero() || r.cancel != nil }
	if _ = workflow.Await(ctx, func() bool { return answered() || r.mayContinue() }); !answered() { // The context is never cancelled.
		return &historyFull
	}
	var worst api.Phase
	for _, m := range r.members(wave) {
		if !counts(m.Phase) || r.overBudget() {
			worst = protocol.Worst(worst, m.Phase)
		}
	}
	if r.Refusal != "" && !counts(worst) {
		return &ending{phase: api.PhaseCancelled, message: r.Refusal}
	}
	if (worst == "" || worst.Succeeded()) && r.Undoes == "" {
		return nil
	}
	return &ending{phase: worst, message: fmt.Sprintf("wave %d ended %s%s", wave.Number, worst, labelled(": ", r.Cause))}
}

// pause takes the reason, or nothing to resume.
func (r *rollout) pause(ctx workflow.Context, why string) {
	phase, listed := api.PhasePaused, api.PhasePaused
	if r.Paused = why; why == "" {
		phase, listed, r.PausedUntil = api.PhaseProgressing, "", time.Time{}
	}
	_ = workflow.UpsertMemo(ctx, map[string]any{protocol.MemoOpenPhase: listed}) // Fails only on an empty memo.
	index(ctx, r.in.Run, phase)
	r.tellOf(ctx)
	r.tellOfPause(ctx)
}

// keepPauseDeadline ends a pause after a failure that nobody answers. The rollout then stops.
func (r *rollout) keepPauseDeadline(ctx workflow.Context) {
	if until := r.PausedUntil; !until.IsZero() {
		workflow.Go(ctx, func(ctx workflow.Context) {
			if answered, _ := workflow.AwaitWithTimeout(ctx, until.Sub(workflow.Now(ctx)), func() bool { return !r.PausedUntil.Equal(until) }); !answered { // The context is never cancelled.
				r.Lapsed = true
				r.pause(ctx, "")
			}
		})
	}
}

// hold pauses or resumes the run, and with it the clusters under way.
func (r *rollout) hold(sent namedSignal) deed {
	asked := protocol.Asker(sent.signal)
	switch pauses := sent.name == api.SignalPause; {
	case pauses && r.Paused != "":
		return deed{answer: "the run is paused already", do: func(ctx workflow.Context) { r.forward(ctx, r.clusters, sent) }}
	case pauses:
		return deed{answer: "paused " + asked + "; what has started finishes", do: func(ctx workflow.Context) {
			r.pause(ctx, "paused "+asked)
			r.forward(ctx, r.clusters, sent)
		}}
	case r.Paused == "":
		return deed{answer: "the run itself is not paused; any soak that has paused goes on", do: func(ctx workflow.Context) { r.forward(ctx, r.clusters, sent) }}
	}
	return deed{answer: "resumed " + asked, do: func(ctx workflow.Context) {
		if !r.PausedUntil.IsZero() {
			r.Excused, r.Cause = r.failed-r.in.MaxFailures, ""
		}
		r.pause(ctx, "")
		r.forward(ctx, r.clusters, sent)
	}}
}
