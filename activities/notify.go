package activities

import (
	"context"
	"slices"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/batch"
	"github.com/helmflow/helmflow/internal/run/notify"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// deliver tries one message on one receiver, once.
func (a *activities) deliver(ctx context.Context, in protocol.DeliverInput) (none protocol.None, _ error) {
	kind, to, err := a.receiver(ctx, in)
	if err != nil {
		errorType := protocol.ErrorPermanent
		if fault.Classify(err).Class != fault.ClassPermanent {
			errorType = protocol.ErrorInterrupted
		}
		return none, temporal.NewApplicationErrorWithOptions(err.Error(), errorType, temporal.ApplicationErrorOptions{NonRetryable: in.Others || errorType == protocol.ErrorPermanent})
	}
	if earlier := a.earlierMessage(ctx, in); earlier != "" {
		return none, temporal.NewApplicationErrorWithOptions("they wait for those of "+earlier, protocol.ErrorRetrying, temporal.ApplicationErrorOptions{
			Category: temporal.ApplicationErrorCategoryBenign,
		})
	}
	failure := notify.Send(ctx, kind, to, in.Message)
	if failure == nil {
		return none, nil
	}
	activity.GetMetricsHandler(ctx).WithTags(map[string]string{"stack": in.Message.Run.Stack, "receiver": string(kind)}).Counter("helmflow_notification_errors").Inc(1)
	if failure.Final {
		return none, temporal.NewNonRetryableApplicationError(failure.Error(), protocol.ErrorPermanent, nil)
	}
	return none, temporal.NewApplicationErrorWithOptions(failure.Error(), protocol.ErrorRetrying, temporal.ApplicationErrorOptions{
		NextRetryDelay: failure.Pause, Category: temporal.ApplicationErrorCategoryBenign,
	})
}

// stalledTime is how long a task has lain untaken if its workers are gone.
const stalledTime = time.Minute

// earlierMessage names a workflow that is trying older news on the same receiver. After an outage, that news would otherwise have the last word.
func (a *activities) earlierMessage(ctx context.Context, in protocol.DeliverInput) (workflowID string) {
	ctx, cancel := context.WithTimeout(ctx, batch.CheckTime)
	defer cancel()
	own := activity.GetInfo(ctx).WorkflowExecution.ID
	ahead := func(info *workflowpb.WorkflowExecutionInfo) bool {
		due, found := outcome.Remembered[protocol.Backlog](info, protocol.MemoBacklog).Due[in.Line]
		return found && due.Before(in.Message.At) && outcome.Open(info) && info.GetExecution().GetWorkflowId() != own
	}
	others, _ := outcome.List(ctx, a.config.Client, outcome.OpenNotifiersQuery, 0, ahead) // Out of order is better than never.
	stalled := func(since *timestamppb.Timestamp) bool {
		return since != nil && time.Since(since.AsTime()) > stalledTime
	}
	for _, other := range others {
		now, err := a.config.Client.DescribeWorkflowExecution(ctx, other.GetExecution().GetWorkflowId(), "")
		if err == nil && ahead(now.GetWorkflowExecutionInfo()) && !stalled(now.GetPendingWorkflowTask().GetOriginalScheduledTime()) &&
			!slices.ContainsFunc(now.GetPendingActivities(), func(try *workflowpb.PendingActivityInfo) bool {
				return try.GetActivityType().GetName() == protocol.Deliver.Name && stalled(try.GetScheduledTime())
			}) {
			return other.GetExecution().GetWorkflowId()
		}
	}
	return ""
}

// receiver opens the one that is meant, and reads its Secret anew each time.
func (a *activities) receiver(ctx context.Context, in protocol.DeliverInput) (kind protocol.Kind, to api.Endpoint, err error) {
	ctx, cancel := context.WithTimeout(ctx, batch.CheckTime)
	defer cancel()
	var receivers []api.Receiver
	if granted := attemptOf(ctx).grant; granted != nil {
		receivers = granted.Receivers
	} else {
		receivers, err = opened[[]api.Receiver](ctx, a, in.Post.Sealed)
	}
	if err != nil {
		return kind, to, err
	}
	kind, endpoint := protocol.KindOf(receivers[in.Receiver])
	to, err = batchOf(ctx).Endpoint(ctx, in.Post.Cluster.Context, *endpoint)
	return kind, to, err
}
