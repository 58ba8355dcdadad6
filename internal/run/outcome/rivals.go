package outcome

import (
	"context"
	"fmt"
	"strings"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// StacksSince lists the Stacks that are open, and those that have started since a time, however they have ended.
// A condition, unless it is empty, narrows the list.
func StacksSince(ctx context.Context, c client.Client, since time.Time, condition string) ([]*workflowpb.WorkflowExecutionInfo, error) {
	query := fmt.Sprintf("WorkflowType = '%s' AND (%s OR (ExecutionStatus != 'ContinuedAsNew' AND StartTime > '%s'))",
		protocol.StackWorkflow, isOpen, since.UTC().Format(time.RFC3339Nano))
	return List(ctx, c, protocol.Joined(" AND ", query, condition), 0, nil)
}

// OnQueue is the condition for the workflows on a task queue. It is empty if the name could not stay text in a query.
func OnQueue(queue string) string {
	if strings.ContainsAny(queue, `'"\`) {
		return ""
	}
	return "TaskQueue = '" + queue + "'"
}

// StackInput is empty for a Stack that is gone.
func StackInput(ctx context.Context, c client.Client, stack *workflowpb.WorkflowExecutionInfo) protocol.StackInput {
	in, _ := Input[protocol.StackInput](ctx, c, stack.GetExecution().GetWorkflowId(), stack.GetExecution().GetRunId())
	return in
}
