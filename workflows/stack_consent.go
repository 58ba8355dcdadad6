package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// doubt is for a Stack that has waited: its cluster may no longer be as its approver has seen it.
func (s *stack) doubt() {
	if s.in.Shown != nil {
		s.in.Shown.Stale = true
	}
}

func (s *stack) doubts() bool { return s.in.Shown != nil && s.in.Shown.Stale }

// seekConsent plans the releases that have not started. If they would do more than was shown, it has the rollout ask again.
func (s *stack) seekConsent(ctx workflow.Context) {
	in := protocol.PreviewInput{Call: policies[protocol.Preview.Name].fill(s.call()), Besides: s.in.Besides, Redeploy: s.in.Redeploy, Shown: *s.in.Shown}
	in.Call.Step = protocol.Preview.Name
	for _, n := range s.nodes {
		if n.stage != queued {
			in.Except = append(in.Except, n.ID)
		}
	}
	options := policies[protocol.Preview.Name].options("is it still as it was approved?")
	options.ScheduleToCloseTimeout = previewTime.end
	seen, ended, err := executeUnless(ctx, s.allStarted, protocol.Preview, options, in)
	if !ended {
		return
	} else if err != nil {
		seen = unknownPreview()
	}
	if s.in.Shown.Stale = !s.in.Shown.Covers(seen.Marks); !s.in.Shown.Stale {
		return
	}
	s.consent, s.held, s.changed = nil, protocol.AwaitingApproval+" again: helmflow approve "+s.in.Run.ID, true
	index(ctx, s.in.Run, api.PhaseWaiting)
	workflow.SignalExternalWorkflow(ctx, workflow.GetInfo(ctx).ParentWorkflowExecution.ID, "", protocol.NoteSignal, protocol.ClusterNote{Cluster: s.in.Cluster.Name, Unshown: &seen})
	if _ = workflow.Await(ctx, func() bool { return s.consent != nil || s.allStarted() }); s.allStarted() { // The context is never cancelled.
		return
	} else if s.consent.Refusal != "" {
		s.turnAway(ctx, "", s.consent.Refusal)
		return
	}
	if s.in.Shown.Marks, s.cleared = s.consent.Marks, false; s.consent.Order.Name != "" && !slices.Contains(s.in.Orders, s.consent.Order) {
		s.in.Orders = lastOrders(s.in.Orders, s.consent.Order)
	}
	s.wake(ctx)
}
