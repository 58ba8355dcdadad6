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
func (s *stack) publish(ctx workflow.Context, ends bool) {
	slices.Sort(s.news)
	state := protocol.Journal{Paused: s.in.Paused != "" || s.stalled(), Soaking: s.trial != nil, Undoes: s.in.Undo != nil, Held: s.held != ""}
	if state.Undoes {
		s.news = slices.DeleteFunc(s.news, func(i int) bool { return !s.nodes[i].changedHere })
	}
	if state.Message = s.notice; s.soakNote != "" || s.held != "" {
		state.Message = cmp.Or(s.soakNote, s.held) + labelled("; ", s.notice)
	}
	for news := slices.Compact(s.news); len(news) > 0 || state.Message != s.journaled.Message || state.Paused != s.journaled.Paused; {
		batch := s.batchOf(news)
		news = news[len(batch):]
		entry := state
		var summary []string
		for _, i := range batch {
			status := s.nodes[i].status
			entry.Releases = append(entry.Releases, status)
			summary = append(summary, status.Name+" "+string(status.Phase))
		}
		journal(ctx, cmp.Or(strings.Join(summary, ", "), escape(state.Message)), entry)
		s.journaled = state
	}
	s.news = s.news[:0]
	phase := s.openPhase()
	if s.revised && (s.left > 0 || s.trial != nil) && phase != s.listed {
		// The first release's workers cannot replay this either, and so leave the Stack to those who know its course.
		s.listed = phase
		_ = workflow.UpsertMemo(ctx, map[string]any{protocol.MemoOpenPhase: phase}) // Fails only on an empty memo.
	}
	if s.revised && !ends {
		s.tellRollout(ctx, phase)
		s.tellOfPause(ctx, phase)
	}
	workflow.SetCurrentDetails(ctx, s.details(ctx))
}

// tellRollout gives the rollout's page a cause for this cluster's row. Only a pause, a hold and the soak are told of beyond in.Notes.
func (s *stack) tellRollout(ctx workflow.Context, phase api.Phase) {
	parent := workflow.GetInfo(ctx).ParentWorkflowExecution
	if parent == nil || s.in.Notes == 0 {
		return
	}
	note := protocol.ClusterNote{Cluster: s.in.Cluster.Name, Message: clause(cmp.Or(s.soakNote, s.held, s.cause()), 500), Paused: phase == api.PhasePaused, Soaking: s.trial != nil, Held: s.held != ""}
	turned := note.Paused != s.noted.Paused || note.Soaking != s.noted.Soaking || note.Held != s.noted.Held
	if s.closes && !note.Soaking || !turned && (note == s.noted || s.notes >= s.in.Notes && !note.Held) {
		return
	}
	s.noted, s.notes = note, s.notes+1
	workflow.SignalExternalWorkflow(ctx, parent.ID, "", protocol.NoteSignal, note)
}

// cause is what the release that is worst off says, if any has failed or hangs.
func (s *stack) cause() string {
	var worst *node
	rank := func(n *node) int {
		return slices.Index([]api.Phase{api.PhaseWaiting, api.PhaseProgressing, api.PhasePaused, api.PhaseSuperseded, api.PhaseInterrupted, api.PhaseRolledBack, api.PhaseFailed}, n.status.Phase)
	}
	for i := range s.nodes {
		if n := &s.nodes[i]; n.status.Message != "" && rank(n) >= 0 && (worst == nil || rank(n) > rank(worst)) {
			worst = n
		}
	}
	if worst == nil {
		return ""
	}
	return worst.ID + ": " + worst.status.Message
}

// openPhase tells a Stack that is at work from one that waits, for a person or for another run.
func (s *stack) openPhase() api.Phase {
	phase := api.PhaseWaiting
	if s.in.Paused != "" || s.stalled() {
		phase = api.PhasePaused
	} else if s.checks > 0 || s.announcing || s.trial != nil {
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
		rows = append(rows, []string{n.ID, string(n.status.Phase), n.status.Step, s.detail(n)})
	}
	return page{
		headline: s.tally(), notice: s.journaled.Message,
		columns: []string{"Release", "Phase", "Step", "Detail"}, rows: rows, links: links, more: len(s.nodes) - len(rows),
		signals: stackSignals, ended: s.left == 0 && s.trial == nil, orders: s.desk.orders,
	}.markdown()
}

func (s *stack) detail(n *node) string {
	text := cmp.Or(n.status.Message, s.waitsFor(n), strings.Join(n.status.Warnings, "\n"))
	switch {
	case n.stage == running && !n.deadline.IsZero():
		return "until " + n.deadline.UTC().Format(clockTime) + labelled(": ", text)
	case n.status.Phase.Succeeded() && n.status.Chart != "":
		return fmt.Sprintf("%s, revision %d%s", n.status.Chart, n.status.Revision, labelled("; ", text))
	}
	return text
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
		return cmp.Or(s.in.Paused, s.held, "waiting for its turn")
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

// worst returns the phase of a Stack whose releases have all ended.
func (s *stack) worst() api.Phase {
	phase := s.soaked.phase
	for i := range s.nodes {
		phase = protocol.Worst(phase, cmp.Or(s.nodes[i].status.Cause, s.nodes[i].status.Phase))
	}
	return cmp.Or(phase, api.PhaseUnchanged)
}

func (s *stack) result(ctx workflow.Context) (protocol.Result, error) {
	result := protocol.Result{Phase: s.worst(), Summary: s.tally(), Cause: clause(cmp.Or(s.soaked.message, s.cause(), s.turnedAway), 500), Forebears: s.forebears}
	result.Troubles, result.More = s.troubles(func(phase api.Phase) bool { return phase == result.Phase && !phase.Succeeded() }, func(phase api.Phase) bool { return phase != result.Phase && counts(phase) })
	result.Rejects = s.rejects || slices.ContainsFunc(s.nodes, func(n node) bool { return n.status.Reason == api.ReasonSoak })
	for _, n := range s.nodes {
		if n.status.Phase == api.PhaseUninstalled && n.status.Revision > 0 && len(result.Removed) <= namedLeftovers {
			result.Removed = append(result.Removed, n.ID)
		}
	}
	if s.in.Undo != nil {
		result = s.undone()
	}
	for _, n := range s.shown() {
		status := n.status
		result.Releases = append(result.Releases, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", status.ID(), status.Phase, oneLine(status.Message, 300)), ": "))
	}
	s.herald.end(ctx, result)
	s.desk.close(ctx)
	return endRun(ctx, s.in.Run, result)
}

func endRun(ctx workflow.Context, run protocol.Run, result protocol.Result) (protocol.Result, error) {
	remember(ctx, result.Phase)
	index(ctx, run, result.Phase)
	return result, closeAs(result.Phase, result.Summary, result)
}
