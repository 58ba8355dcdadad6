package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// outbox sends each workflow its signals one after another, since Temporal keeps no order among those on their way.
// A workflow that ends drops its signals, and so waits until its outbox is empty.
type outbox struct {
	lanes map[string][]func(workflow.Context)
}

func (o *outbox) empty() bool { return len(o.lanes) == 0 }

func sendNow(ctx workflow.Context, message protocol.Outgoing) workflow.Future {
	return workflow.SignalExternalWorkflow(ctx, message.To.WorkflowID, message.To.RunID, message.Name, message.Payload)
}

func (o *outbox) send(ctx workflow.Context, message protocol.Outgoing) {
	o.inTurn(ctx, message.To.WorkflowID, func(ctx workflow.Context) {
		_ = sendNow(ctx, message).Get(ctx, nil) // The workflow may have just ended.
	})
}

func (o *outbox) inTurn(ctx workflow.Context, lane string, job func(workflow.Context)) {
	if o.lanes == nil {
		o.lanes = map[string][]func(workflow.Context){}
	}
	o.lanes[lane] = append(o.lanes[lane], job)
	if len(o.lanes[lane]) > 1 {
		return
	}
	workflow.Go(ctx, func(ctx workflow.Context) {
		for ; len(o.lanes[lane]) > 0; o.lanes[lane] = o.lanes[lane][1:] {
			o.lanes[lane][0](ctx)
		}
		delete(o.lanes, lane)
	})
}
