package workflows

import (
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The workflows here each run one activity, for a starter that cannot reach the cluster itself.

func inspectWorkflow(ctx workflow.Context, in protocol.InspectInput) (protocol.InspectPage, error) {
	in.Call.Run.StartedAt = workflow.GetInfo(ctx).WorkflowStartTime
	return runOne(ctx, in.Version, protocol.Inspect, string(in.Question), in)
}

func uploadWorkflow(ctx workflow.Context, in protocol.UploadInput) (protocol.UploadResult, error) {
	return runOne(ctx, in.Version, protocol.Upload, "", in)
}

func driftWorkflow(ctx workflow.Context, in protocol.DriftInput) (protocol.DriftResult, error) {
	in.Call.Run.ID = workflow.GetInfo(ctx).WorkflowExecution.ID
	audience := in.Audience
	in.Audience = nil
	// A schedule keeps the input that it was made with.
	result, err := runOne(ctx, max(in.Version, protocol.Version), protocol.CheckDrift, "", in)
	if audience != nil && err == nil {
		news := driftNews(audience.Posts[0].Cluster.Name, in.Call.Run, result)
		news.At = workflow.Now(ctx)
		startNotify(ctx, protocol.NotifyInput{Audience: *audience, Run: in.Call.Run, First: []protocol.News{news}})
	}
	return result, err
}

func driftNews(cluster string, run protocol.Run, result protocol.DriftResult) protocol.News {
	news := protocol.News{Event: api.EventDrift, Last: true, Summary: "has no drift on " + cluster, Troubles: result.Troubles, More: result.More, Unsure: result.Unsure}
	for i := range news.Troubles {
		news.Troubles[i].Cluster = cluster
		news.Summary, news.Next = "has drifted on "+cluster, "helmflow drift"+protocol.Labelled(" -e ", run.Environment)+" --cluster "+cluster
	}
	return news
}

func runOne[In, Out any](ctx workflow.Context, version int, activity protocol.Activity[In, Out], summary string, in In) (out Out, err error) {
	if err := protocol.CheckVersion(version); err != nil {
		return out, temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorPermanent, nil)
	}
	return execute(ctx, activity, "", summary, in)
}
