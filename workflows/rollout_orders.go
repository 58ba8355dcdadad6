package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/protocol"
)

func (r *rollout) listen(root, ctx workflow.Context) {
	ignore := func(why string) { r.publish(ctx, "ignored a signal: "+why) }
	onCancel(root, ctx, func(signal api.Signal) { r.forward(ctx, letter{api.SignalCancel, signal}) })
	for _, name := range []string{api.SignalCancel, api.SignalRemediate} {
		onSignal(ctx, name, func(signal api.Signal) {
			if signal.Cluster != "" && !slices.ContainsFunc(r.clusters, func(m *member) bool { return m.Name == signal.Cluster }) {
				ignore(fmt.Sprintf("this run has no cluster %q", signal.Cluster))
				return
			}
			r.forward(ctx, letter{name, signal})
		}, ignore)
	}
	onSignal(ctx, api.SignalApprove, func(signal api.Signal) {
		if why := r.approve(ctx, signal); why != "" {
			ignore(why)
		}
	}, ignore)
}

// approve returns why it did not, if it did not.
func (r *rollout) approve(ctx workflow.Context, signal api.Signal) string {
	wave := signal.Wave
	switch {
	case wave != 0 && !slices.ContainsFunc(r.in.Waves, func(w protocol.Wave) bool { return w.Number == wave && w.NeedsApproval }):
		return fmt.Sprintf("wave %d needs no approval", wave)
	case wave != 0:
	case workflow.Now(ctx).Sub(r.approvedAt) < approvalRepeatWindow:
		return ""
	case r.waiting == nil:
		return "no wave waits for approval"
	default:
		wave = r.waiting.Number
	}
	if !r.approved[wave] {
		r.approved[wave], r.approvedAt = true, workflow.Now(ctx)
		r.publish(ctx, fmt.Sprintf("wave %d approved %s", wave, protocol.Asker(signal)))
	}
	return ""
}

func (r *rollout) forward(ctx workflow.Context, l letter) {
	stops := l.name == api.SignalCancel && l.signal.Release == ""
	if stops && l.signal.Cluster == "" && r.cancel == nil {
		r.cancel = &l.signal
		remember(ctx, api.PhaseCancelled)
	}
	for _, m := range r.clusters {
		if m.Phase.Final() || l.signal.Cluster != "" && l.signal.Cluster != m.Name {
			continue
		}
		if stops {
			m.cancel = &l.signal
		}
		if m.child != nil {
			workflow.Go(ctx, func(ctx workflow.Context) {
				if m.child.GetChildWorkflowExecution().Get(ctx, nil) == nil {
					workflow.SignalExternalWorkflow(ctx, protocol.ClusterWorkflowID(r.in.Run.ID, m.Name), "", l.name, l.signal)
				}
			})
		}
	}
}
