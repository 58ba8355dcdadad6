package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// queueBehind waits for the workflow that has the release's ID, after asking it
// to give way, and then puts the release back in line.
func (s *stack) queueBehind(ctx workflow.Context, i int, workflowID string, release api.Release) {
	n := &s.nodes[i]
	if n.lostTo != "" {
		s.end(ctx, i, api.PhaseSuperseded, lostTo(n.lostTo))
		return
	}
	waitCtx, stop := workflow.WithCancel(ctx)
	n.stopWaiting, n.other = stop, protocol.Execution{WorkflowID: workflowID}
	s.move(i, behind, true)
	s.deliverHeld(ctx, i)

	call := s.call()
	call.Release = release
	holder, err := execute(waitCtx, protocol.MeetHolder, "find who has "+n.ID, protocol.HolderInput{Call: call, Operation: s.operation(i), Work: s.in.Work, WorkflowID: workflowID, Heed: heedOf(s.childInput(i))})
	switch {
	case n.stage == done:
		return
	case holder.Newer:
		s.end(ctx, i, api.PhaseSuperseded, lostTo(holder.Run))
		return
	case err == nil && holder.RunID != "":
		n.other = holder.Execution
		s.report(i, api.PhaseWaiting, protocol.AcquireLock.Name, "waiting for run "+holder.Run+", which has this release")
		_, _ = execute(waitCtx, protocol.AwaitRelease, "wait for run "+holder.Run+" to finish "+n.ID, holder.Execution) // However it ends, try again.
	}
	if n.stopWaiting = nil; n.stage != done {
		n.changed = false // The holder may have done the work.
		s.move(i, queued, false)
		s.toStart = append([]int{i}, s.toStart...)
	}
}

// announce tells older runs which releases this one takes from them, and learns the same of newer ones.
func (s *stack) announce(ctx workflow.Context) {
	s.announcing = true
	workflow.Go(ctx, func(ctx workflow.Context) {
		// The records and the releases' IDs keep order without it.
		overtaken, _ := execute(ctx, protocol.Announce, "look for other runs on this cluster", protocol.Announcement{
			Since: s.in.Run.StartedAt, RunAge: api.Duration(max(workflow.Now(ctx).Sub(s.in.Run.StartedAt), 0)),
		})
		for _, id := range overtaken.Contested {
			if i, ok := s.byID[id]; ok {
				s.nodes[i].contested = s.revised
			}
		}
		s.overtake(ctx, overtaken)
		s.announcing = false
	})
}

// knowsRivals reports whether releases may start, or count as unchanged.
func (s *stack) knowsRivals() bool { return !s.announcing || !s.revised }

func (s *stack) overtake(ctx workflow.Context, overtaken protocol.Overtaken) {
	var taken []int
	s.changed = true
	for _, id := range overtaken.Releases {
		switch i, ok := s.byID[id]; {
		case !ok, s.in.Undo != nil && !s.nodes[i].changedHere:
		case s.nodes[i].stage <= behind:
			taken = append(taken, i)
		case s.revised:
			s.nodes[i].lostTo = overtaken.By
			s.stopEarly(ctx, i)
		}
	}
	s.drop(ctx, taken, api.PhaseSuperseded, lostTo(overtaken.By))
}

// stopEarly keeps a release that a newer run has claimed from getting a revision, if it has none yet.
func (s *stack) stopEarly(ctx workflow.Context, i int) {
	if n := &s.nodes[i]; n.stage == running && n.lostTo != "" {
		workflow.SignalExternalWorkflow(ctx, n.other.WorkflowID, n.other.RunID, protocol.YieldSignal, protocol.Yield{To: n.lostTo, Early: true})
	}
}

// displace makes the holder that a release is behind give way now, also if its command is suspended.
func (s *stack) displace(ctx workflow.Context, holder protocol.Execution) {
	workflow.SignalExternalWorkflow(ctx, holder.WorkflowID, holder.RunID, protocol.YieldSignal, protocol.Yield{To: s.in.Run.ID, Now: true})
	if s.revised {
		start(ctx, protocol.EvictHolder, "if the holder's command is suspended", holder)
	}
}

func lostTo(run string) string { return "the newer run " + run + " has this release" }
