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

func (o *outbox) send(ctx workflow.Context, to protocol.Execution, payload protocol.Signal) {
	o.inTurn(ctx, to.WorkflowID, func(ctx workflow.Context) {
		// The workflow may have just ended.
		_ = workflow.SignalExternalWorkflow(ctx, to.WorkflowID, to.RunID, payload.SignalName(), payload).Get(ctx, nil)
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
