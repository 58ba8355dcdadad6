package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// checkBatch is the number of releases that one activity checks for changes.
const checkBatch, maxChecks = 100, 2

// finding is what checks have found of a release. A Stack checks its whole DAG at the start, and a
// release again only if something that it depends on, however indirectly, has been worked on since.
type finding struct {
	// changed says that there is work to do.
	changed bool
	// unchanged is how the release ends if there is none. It holds unless asOf is less than after, both being values of stack.ended.
	unchanged   *api.ReleaseStatus
	asOf, after int
	// checking says that a check is out, and due that the release waits for nothing else.
	checking, due bool
}

// enqueue skips the check for changes where one is likely: the child checks too.
func (s *stack) enqueue(i int) {
	if n := s.nodes[i]; n.Skip != nil || s.mayBeUnchanged(i) && !n.afterChange {
		s.toCheck = append(s.toCheck, i)
	} else {
		s.toStart = append(s.toStart, i)
	}
}

func (s *stack) mayBeUnchanged(i int) bool {
	return s.nodes[i].Skip == nil && s.operation(i) == api.OperationDeploy && !s.in.Redeploy
}

func (s *stack) dispatchChecks(ctx workflow.Context) {
	for len(s.toCheck) > 0 && s.checks < maxChecks {
		if batch := s.dueBatch(ctx); len(batch) > 0 {
			s.check(ctx, s.withOutdated(batch))
		}
	}
	for len(s.toForesee) > 0 && s.checks < maxChecks && !s.foreseeing {
		var batch []int
		for ; len(s.toForesee) > 0 && len(batch) < checkBatch; s.toForesee = s.toForesee[1:] {
			if i := s.toForesee[0]; s.nodes[i].stage == queued && s.nodes[i].unmet > 0 && s.mayBeUnchanged(i) && !s.nodes[i].checking {
				batch = append(batch, i)
			}
		}
		if len(batch) > 0 {
			s.foreseeing = true
			s.check(ctx, batch)
		}
	}
}

// dueBatch returns releases that wait for nothing but a check, and sends on those that need none.
func (s *stack) dueBatch(ctx workflow.Context) (batch []int) {
	for len(s.toCheck) > 0 && len(batch) < checkBatch {
		i := s.toCheck[0]
		n := &s.nodes[i]
		switch s.toCheck = s.toCheck[1:]; {
		case n.stage != queued:
		case n.Skip != nil:
			s.end(ctx, i, api.PhaseSkipped, *n.Skip)
		case n.checking:
			n.due = true
		case n.changed:
			s.toStart = append(s.toStart, i)
		case n.unchanged != nil && n.asOf >= n.after:
			s.endUnchanged(ctx, i)
		default:
			batch = append(batch, i)
		}
	}
	return batch
}

// withOutdated fills a batch up with the dependents that were found unchanged too early as well.
func (s *stack) withOutdated(batch []int) []int {
	after := 0
	for next := 0; next < len(batch) && len(batch) < checkBatch; next++ {
		after = max(after, s.nodes[batch[next]].after)
		for _, d := range s.dependents[batch[next]] {
			if n := &s.nodes[d]; len(batch) < checkBatch && n.stage == queued && !n.checking && n.unchanged != nil && n.asOf < after {
				n.checking, batch = true, append(batch, d)
			}
		}
	}
	return batch
}

// check finds the unchanged releases of a batch, with no child and no lock.
func (s *stack) check(ctx workflow.Context, batch []int) {
	in, asOf := protocol.CheckInput{Call: s.call()}, s.ended
	if in.Freezes = s.gated() && s.in.Windows == nil && !s.looking; in.Freezes {
		in.Besides = s.in.Besides
	}
	due := slices.DeleteFunc(slices.Clone(batch), func(i int) bool { return s.nodes[i].unmet > 0 })
	for _, i := range batch {
		n := &s.nodes[i]
		in.Releases, n.checking, n.unchanged = append(in.Releases, n.ID), true, nil
	}
	s.checks++
	workflow.Go(ctx, func(ctx workflow.Context) {
		// Whatever the check cannot tell, for whatever reason, the child finds out.
		result, _ := execute(ctx, protocol.FindUnchanged, fmt.Sprintf("check %d of %d releases for changes", len(batch), len(s.nodes)), in)
		_ = workflow.Await(ctx, s.knowsRivals) // The context is never cancelled.
		if result.Unfrozen && !s.looking {
			s.cleared, s.heed = true, protocol.Heed{Near: true}
		}
		for _, status := range result.Unchanged {
			// A contested release's own workflow waits for the older run's, and looks then.
			if i := s.byID[status.ID()]; !s.nodes[i].contested {
				if s.nodes[i].unchanged, s.nodes[i].asOf = &status, asOf; slices.Contains(due, i) {
					s.endUnchanged(ctx, i)
				}
			}
		}
		for _, id := range result.Changed {
			s.nodes[s.byID[id]].changed = true
		}
		for _, i := range batch {
			n := &s.nodes[i]
			if n.due {
				s.toCheck = append(s.toCheck, i)
			}
			n.checking, n.due = false, false
		}
		if len(due) == 0 {
			s.foreseeing = false
			s.fetchAhead(ctx, batch)
		}
		s.toStart, s.checks, s.changed = append(s.toStart, due...), s.checks-1, true
	})
}

func (s *stack) endUnchanged(ctx workflow.Context, i int) {
	status := *s.nodes[i].unchanged
	status.StartedAt, status.FinishedAt = workflow.Now(ctx), workflow.Now(ctx)
	s.finish(ctx, i, status)
	countOutcome(ctx, s.in.Run, api.PhaseUnchanged)
}

// fetchAhead has charts fetched while their releases' dependencies run. Nothing waits for it.
func (s *stack) fetchAhead(ctx workflow.Context, batch []int) {
	in := protocol.CheckInput{Call: s.call()}
	for _, i := range batch {
		if n := &s.nodes[i]; n.stage == queued && n.unmet > 0 && n.unchanged == nil && !n.Packed {
			in.Releases = append(in.Releases, n.ID)
		}
	}
	if len(in.Releases) > 0 && !s.fetchedAhead {
		s.fetchedAhead = true // One batch is about what a worker's cache holds.
		start(ctx, protocol.FetchAhead, fmt.Sprintf("for %d releases", len(in.Releases)), in)
	}
}
