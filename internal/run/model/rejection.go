package model

import (
	"cmp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// vet asks a cluster for its ledgers' word on the input. One that does not answer has none.
func (r *Rollout) vet(m *Member) Job {
	return newJob(protocol.Vet, "", r.call(m), func(found protocol.Vetted, failure Ending) {
		m.Due, m.Open, m.Unheard = false, m.Open || found.Open, failure.Phase != ""
		m.input.Stamp, r.Lingers = cmp.Or(m.input.Stamp, found.Stamp), r.Lingers || m.Unheard
		if !m.input.Redeploy && len(found.Refusals)+len(found.Mended) > 0 {
			m.Vetted = &found
		}
	})
}

// liftCopies lifts each copy of a rejection whose set is mended on any cluster, and returns the clusters that still refuse.
func (r *Rollout) liftCopies() (refusing []*Member) {
	vetted := filter(r.Members, func(m *Member) bool { return m.Vetted != nil })
	var answers []*protocol.Vetted
	for _, m := range vetted {
		answers = append(answers, m.Vetted)
	}
	protocol.LiftCopies(answers, r.Members[0].input.Mended) // A run on one cluster may have heard of the others.
	for _, m := range vetted {
		m.input.Mended = m.Vetted.Mended
	}
	return filter(vetted, func(m *Member) bool { return len(m.Vetted.Refusals) > 0 })
}

// refuseRejected keeps an input that some clusters have rejected from all. The failure policy acts as if those
// had failed now, which is how a retried job finishes an undoing that was cut short.
func (r *Rollout) refuseRejected() {
	refusing := r.liftCopies()
	failing := filter(refusing, func(m *Member) bool { return !m.Vetted.Refusals[0].Copy })
	if len(failing) <= r.MaxFailures {
		failing = refusing
	}
	if len(failing) > r.MaxFailures {
		for _, m := range r.Members {
			m.Open, m.Owes = m.Open || m.Unheard, m.Vetted != nil && m.Vetted.Owes
		}
		r.refuse(filter(failing, func(m *Member) bool { return m.State != MemberDone }))
	}
	for _, m := range r.Members {
		m.Vetted = nil
	}
}

func (r *Rollout) refuse(members []*Member) {
	for _, m := range members {
		first, verdict := m.Vetted.Refusals[0], &r.Undoing.Condemnation
		if !verdict.Repeats && !r.Undoing.Rejects {
			*verdict = protocol.Condemnation{Rejection: first.Why, Repeats: true, Set: first.Set}
		}
		var statuses []api.ReleaseStatus
		for _, refusal := range m.Vetted.Refusals {
			status := protocol.Node{ID: refusal.Release}.Status()
			status.Cluster, status.Phase = m.Status.Name, api.PhaseFailed
			status.Reason, status.Message = api.ReasonRejected, refusal.Message
			statuses = append(statuses, status)
		}
		r.Undoing.Rejects = true
		r.record(protocol.Journal{Releases: statuses})
		r.forgo([]*Member{m}, protocol.Forgone{Phase: api.PhaseFailed, Message: "the cluster has rejected this input"})
		r.end(m, Ending{Phase: api.PhaseFailed, Message: first.Release + ": " + first.Message})
		if r.halted() {
			r.Wave, r.Undoing.Wave = m.waveAt, m.waveAt // The earlier run may have come to any wave up to the last that has rejected it.
		}
	}
	if r.Undoing.Policy == "" && r.Cancel == nil && slices.ContainsFunc(r.Members, func(m *Member) bool { return m.Owes }) {
		r.stopForUndoing(finishRemedies, api.Signal{By: "the rollout", Reason: "the input is rejected"})
	}
}

// learn takes a cluster's word that its soak has condemned the input.
func (r *Rollout) learn(m *Member, rejects bool, culprit string) {
	if !rejects {
		return
	}
	if r.Undoing.Rejects && culprit != r.Undoing.Culprit {
		culprit = ""
	}
	m.Rejects, r.Undoing.Rejects, r.Undoing.Culprit = true, true, culprit
}

// condemnation returns what a cluster is told of the run's input.
func (r *Rollout) condemnation(m *Member) protocol.Condemnation {
	word := r.Undoing.Condemnation
	if r.Undoing.Rejects {
		word.Rejection, word.Copy = cmp.Or(word.Rejection, r.Budget.Cause), !m.Rejects
	}
	return word
}

// spreadRejection tells all the clusters, so that none takes the input for good, whichever a later run selects, and
// also if an undoing is cut short. The ending follows, unless an undoing does.
func (r *Rollout) spreadRejection(ending Ending) {
	r.Ending, r.Question = ending, Question{}
	news := !r.Undoing.Repeats && (r.Undoing.Policy != "" || r.faults() > r.MaxFailures)
	r.visit(filter(r.Members, func(m *Member) bool {
		told := m.Rejects && r.Undoing.Policy == ""
		return r.Undoing.Rejects && !m.Stalled && (news && !told || r.awaitsUndoing(m))
	}))
	r.goTo(StageRejecting)
}

func (r *Rollout) recordRejection(m *Member) Job {
	in := protocol.UndoInput{CheckInput: protocol.CheckInput{Call: r.call(m)}, Scope: r.scope(m), Condemnation: r.condemnation(m)}
	if r.inScope(m) {
		in.Remedy = protocol.GoalRollback
	}
	return newJob(protocol.RecordRejection, "", in, func(protocol.None, Ending) { m.Due = false })
}
