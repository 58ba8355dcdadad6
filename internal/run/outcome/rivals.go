package outcome

import (
	"context"
	"fmt"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// StacksSince lists the Stacks that are open, and those that have started since a time, however they have ended.
func StacksSince(ctx context.Context, c client.Client, since time.Time) ([]*workflowpb.WorkflowExecutionInfo, error) {
	query := fmt.Sprintf("WorkflowType = '%s' AND (ExecutionStatus = 'Running' OR (ExecutionStatus != 'ContinuedAsNew' AND StartTime > '%s'))",
		protocol.StackWorkflow, since.UTC().Format(time.RFC3339Nano))
	return List(ctx, c, query, 0, nil)
}

// Selected returns the releases that a Stack was to work on.
func Selected(ctx context.Context, c client.Client, stack *workflowpb.WorkflowExecutionInfo) []string {
	in, _ := Input[protocol.StackInput](ctx, c, stack.GetExecution().GetWorkflowId(), stack.GetExecution().GetRunId()) // It may be gone.
	return in.Selected()
}
