package workflows

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (r *rollout) listen(root, ctx workflow.Context) {
	r.desk = desk{
		names: []string{api.SignalCancel, api.SignalRemediate, api.SignalApprove, api.SignalReject, api.SignalPause, api.SignalResume}, judge: r.judge,
		isName: func(word string) bool {
			return slices.ContainsFunc(r.clusters, func(m *member) bool { return m.Name == word || len(named(m.stack.Nodes, word)) > 0 })
		},
		show: func(ctx workflow.Context, notice string) { r.notice = notice; r.tellOf(ctx) },
	}
	r.desk.write = func(ctx workflow.Context, order protocol.Entered) {
		entry := r.entry()
		entry.Order = &order
		r.journal(ctx, escape(protocol.Deed(order.Order)), entry)
	}
	r.desk.open(root, ctx)
	onInternal(ctx, protocol.HandOverSignal, func(sent protocol.HandOver) { r.handOver(ctx, sent) })
	onInternal(ctx, protocol.NoteSignal, func(note protocol.ClusterNote) {
		if i := slices.IndexFunc(r.clusters, func(m *member) bool { return m.Name == note.Cluster }); revised(ctx) && i >= 0 && r.clusters[i].begun() {
			if note.Unshown != nil {
				r.takeUnshown(ctx, r.clusters[i], *note.Unshown)
				return
			}
			phase := api.PhaseProgressing
			if r.setSoaking(r.clusters[i], note.Soaking); note.Paused {
				phase = api.PhasePaused
			}
			r.clusters[i].restrained = note.Held
			r.move(ctx, r.clusters[i], phase, note.Message)
		}
	})
}

func (r *rollout) judge(ctx workflow.Context, sent namedSignal, strict bool) (deed, error) {
	switch sent.name {
	case api.SignalApprove:
		return r.approve(ctx, sent)
	case api.SignalReject:
		return r.rejectWave(sent)
	case api.SignalPause, api.SignalResume:
		return r.hold(sent), nil
	}
	signal := sent.signal
	members := slices.DeleteFunc(slices.Clone(r.clusters), func(m *member) bool { return signal.Cluster != "" && signal.Cluster != m.Name })
	if deed, mine, err := r.forSoaks(members, sent); mine && len(members) > 0 {
		return deed, err
	}
	switch {
	case len(members) == 0 && signal.Cluster != "":
		return deed{}, fmt.Errorf("this run has no cluster %q", signal.Cluster)
	case strict && (signal.Release != "" || signal.Action != api.ActionUnblock):
		return r.forRelease(members, sent)
	case sent.name == api.SignalCancel && signal.Release == "":
		return r.stop(members, sent, strict), nil
	}
	return deed{answer: "unblock goes to the clusters under way", do: func(ctx workflow.Context) { r.forward(ctx, members, sent) }}, nil
}

// stop cancels the whole run, or one cluster.
func (r *rollout) stop(members []*member, sent namedSignal, strict bool) deed {
	whole, cancelled := sent.signal.Cluster == "", "cancelled "+protocol.Asker(sent.signal)
	return deed{answer: strings.TrimSpace(sent.signal.Cluster + " " + cancelled), do: func(ctx workflow.Context) {
		if whole && r.cancel == nil {
			r.cancel = &sent.signal
			remember(ctx, api.PhaseCancelled)
		}
		r.forward(ctx, members, sent)
		for _, m := range members {
			if m.cancel = &sent.signal; strict && !whole && m.Phase == api.PhaseWaiting {
				if r.set(m, api.PhaseCancelled, cancelled); r.fleet {
					r.tellOf(ctx, m)
				}
			}
		}
	}}
}

// forRelease passes an order on to the clusters under way, and keeps it for those whose turn has not come.
func (r *rollout) forRelease(members []*member, sent namedSignal) (deed, error) {
	name, action, phase := sent.signal.Release, sent.signal.Action, api.PhaseSkipped
	if sent.name == api.SignalCancel {
		phase = api.PhaseCancelled
	}
	var id string
	var started, later []*member
	for _, m := range members {
		switch matches := named(m.stack.Nodes, name); {
		case len(matches) == 0:
			continue
		case len(matches) == 1 && (id == "" || id == m.stack.Nodes[matches[0]].ID):
			id = m.stack.Nodes[matches[0]].ID
		case name == "":
			return deed{}, needsRelease(action)
		default:
			return deed{}, severalReleases(name)
		}
		switch {
		case m.Phase.Final():
		case m.begun():
			started = append(started, m)
		default:
			later = append(later, m)
		}
	}
	sent.signal.Release = id
	forgoes, message := phase == api.PhaseCancelled || action == api.ActionSkip, string(phase)+" "+protocol.Asker(sent.signal)
	d := deed{answer: "the order goes to " + id, relayed: len(started) > 0, do: func(ctx workflow.Context) {
		r.forward(ctx, started, sent)
		if forgoes {
			r.forgo(ctx, later, protocol.Forgone{Release: id, Phase: phase, Message: message, At: workflow.Now(ctx)})
		}
	}}
	switch {
	case id == "":
		return deed{}, noRelease(name)
	case len(started) > 0:
	case len(later) == 0 && phase == api.PhaseCancelled:
		d.answer = id + " has already ended"
	case len(later) == 0:
		return deed{}, errors.New(id + " has already ended")
	case forgoes:
		d.answer = id + " is " + message
	case action == api.ActionUnblock:
		d.answer = notStarted(id, action).Error()
	default:
		return deed{}, notStarted(id, action)
	}
	return d, nil
}

// forgo ends a release on clusters whose Stacks have not started.
func (r *rollout) forgo(ctx workflow.Context, members []*member, order protocol.Forgone) {
	summary := escape(order.Release) + " " + string(order.Phase)
	for _, m := range members {
		ended := m.stack.Forgo(order)
		if order.Clusters = append(order.Clusters, m.Name); r.fleet {
			continue
		}
		for batch := range slices.Chunk(ended, journalBatch) {
			entry := r.entry()
			entry.Releases = batch
			journal(ctx, escape(m.Name)+": "+summary, entry)
		}
	}
	if entry := r.entry(); r.fleet && len(members) > 0 {
		entry.Forgone = &order
		journal(ctx, summary, entry)
	}
}

func (r *rollout) forward(ctx workflow.Context, members []*member, sent namedSignal) {
	for _, m := range members {
		if !m.begun() {
			continue
		}
		r.signalling++
		turn, holds := m.holds, sent.name == api.SignalPause || sent.name == api.SignalResume
		if holds {
			m.holds++
		}
		workflow.Go(ctx, func(ctx workflow.Context) {
			if holds { // Temporal keeps no order among signals on their way, and a resume must not overtake its pause.
				_ = workflow.Await(ctx, func() bool { return m.held == turn }) // The context is never cancelled.
				defer func() { m.held++ }()
			}
			if m.child == nil || m.child.GetChildWorkflowExecution().Get(ctx, nil) == nil {
				_ = workflow.SignalExternalWorkflow(ctx, protocol.ClusterWorkflowID(r.in.Run.ID, m.Name), "", sent.name, relaying(sent.signal)).Get(ctx, nil) // It may have just ended.
			}
			r.signalling--
		})
	}
}
