package workflows

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// journalBatch keeps one marker far below a payload's limit.
	journalBatch = 200
	// journalRemarks does the same for the releases' warnings and hooks' output, in bytes.
	journalRemarks = 128 << 10
)

// publish tells followers and the Web UI what has changed.
func (s *stack) publish(ctx workflow.Context) {
	slices.Sort(s.news)
	for news := slices.Compact(s.news); len(news) > 0 || s.notice != s.noticed; {
		batch := s.batchOf(news)
		news = news[len(batch):]
		entry := protocol.Journal{Message: s.notice}
		var summary []string
		for _, i := range batch {
			status := s.nodes[i].status
			entry.Releases = append(entry.Releases, status)
			summary = append(summary, status.Name+" "+string(status.Phase))
		}
		journal(ctx, cmp.Or(strings.Join(summary, ", "), escape(s.notice)), entry)
		s.noticed = s.notice
	}
	s.news = s.news[:0]
	if phase := s.openPhase(); s.revised && s.left > 0 && phase != s.listed {
		// The first release's workers cannot replay this either, and so leave the Stack to those who know its course.
		s.listed = phase
		_ = workflow.UpsertMemo(ctx, map[string]any{protocol.MemoOpenPhase: phase}) // Fails only on an empty memo.
	}
	workflow.SetCurrentDetails(ctx, s.details(ctx))
}

// openPhase tells a Stack that is at work from one that waits, for a person or for another run.
func (s *stack) openPhase() api.Phase {
	phase := api.PhaseWaiting
	if s.checks > 0 || s.announcing {
		return api.PhaseProgressing
	}
	for i := range s.nodes {
		phase = protocol.Busiest(phase, s.nodes[i].status.Phase)
	}
	return phase
}

func (s *stack) batchOf(news []int) []int {
	size := 0
	for n, i := range news {
		if n == journalBatch || size > journalRemarks {
			return news[:n]
		}
		size += protocol.Remarks{Warnings: s.nodes[i].status.Warnings, Output: s.nodes[i].status.HookOutput}.Size()
	}
	return news
}

// shown returns the releases most worth a look, in the stack's order.
func (s *stack) shown() []*node {
	nodes := make([]*node, len(s.nodes))
	for i := range s.nodes {
		nodes[i] = &s.nodes[i]
	}
	return mostWorthALook(nodes,
		func(n *node) bool {
			return n.stage == done && !n.status.Phase.Succeeded() && n.status.Phase != api.PhaseBlocked
		},
		func(n *node) bool { return n.stage != done && n.stage != queued },
		func(n *node) bool { return n.stage == queued || n.status.Phase == api.PhaseBlocked },
		func(n *node) bool { return n.status.Phase.Succeeded() },
	)
}

func (s *stack) details(ctx workflow.Context) string {
	var rows [][]string
	links := map[int]string{}
	for _, n := range s.shown() {
		if n.stage == running {
			links[len(rows)] = pageOf(ctx, n.other)
		}
		rows = append(rows, []string{n.ID, string(n.status.Phase), n.status.Step, cmp.Or(n.status.Message, s.waitsFor(n), strings.Join(n.status.Warnings, "\n"))})
	}
	return page{
		headline: s.tally(), notice: s.notice, origin: s.in.Run.Origin,
		columns: []string{"Release", "Phase", "Step", "Detail"}, rows: rows, links: links, more: len(s.nodes) - len(rows),
		signals: stackSignals, ended: s.left == 0,
	}.markdown()
}

func (s *stack) waitsFor(n *node) string {
	if n.stage != queued {
		return ""
	}
	var unmet []string
	for _, need := range n.Needs {
		if s.nodes[need].stage != done && len(unmet) < 10 {
			unmet = append(unmet, s.nodes[need].ID)
		}
	}
	if len(unmet) == 0 {
		return "waiting for its turn"
	}
	return "waiting for " + strings.Join(unmet, ", ")
}

// tally counts the releases by phase, as in "3 deployed, 1 waiting".
func (s *stack) tally() string {
	counts := map[api.Phase]int{}
	for i := range s.nodes {
		counts[s.nodes[i].status.Phase]++
	}
	var parts []string
	for _, phase := range append(protocol.FinalPhases[:], api.PhaseBlocked, api.PhasePaused, api.PhaseProgressing, api.PhaseWaiting) {
		if counts[phase] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[phase], phase))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "no releases")
}

func (s *stack) result(ctx workflow.Context) (protocol.Result, error) {
	result := protocol.Result{Summary: s.tally()}
	for i := range s.nodes {
		status := s.nodes[i].status
		result.Phase = protocol.Worst(result.Phase, cmp.Or(status.Cause, status.Phase))
	}
	result.Phase = cmp.Or(result.Phase, api.PhaseUnchanged)
	for _, n := range s.shown() {
		status := n.status
		result.Releases = append(result.Releases, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", status.ID(), status.Phase, oneLine(status.Message, 300)), ": "))
	}
	return endRun(ctx, s.in.Run, result)
}

func endRun(ctx workflow.Context, run protocol.Run, result protocol.Result) (protocol.Result, error) {
	remember(ctx, result.Phase)
	index(ctx, run, result.Phase)
	return result, closeAs(result.Phase, result.Summary, result)
}
