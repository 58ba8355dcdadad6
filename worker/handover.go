package worker

import (
	"context"
	"errors"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// handover gives the retry of a step that a stopping worker gave up its reason,
// where the Web UI and the log would show an error and "context canceled".
type handover struct {
	interceptor.WorkerInterceptorBase
}

func (*handover) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &handedOver{interceptor.ActivityInboundInterceptorBase{Next: next}}
}

type handedOver struct {
	interceptor.ActivityInboundInterceptorBase
}

func (h *handedOver) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	out, err := h.Next.ExecuteActivity(ctx, in)
	select {
	case <-activity.GetWorkerStopChannel(ctx):
		// A step that its workflow has cancelled must still end as cancelled.
		if errors.Is(err, context.Canceled) && ctx.Err() == nil {
			err = temporal.NewApplicationErrorWithOptions("the worker is stopping; another goes on from here", protocol.ErrorRetrying,
				temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
		}
	default:
	}
	return out, err
}
