package workflows

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// fleetMessage bounds what a fleet says of one cluster, so that all fit one payload.
const fleetMessage = 300

// clusterNotes and fleetNotes bound how often a Stack tells what it is at, since each note adds to the rollout's history.
const clusterNotes, fleetNotes = 40, 3

// publish tells of the whole rollout.
func (r *rollout) publish(ctx workflow.Context, news string) {
	r.news = news
	entry := r.entry()
	var summary []string
	for _, m := range r.clusters {
		entry.Clusters = append(entry.Clusters, m.ClusterStatus)
		summary = append(summary, escape(m.Name)+" "+string(m.Phase))
	}
	r.journal(ctx, strings.Join(summary, ", "), entry)
}

// move changes a cluster's status.
func (r *rollout) move(ctx workflow.Context, m *member, phase api.Phase, message string) {
	r.set(m, phase, message)
	r.tellOf(ctx, m)
	r.tellOfPause(ctx)
}

func (r *rollout) set(m *member, phase api.Phase, message string) {
	if m.Phase, m.Message = phase, message; r.fleet {
		m.Message = oneLine(message, fleetMessage)
	}
}

// tellOf is publish where nothing but the notice and some clusters has changed.
func (r *rollout) tellOf(ctx workflow.Context, moved ...*member) {
	if !r.fleet {
		r.publish(ctx, r.news)
		return
	}
	entry, summary := r.entry(), escape(r.notice)
	for _, m := range moved {
		entry.Moved, summary = append(entry.Moved, m.ClusterStatus), escape(m.Name)+" "+string(m.Phase)
	}
	r.journal(ctx, summary, entry)
}

func (r *rollout) journal(ctx workflow.Context, summary string, entry protocol.Journal) {
	journal(ctx, summary, entry)
	r.stale = true
	r.checkDue(ctx)
}

// keepShowing draws the page once for all the clusters that move together.
func (r *rollout) keepShowing(ctx workflow.Context) {
	for workflow.Await(ctx, func() bool { return r.stale }) == nil {
		r.stale = false
		r.show(ctx)
	}
}

// shown returns the clusters most worth a look, in their order.
func (r *rollout) shown() []*member {
	return mostWorthALook(r.clusters,
		func(m *member) bool { return m.Phase.Final() && !m.Phase.Succeeded() && m.Phase != api.PhaseBlocked },
		(*member).begun,
		func(m *member) bool { return m.Phase == api.PhaseWaiting || m.Phase == api.PhaseBlocked },
		func(m *member) bool { return m.Phase.Succeeded() },
	)
}

// entry returns what each entry of the journal has.
func (r *rollout) entry() protocol.Journal {
	entry := protocol.Journal{Message: strings.Trim(r.news+labelled("; ", r.Paused)+"; "+r.notice, "; "), Paused: r.Paused != "", Previews: r.previewing != nil}
	if r.Paused != "" && strings.Contains(r.notice, r.Paused) {
		entry.Message = strings.Trim(r.news+"; "+r.notice, "; ")
	}
	if r.waiting != nil {
		entry.Awaited = r.waiting.Number
	}
	return entry
}

func (r *rollout) show(ctx workflow.Context) {
	p := page{
		headline: "Rollout of " + r.in.Run.Stack, notice: r.entry().Message,
		columns: []string{"Wave", "Cluster", "Phase", "Detail"}, links: map[int]string{}, linked: 1, signals: rolloutSignals, orders: r.desk.orders,
	}
	if r.waiting != nil && r.Asking != nil {
		p.approval = &r.Asking.Approval
	}
	for i, m := range r.shown() {
		phase := m.Phase
		if m.restrained && phase == api.PhaseProgressing {
			phase = api.PhaseWaiting
		}
		p.rows = append(p.rows, []string{strconv.Itoa(m.Wave), m.Name, string(phase), m.Message})
		if m.execution.RunID != "" {
			p.links[i] = pageOf(ctx, m.execution)
		}
	}
	p.more, p.ended = len(r.clusters)-len(p.rows), !slices.ContainsFunc(r.clusters, func(m *member) bool { return !m.Phase.Final() })
	workflow.SetCurrentDetails(ctx, p.markdown())
}

func (r *rollout) result(ctx workflow.Context, stop *ending) (protocol.Result, error) {
	result := protocol.Result{Summary: fmt.Sprintf("%d clusters done", len(r.clusters))}
	result.Troubles, result.More = r.troubles(func(phase api.Phase) bool { return phase.ExitCode() != 0 && phase != api.PhaseBlocked })
	notice := ""
	if stop != nil {
		result.Phase, result.Summary, notice = stop.phase, stop.message, stop.message
	} else if r.failed > 0 {
		result.Summary = fmt.Sprintf("%d of %d clusters have failed, which was tolerated", r.failed, len(r.clusters))
		notice = result.Summary
	}
	for _, m := range r.clusters {
		switch {
		case m.Phase.Final():
		case stop.phase == api.PhaseCancelled:
			m.Phase, m.Message = stop.phase, stop.message
		default:
			m.Phase, m.Message = api.PhaseBlocked, stop.message
		}
		if !r.Undoing {
			result.Phase = protocol.Worst(result.Phase, m.Phase)
		}
	}
	for _, m := range r.shown() {
		result.Releases = append(result.Releases, fmt.Sprintf("%s %s: %s", m.Name, m.Phase, m.Message))
	}
	r.herald.end(ctx, result)
	r.desk.close(ctx)
	r.notice, r.Paused = "", ""
	r.publish(ctx, notice)
	r.show(ctx)
	return endRun(ctx, r.in.Run, result)
}
