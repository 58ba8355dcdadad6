package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// report tells followers and the audience what has changed.
func (r *Rollout) report() {
	for _, m := range r.in(MemberPending, MemberAwaitingInput) {
		if m.input.Undo == nil {
			r.move(m, api.PhaseWaiting, r.outlook(m))
		}
	}
	if r.Result != nil {
		r.publish(protocol.Headline{Message: r.News})
		return
	}
	why := r.pauseReason()
	headline := protocol.Headline{Message: protocol.Joined("; ", r.news(), why, r.Notice)}
	if strings.Contains(r.Notice, why) {
		headline.Message = protocol.Joined("; ", r.news(), r.Notice)
	}
	if r.Stage == StagePreviewing && r.Question.Asked == 0 {
		headline.Standing = protocol.StandingPreviewing
	} else if why != "" {
		headline.Standing = protocol.StandingPaused
	}
	if !r.Question.AnswerBy.IsZero() {
		headline.Awaited = r.wave().Number
	}
	r.publish(headline)
	paused := why != "" || slices.ContainsFunc(r.Members, func(m *Member) bool { return m.Standing.Paused() })
	r.notifyOfPause(r.Run, paused, why, func() ([]protocol.Trouble, int) {
		return r.troubles(func(phase api.Phase) bool {
			return phase == api.PhasePaused || r.Budget.State == BudgetPaused && Counts(phase)
		})
	})
}

// Previewing begins the message of a Rollout that plans a wave.
const Previewing = "finding out what wave"

// news says what the wave under way is at.
func (r *Rollout) news() string {
	number := r.wave().Number
	switch {
	case r.Stage == StagePreviewing:
		return fmt.Sprintf("%s %d would do", Previewing, number)
	case r.Stage == StageHeld:
		return fmt.Sprintf("wave %d is approved, and waits: %s", number, heldBy(r.Question.Hold))
	case r.Stage == StageCommitting:
		return "committing"
	case r.Stage == StageRejecting && r.Undoing.Policy == "":
		return r.Ending.Message
	case r.Stage == StageRejecting || r.Stage == StageUndoing:
		return fmt.Sprintf("undoing wave %d: %s", number, r.Budget.Cause)
	case r.Question.AnswerBy.IsZero():
		return r.News
	}
	news := fmt.Sprintf("wave %d waits for approval until %s", number, r.Question.AnswerBy.UTC().Format(time.RFC3339))
	if r.Question.Asked > 1 {
		news += "; it asks again, as it would now do something that was not shown"
	}
	return news
}

// outlook is the message of a cluster ahead of its turn. It tells of one that never got its input, so that nobody approves in vain.
func (r *Rollout) outlook(m *Member) string {
	why, unreachable := m.outage()
	if unreachable && !m.late() {
		why = "it was out of reach at the start, and will not be deployed: " + why
	}
	if r.Stage == StageAsking && m.waveAt == r.Wave {
		return protocol.Joined("; ", "waiting for approval: helmflow approve "+r.Run.ID, why)
	}
	return why
}

// Phase tells an open Rollout that is at work from one that waits, for a person or for something else.
func (r *Rollout) Phase() api.Phase {
	if r.pauseReason() != "" {
		return api.PhasePaused
	}
	phase := api.PhaseWaiting
	for i := range r.Clusters {
		phase = protocol.Busiest(phase, r.Clusters[i].Phase)
	}
	if r.visiting() || len(r.in(MemberFindingWorker)) > 0 {
		return api.PhaseProgressing
	}
	return phase
}

// Stopping returns the phase that an open Rollout is on its way to, if it will not deliver its input.
func (r *Rollout) Stopping() api.Phase {
	switch {
	case r.Undoing.Policy != "":
		return api.PhaseRolledBack
	case r.Cancel != nil:
		return api.PhaseCancelled
	}
	return ""
}

// WorthALook returns the clusters that a table has room for.
func (r *Rollout) WorthALook() []*Member {
	return mostWorthALook(r.Members, func(m *Member) api.Phase { return m.Status.Phase })
}

// troubles names a cluster's releases where it knows them, and else the cluster.
func (r *Rollout) troubles(is func(api.Phase) bool) (_ []protocol.Trouble, more int) {
	var releases, clusters []protocol.Trouble
	for _, m := range r.Members {
		if status := m.Status; is(status.Phase) && len(m.Troubles) > 0 {
			releases, more = append(releases, m.Troubles...), more+m.More
		} else if is(status.Phase) {
			message := clause(status.Message, causeText)
			clusters = append(clusters, protocol.Trouble{Cluster: status.Name, State: string(status.Phase), Message: message})
		}
	}
	few, cut := protocol.FewTroubles(append(releases, clusters...))
	return few, more + cut
}
