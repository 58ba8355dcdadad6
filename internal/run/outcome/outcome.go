// Package outcome reads what helmflow's workflows leave behind in Temporal:
// their results, their memos and their inputs.
package outcome

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Of fills in result from the error of a workflow that did not succeed. It
// reports false if the workflow did not choose its end, as when it was terminated.
func Of(err error, result any) bool {
	if cancelled, ok := errors.AsType[*temporal.CanceledError](err); ok {
		return cancelled.HasDetails() && cancelled.Details(result) == nil
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return failure.HasDetails() && failure.Details(result) == nil
	}
	return err == nil
}

// Await is WorkflowRun.Get, but it follows every event. A poll for the closing
// event alone can miss its notification, and then lasts twenty seconds.
func Await[T any](ctx context.Context, c client.Client, workflowID, runID string, result *T) error {
	for {
		for events := c.GetWorkflowHistory(ctx, workflowID, runID, true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			switch event, err := events.Next(); {
			case err != nil:
				return err
			case event.GetEventType() == enums.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
				return converter.GetDefaultDataConverter().FromPayloads(event.GetWorkflowExecutionCompletedEventAttributes().GetResult(), result)
			case event.GetEventType() == enums.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW:
				return Await(ctx, c, workflowID, event.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId(), result)
			case Closes(event):
				return c.GetWorkflow(ctx, workflowID, runID).Get(ctx, result)
			}
		}
		if err := WhilePaused(ctx); err != nil {
			return err
		}
	}
}

// WhilePaused waits before a history is polled again. Temporal ends the poll of a paused workflow's as it does a closed one's.
func WhilePaused(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Second):
		return nil
	}
}

// Closes reports whether the event ends its workflow for good.
func Closes(event *historypb.HistoryEvent) bool {
	switch event.GetEventType() {
	case enums.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, enums.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED, enums.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED,
		enums.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED, enums.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT:
		return true
	}
	return false
}

// Remembered returns what a workflow's memo has under a key. One that was started by hand has nothing.
func Remembered[T any](info *workflowpb.WorkflowExecutionInfo, key string) (value T) {
	_ = converter.GetDefaultDataConverter().FromPayload(info.GetMemo().GetFields()[key], &value)
	return value
}

// Memo returns a workflow's memo, and its phase if it is ending or has ended.
func Memo(info *workflowpb.WorkflowExecutionInfo) (protocol.Memo, api.Phase) {
	memo := Remembered[protocol.Memo](info, protocol.MemoRun)
	memo.Bundles = append(memo.Bundles, Remembered[[]string](info, protocol.MemoLateBundles)...)
	memo.Run.ID = cmp.Or(memo.Run.ID, info.GetExecution().GetWorkflowId())
	memo.Run.StartedAt = cmp.Or(Remembered[time.Time](info, protocol.MemoStartedAt), memo.Run.StartedAt, info.GetStartTime().AsTime())
	return memo, Remembered[api.Phase](info, protocol.MemoPhase)
}

// Open reports whether the workflow has yet to end.
func Open(info *workflowpb.WorkflowExecutionInfo) bool {
	return info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING || info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_PAUSED
}

// Input returns the input that a workflow was started with.
func Input[T any](ctx context.Context, c client.Client, workflowID, runID string) (input T, err error) {
	events := c.GetWorkflowHistory(ctx, workflowID, runID, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	if !events.HasNext() {
		return input, fmt.Errorf("the workflow %s has no history", workflowID)
	}
	event, err := events.Next()
	if err != nil {
		return input, err
	}
	return InputIn[T](event)
}

// InputIn returns the input in a workflow's first event.
func InputIn[T any](first *historypb.HistoryEvent) (T, error) {
	return packing.Unpack[T](Payload[json.RawMessage](first.GetWorkflowExecutionStartedEventAttributes().GetInput()))
}

// Payload returns the zero value if there is none of that type.
func Payload[T any](payloads *commonpb.Payloads) (value T) {
	_ = converter.GetDefaultDataConverter().FromPayloads(payloads, &value)
	return value
}

// ResultOf returns the result that a closing event carries, if the workflow chose its end.
func ResultOf[T any](event *historypb.HistoryEvent) T {
	return Payload[T](cmp.Or(
		event.GetWorkflowExecutionCompletedEventAttributes().GetResult(),
		event.GetWorkflowExecutionFailedEventAttributes().GetFailure().GetApplicationFailureInfo().GetDetails(),
		event.GetWorkflowExecutionCanceledEventAttributes().GetDetails(),
	))
}

// List returns the workflows that match a visibility query, until limit are
// found if it is not 0. The query must hold no text of a user's.
func List(ctx context.Context, c client.Client, query string, limit int, keep func(*workflowpb.WorkflowExecutionInfo) bool) ([]*workflowpb.WorkflowExecutionInfo, error) {
	var found []*workflowpb.WorkflowExecutionInfo
	request := &workflowservice.ListWorkflowExecutionsRequest{Query: query, PageSize: 200}
	for {
		page, err := c.ListWorkflow(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("list runs: %w", err)
		}
		for _, info := range page.GetExecutions() {
			if keep == nil || keep(info) {
				if found = append(found, info); len(found) == limit {
					return found, nil
				}
			}
		}
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			return found, nil
		}
	}
}

// isOpen finds paused workflows too. It does not name their status, which older servers would refuse.
const isOpen = "ExecutionStatus NOT IN ('Completed', 'Failed', 'Canceled', 'Terminated', 'ContinuedAsNew', 'TimedOut')"

// The queries for runs.
const (
	RunsQuery          = "WorkflowType IN ('" + protocol.StackWorkflow + "', '" + protocol.RolloutWorkflow + "')"
	OpenRunsQuery      = RunsQuery + " AND " + isOpen
	OpenNotifiersQuery = "WorkflowType = '" + protocol.NotifyWorkflow + "' AND " + isOpen
)

// OpenOn is the query for the open workflows that may have to do with the cluster of a task queue.
func OpenOn(queue string) string {
	const onNoCluster = "WorkflowType IN ('" + protocol.RolloutWorkflow + "', '" + protocol.NotifyWorkflow + "')"
	return isOpen + " AND (" + OnQueue(queue) + " OR " + onNoCluster + ")"
}

// Attributes returns the search attributes that the workflow with that ID starts with.
func Attributes(id string, memo protocol.Memo, release api.Release) temporal.SearchAttributes {
	stack, environment := memo.Stack()
	kind := "cluster"
	if id == memo.Run.ID {
		kind = "run"
	} else if release.Name != "" {
		kind = "release"
	}
	var set []temporal.SearchAttributeUpdate
	for _, attribute := range [][2]string{
		{protocol.AttributeStack, stack}, {protocol.AttributeCluster, memo.Cluster.Name},
		{protocol.AttributeNamespace, release.Namespace}, {protocol.AttributeRelease, release.Name},
		{protocol.AttributePhase, string(api.PhaseProgressing)},
		{protocol.AttributeEnvironment, environment}, {protocol.AttributeRun, memo.Run.ID}, {protocol.AttributeKind, kind},
	} {
		registered := memo.Run.Indexed && (memo.Run.IndexedMore || slices.Contains(protocol.Attributes, attribute[0]))
		if registered && attribute[1] != "" {
			set = append(set, temporal.NewSearchAttributeKeyKeyword(attribute[0]).ValueSet(attribute[1]))
		}
	}
	return temporal.NewSearchAttributes(set...)
}

// Registered reports whether the client's namespace has some search attributes.
func Registered(ctx context.Context, c client.Client, attributes []string) bool {
	query := strings.Join(attributes, " = '-' AND ") + " = '-'"
	_, err := c.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{PageSize: 1, Query: query})
	return err == nil
}
