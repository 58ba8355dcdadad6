package workflows

import (
	"cmp"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// vet keeps an input that a later wave has rejected from the earlier ones. The failure policy acts as if those clusters had failed
// now, which is how a retried job finishes an undoing that was cut short.
func (r *rollout) vet(ctx workflow.Context) *ending {
	rejected := map[*member]protocol.Rejected{}
	visit(ctx, r, r.clusters, protocol.FindRejected, briefly, func(_ *member, call protocol.Call) protocol.Call { return call }, func(m *member, found protocol.Rejected) {
		if m.stack.Lifts = found.Lifts; len(found.Releases) > 0 {
			rejected[m] = found
		}
	})
	if len(rejected) <= r.in.MaxFailures {
		return nil
	}
	for _, m := range r.clusters {
		found, refuses := rejected[m]
		if !refuses || m.Phase.Final() {
			continue
		}
		r.Rejects, r.Rejection = true, cmp.Or(r.Rejection, found.Rejection)
		r.addForebears(found.Forebears)
		r.refuse(ctx, m, found.Releases)
		r.ended(ctx, m)
	}
	if r.Paused != "" || !r.overBudget() {
		return nil
	}
	// The earlier run may have come to any wave up to the last that has rejected it.
	for w, wave := range r.in.Waves {
		if slices.ContainsFunc(r.members(wave), func(m *member) bool { return m.Phase == api.PhaseFailed }) {
			r.Wave = w
		}
	}
	return &ending{phase: api.PhaseFailed, message: r.Cause}
}

func (r *rollout) refuse(ctx workflow.Context, m *member, refused []api.ReleaseStatus) {
	entry := r.entry()
	for _, n := range m.stack.Nodes[:min(len(m.stack.Nodes), journalBatch)] {
		status := n.Status()
		status.Cluster, status.Phase, status.Cause, status.Message = m.Name, api.PhaseBlocked, api.PhaseFailed, "the cluster has rejected this input"
		if !r.fleet && !slices.ContainsFunc(refused, func(s api.ReleaseStatus) bool { return s.ID() == n.ID }) {
			entry.Releases = append(entry.Releases, status)
		}
	}
	entry.Releases = append(entry.Releases, refused...)
	journal(ctx, escape(m.Name)+" has rejected the input", entry)
	r.move(ctx, m, api.PhaseFailed, refused[0].ID()+": "+refused[0].Message)
}

// reject tells all the clusters that are to be undone first, so that none counts the input as good if the undoing is cut short.
func (r *rollout) reject(ctx workflow.Context, members []*member) {
	if undo := r.undoing(); undo.Rejection != "" {
		visit(ctx, r, members, protocol.RecordRejection, briefly, func(_ *member, call protocol.Call) protocol.UndoInput {
			return protocol.UndoInput{CheckInput: protocol.CheckInput{Call: call}, Undo: undo}
		}, func(*member, protocol.None) {})
	}
}
