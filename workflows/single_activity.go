package workflows

import (
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The workflows here each run one activity, for a starter that cannot reach the cluster itself.

func inspectWorkflow(ctx workflow.Context, in protocol.InspectInput) (protocol.InspectPage, error) {
	in.Call = policies[protocol.Inspect.Name].fill(in.Call)
	in.Call.Run.StartedAt = workflow.GetInfo(ctx).WorkflowStartTime
	return runOne(ctx, in.Version, protocol.Inspect, string(in.Question), in)
}

func uploadWorkflow(ctx workflow.Context, in protocol.UploadInput) (protocol.UploadResult, error) {
	in.Call = policies[protocol.Upload.Name].fill(in.Call)
	return runOne(ctx, in.Version, protocol.Upload, "", in)
}

func driftWorkflow(ctx workflow.Context, in protocol.DriftInput) (protocol.DriftResult, error) {
	in.Call = policies[protocol.CheckDrift.Name].fill(in.Call)
	in.Call.Run.ID = workflow.GetInfo(ctx).WorkflowExecution.ID
	return runOne(ctx, in.Version, protocol.CheckDrift, "", in)
}

func runOne[In, Out any](ctx workflow.Context, version int, activity protocol.Activity[In, Out], summary string, in In) (out Out, err error) {
	if err := protocol.CheckVersion(version); err != nil {
		return out, temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorPermanent, nil)
	}
	return execute(ctx, activity, summary, in)
}
