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

// namedLeftovers bounds the releases that an undoing names as left alone.
const namedLeftovers = 5

// findUndoable begins the Stack that takes a cluster's work back. The cluster says what that work was, so that no history need carry it.
func (s *stack) findUndoable(ctx workflow.Context) {
	s.announcing = true
	workflow.Go(ctx, func(ctx workflow.Context) {
		in := s.batch(protocol.FindUndoable.Name, func(n *node) bool { return n.stage != done })
		found, err := execute(ctx, protocol.FindUndoable, "", protocol.UndoInput{CheckInput: in, Undo: *s.in.Undo})
		s.soaked, _ = endingOf(err)
		for i := range s.nodes {
			if n := &s.nodes[i]; slices.Contains(s.in.Removed, n.ID) {
				n.Skip, n.changedHere = new("the run has uninstalled it; deploy it again"), true
			} else if n.stage == queued {
				n.Skip = new("")
			}
		}
		for _, u := range found {
			n := &s.nodes[s.byID[u.Release]]
			if n.Skip, n.Target, n.changedHere, n.unproven = nil, u.Target, true, u.Unproven; u.Stays != "" {
				n.Skip = &u.Stays
			}
		}
		s.enqueueFree()
		for _, u := range found {
			if u.Moved {
				s.end(ctx, s.byID[u.Release], api.PhaseSuperseded, u.Stays)
			}
		}
		s.announce(ctx)
		s.changed = true
	})
}

// undone returns the result of an undoing, which stands for the cluster's whole part in the run.
func (s *stack) undone() protocol.Result {
	result := protocol.Result{Phase: s.in.Undo.Phase, Undone: s.soaked.phase == ""}
	taken, left, unproven := 0, []string{}, ""
	for _, n := range s.nodes {
		switch phase := cmp.Or(n.status.Cause, n.status.Phase); {
		case phase == api.PhaseDeployed:
			if taken++; n.unproven {
				unproven = fmt.Sprintf(", %s to revision %d, which no soak has verified", n.ID, n.Revision)
			}
		case n.changedHere && phase != api.PhaseUnchanged:
			left = append(left, fmt.Sprintf("%s (%s)", n.ID, clause(n.status.Message, 300)))
			result.Undone = result.Undone && (phase == api.PhaseSkipped || phase == api.PhaseSuperseded)
		}
	}
	if more := len(left) - namedLeftovers; more > 0 {
		left = append(left[:namedLeftovers], fmt.Sprintf("and %d more", more))
	}
	parts := []string{labelled("it could not be undone: ", s.soaked.message), labelled("not undone: ", strings.Join(left, ", "))}
	if taken > 0 {
		result.Phase, parts = api.PhaseRolledBack, append(parts, fmt.Sprintf("%d taken back%s", taken, unproven))
	}
	if !result.Undone {
		result.Phase = api.PhaseFailed
	}
	if taken == 0 || !s.in.Undo.Phase.Succeeded() {
		parts = append(parts, s.in.Undo.Message)
	}
	result.Summary = strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
	return result
}
