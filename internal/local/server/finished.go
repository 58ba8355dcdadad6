package server

import (
	"context"
	"log/slog"
	"strings"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	sdkpb "go.temporal.io/api/sdk/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"google.golang.org/grpc"

	"github.com/helmflow/helmflow/internal/patches/details"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/workflows"
)

const noLastPage = "This workflow did not come to an end of its own: it was terminated, or it has continued as new. The command in its details shows how far it got."

const otherFormat = "Another release of helmflow has run this workflow. Its result and its timeline are here, and the command in its details shows its table."

// answerForFinished stands in for the worker of a workflow that has ended, which
// in local mode has gone with its command. A replay runs no activity.
func answerForFinished(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
	query, _ := request.(*workflowservice.QueryWorkflowRequest)
	answer, _ := reply.(*workflowservice.QueryWorkflowResponse)
	if answer == nil || query.GetQuery().GetQueryType() != details.Query {
		return next(ctx, method, request, reply, conn, options...)
	}
	service := workflowservice.NewWorkflowServiceClient(conn)
	described, err := service.DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{Namespace: query.GetNamespace(), Execution: query.GetExecution()})
	if err != nil {
		return err
	}
	page, info := &lastPage{details: noLastPage}, described.GetWorkflowExecutionInfo()
	switch info.GetStatus() {
	case enums.WORKFLOW_EXECUTION_STATUS_RUNNING:
		return next(ctx, method, request, reply, conn, options...)
	case enums.WORKFLOW_EXECUTION_STATUS_COMPLETED, enums.WORKFLOW_EXECUTION_STATUS_FAILED, enums.WORKFLOW_EXECUTION_STATUS_CANCELED:
		execution := workflow.Execution{ID: info.GetExecution().GetWorkflowId(), RunID: info.GetExecution().GetRunId()}
		if memo, _ := outcome.Memo(info); memo.Version != protocol.Version && protocol.Lasting(info.GetType().GetName()) {
			page.details = otherFormat
		} else if err := page.replay(ctx, service, query.GetNamespace(), execution); err != nil {
			return err
		}
	}
	answer.QueryResult, err = converter.GetDefaultDataConverter().ToPayloads(&sdkpb.WorkflowMetadata{CurrentDetails: page.details})
	return err
}

// lastPage catches the details that a workflow shows when it returns.
type lastPage struct {
	interceptor.WorkerInterceptorBase
	interceptor.WorkflowInboundInterceptorBase
	details, namespace string
}

func (p *lastPage) replay(ctx context.Context, service workflowservice.WorkflowServiceClient, namespace string, execution workflow.Execution) error {
	replayer, err := worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{Interceptors: []interceptor.WorkerInterceptor{p}, DisableDeadlockDetection: true})
	if err != nil {
		return err
	}
	workflows.Register(replayer)
	// ReplayWorkflowExecution would read the history itself, but wants each local activity registered.
	var history historypb.History
	request := &workflowservice.GetWorkflowExecutionHistoryRequest{Namespace: namespace, Execution: &commonpb.WorkflowExecution{WorkflowId: execution.ID, RunId: execution.RunID}}
	for more := true; more; more = len(request.NextPageToken) > 0 {
		page, err := service.GetWorkflowExecutionHistory(ctx, request)
		if err != nil {
			return err
		}
		history.Events, request.NextPageToken = append(history.Events, page.GetHistory().GetEvents()...), page.GetNextPageToken()
	}
	logger := sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler))
	err = replayer.ReplayWorkflowHistoryWithOptions(logger, &history, worker.ReplayWorkflowHistoryOptions{OriginalExecution: execution})
	// A replay has a namespace of its own, to which the page's links would lead.
	p.details = strings.ReplaceAll(p.details, "](namespaces/"+p.namespace+"/", "](namespaces/"+namespace+"/")
	return err
}

func (p *lastPage) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	p.Next = next
	return p
}

func (p *lastPage) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	result, err := p.Next.ExecuteWorkflow(ctx, in)
	p.details, p.namespace = workflow.GetCurrentDetails(ctx), workflow.GetInfo(ctx).Namespace
	return result, err
}
