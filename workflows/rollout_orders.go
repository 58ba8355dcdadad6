package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (r *rollout) listen(root, ctx workflow.Context) {
	ignore := func(why string) { r.publish(ctx, "ignored a signal: "+why) }
	onCancel(root, ctx, func(signal api.Signal) { r.forward(ctx, namedSignal{api.SignalCancel, signal}) })
	for _, name := range []string{api.SignalCancel, api.SignalRemediate} {
		onSignal(ctx, name, func(signal api.Signal) {
			if signal.Cluster != "" && !slices.ContainsFunc(r.clusters, func(m *member) bool { return m.Name == signal.Cluster }) {
				ignore(fmt.Sprintf("this run has no cluster %q", signal.Cluster))
				return
			}
			r.forward(ctx, namedSignal{name, signal})
		}, ignore)
	}
	onSignal(ctx, api.SignalApprove, func(signal api.Signal) {
		if err := r.approve(ctx, signal); err != nil {
			ignore(err.Error())
		}
	}, ignore)
}

func (r *rollout) approve(ctx workflow.Context, signal api.Signal) error {
	wave := signal.Wave
	switch {
	case wave != 0 && !slices.ContainsFunc(r.in.Waves, func(w protocol.Wave) bool { return w.Number == wave && w.NeedsApproval }):
		return fmt.Errorf("wave %d needs no approval", wave)
	case wave != 0:
	case workflow.Now(ctx).Sub(r.approvedAt) < approvalRepeatWindow:
		return nil
	case r.waiting == nil:
		return errors.New("no wave waits for approval")
	default:
		wave = r.waiting.Number
	}
	if !r.approved[wave] {
		r.approved[wave], r.approvedAt = true, workflow.Now(ctx)
		r.publish(ctx, fmt.Sprintf("wave %d approved %s", wave, protocol.Asker(signal)))
	}
	return nil
}

func (r *rollout) forward(ctx workflow.Context, sent namedSignal) {
	stops := sent.name == api.SignalCancel && sent.signal.Release == ""
	if stops && sent.signal.Cluster == "" && r.cancel == nil {
		r.cancel = &sent.signal
		remember(ctx, api.PhaseCancelled)
	}
	for _, m := range r.clusters {
		if m.Phase.Final() || sent.signal.Cluster != "" && sent.signal.Cluster != m.Name {
			continue
		}
		if stops {
			m.cancel = &sent.signal
		}
		if m.child != nil {
			workflow.Go(ctx, func(ctx workflow.Context) {
				if m.child.GetChildWorkflowExecution().Get(ctx, nil) == nil {
					workflow.SignalExternalWorkflow(ctx, protocol.ClusterWorkflowID(r.in.Run.ID, m.Name), "", sent.name, sent.signal)
				}
			})
		}
	}
}
