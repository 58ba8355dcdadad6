package workflows

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// heartbeatTimeout is how soon a dead worker's step goes to another.
	heartbeatTimeout = 10 * time.Second
	// attemptTimeout only satisfies Temporal; an attempt that reaches it is retried.
	attemptTimeout = 24 * time.Hour
)

func optionsFor(policy protocol.Policy, summary string) workflow.ActivityOptions {
	first, longest := policy.Backoff()
	options := workflow.ActivityOptions{
		Summary: summary, ScheduleToStartTimeout: policy.Queued, ScheduleToCloseTimeout: policy.Within,
		StartToCloseTimeout: cmp.Or(policy.Try, attemptTimeout),
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: first, MaximumInterval: longest, BackoffCoefficient: 2},
	}
	if policy.Try == 0 {
		options.HeartbeatTimeout, options.WaitForCancellation = heartbeatTimeout, true
	}
	return options
}

// start schedules an activity on a task queue, which is empty for the workflow's own.
func start[In, Out any](ctx workflow.Context, activity protocol.Activity[In, Out], queue, summary string, in In) workflow.Future {
	options := optionsFor(activity.Policy, beside(activity.Name, summary))
	options.TaskQueue = queue
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activity.Name, in)
}

func execute[In, Out any](ctx workflow.Context, activity protocol.Activity[In, Out], queue, summary string, in In) (Out, error) {
	var out Out
	err := start(ctx, activity, queue, summary, in).Get(ctx, &out)
	return out, err
}

// perform does any of the model's jobs but the start of a child.
func perform(ctx workflow.Context, job model.Job) error {
	switch in := job.Input.(type) {
	case time.Time:
		return workflow.Sleep(ctx, in.Sub(workflow.Now(ctx)))
	case protocol.SoakInput:
		ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
			WorkflowID:    fmt.Sprintf("soak/%s/%d", workflow.GetInfo(ctx).WorkflowExecution.ID, workflow.Now(ctx).UnixMilli()),
			StaticSummary: "soak for " + in.Trial.For.String(),
			// A sample that is still under way would create a Job again that has been removed.
			WaitForCancellation: in.Trial.RunsJobs(),
		})
		return workflow.ExecuteChildWorkflow(ctx, protocol.SoakWorkflow, in).Get(ctx, job.Output)
	}
	activity := protocol.Activity[any, any]{Name: job.Name, Policy: job.Policy}
	return start(ctx, activity, job.Queue, escape(job.Summary), job.Input).Get(ctx, job.Output)
}

// beside returns what a summary adds to its activity's name, which the Web UI shows before it.
func beside(name, summary string) string {
	return strings.TrimSpace(strings.TrimPrefix(summary+" ", name+" "))
}
