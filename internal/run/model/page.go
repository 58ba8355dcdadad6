package model

import (
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// What the Web UI shows of a run.

// A table keeps its order up to a screen's size. A longer one has the worst first, and beyond plainRows no more of what is well.
const screenRows, plainRows = 8, 25

func rowsOf[T any](worthALook []T, phaseOf func(T) api.Phase) []T {
	if len(worthALook) <= screenRows {
		return worthALook
	}
	rank := func(one T) int { return slices.Index(protocol.Phases, phaseOf(one)) }
	slices.SortStableFunc(worthALook, func(a, b T) int { return rank(b) - rank(a) })
	calm := slices.IndexFunc(worthALook, func(one T) bool { return rank(one) <= slices.Index(protocol.Phases, api.PhaseWaiting) })
	if calm < 0 || len(worthALook) <= plainRows {
		return worthALook
	}
	return worthALook[:max(calm, plainRows)]
}

// Rows returns the releases for a table, and counts the others. An undoing has only those that it concerns.
func (s *Stack) Rows() (shown []*Child, more int) {
	all, phaseOf := filter(s.Children, func(c *Child) bool { return s.Undo == nil || c.Undo != nil }), func(c *Child) api.Phase { return c.Status.Phase }
	shown = rowsOf(mostWorthALook(all, phaseOf), phaseOf)
	return shown, len(all) - len(shown)
}

// Rows returns the clusters for a table.
func (r *Rollout) Rows() []*Member {
	return rowsOf(r.WorthALook(), func(m *Member) api.Phase { return m.Status.Phase })
}

// WorkflowOf returns a release's own workflow. It has no RunID if there has been none.
func (s *Stack) WorkflowOf(c *Child) protocol.Execution {
	if c.State == ChildRunning {
		return c.Execution
	}
	return protocol.Execution{WorkflowID: protocol.ReleaseWorkflowID(s.Cluster.ID, c.node.ID), RunID: c.Ran}
}

// PhaseWords says of a rollback that has worked that it has taken its release back.
func (s *Stack) PhaseWords(phase api.Phase) string {
	if phase == api.PhaseDeployed && (s.Undo != nil || s.Operation == api.OperationRollback) {
		return "taken back"
	}
	return string(phase)
}

// Title leads with what has gone wrong, which the releases' phases alone do not tell after a soak.
func (s *Stack) Title() string {
	switch result := s.Result; {
	case s.Undo != nil && result == nil:
		return protocol.Joined(": ", "Undoing", s.Undo.Message)
	case s.Undo != nil && result.Undone:
		return "Undone: " + result.Summary
	case s.Undo != nil:
		return "Not undone: " + result.Summary
	case result != nil && !result.Phase.Succeeded():
		return fmt.Sprintf("%s: %s", result.Phase, protocol.Joined("; ", result.Cause, result.Summary))
	}
	return s.Tally()
}

// Title says how the Rollout stands.
func (r *Rollout) Title() string {
	phase := r.Phase()
	if r.Result != nil {
		phase = r.Result.Phase
	}
	return fmt.Sprintf("Rollout of %s%s: %s", r.Run.Stack, protocol.Labelled(" to ", r.Run.Environment), phase)
}
