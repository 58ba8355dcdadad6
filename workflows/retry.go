package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/protocol"
)

// policy is how one activity is retried and interrupted. Attempts are never
// counted, since a dead worker uses one up: what is bounded is how long faults
// may last, and the activity keeps that clock in its heartbeat.
type policy struct {
	// first and longest bound the pause between attempts, before jitter.
	first, longest time.Duration
	// patience multiplies the release's transientTimeout, unless limit replaces it.
	patience int
	limit    time.Duration
	// timed steps wait for at most the release's timeout.
	timed bool
	// yields marks the steps that only wait, and so give way to a newer run.
	yields bool
	// insists marks the steps that no signal interrupts.
	insists bool
}

const (
	quick = 100 * time.Millisecond
	// soon keeps the delay between the end of an outage and the next attempt short.
	soon = 2500 * time.Millisecond
)

var policies = map[string]policy{
	protocol.FetchChart.Name:    {first: 500 * time.Millisecond, longest: 4 * time.Second, patience: 1, yields: true},
	protocol.AcquireLock.Name:   {first: quick, longest: soon, patience: 1, yields: true},
	protocol.InstallCRDs.Name:   {first: quick, longest: soon, patience: 1, timed: true},
	protocol.RecordPending.Name: {first: quick, longest: soon, patience: 1},
	protocol.RunHook.Name:       {first: quick, longest: soon, patience: 1, timed: true},
	protocol.SettleHooks.Name:   {first: quick, longest: soon, patience: 1, timed: true},
	protocol.Apply.Name:         {first: quick, longest: soon, patience: 1},
	protocol.Wait.Name:          {first: quick, longest: soon, patience: 1, timed: true, yields: true},
	protocol.RecordStatus.Name:  {first: quick, longest: soon, patience: 4, timed: true, insists: true},
	protocol.DeleteObjects.Name: {first: quick, longest: soon, patience: 1, timed: true},
	protocol.Purge.Name:         {first: quick, longest: soon, patience: 4, insists: true},
	protocol.CorrectDrift.Name:  {first: quick, longest: soon, patience: 1, timed: true, yields: true},
	protocol.Unlock.Name:        {first: quick, longest: soon, limit: 15 * time.Second, insists: true},

	protocol.FindUnchanged.Name: {first: quick, longest: soon},
	protocol.Announce.Name:      {first: quick, longest: soon},
	protocol.MeetHolder.Name:    {first: quick, longest: soon},
	protocol.AwaitRelease.Name:  {first: quick, longest: soon},
	protocol.FindWorker.Name:    {first: quick, longest: soon},
	protocol.Inspect.Name:       {first: quick, longest: soon, limit: 30 * time.Second},
	protocol.Upload.Name:        {first: quick, longest: soon, limit: time.Minute},
	protocol.CheckDrift.Name:    {first: quick, longest: soon, limit: 30 * time.Second},
}

const (
	// heartbeatTimeout is how soon a dead worker's step goes to another.
	heartbeatTimeout = 10 * time.Second
	// attemptTimeout only satisfies Temporal; an attempt that reaches it is retried.
	attemptTimeout = 24 * time.Hour
	// cancelPatience bounds the clean-up of a cancelled release in an outage.
	cancelPatience = time.Minute
)

// fill gives a job the policy's retry settings.
func (p policy) fill(job protocol.Job) protocol.Job {
	job.Backoff = protocol.Backoff{First: api.Duration(p.first), Longest: api.Duration(p.longest)}
	job.Patience = api.Duration(p.limit)
	if p.limit == 0 {
		job.Patience = job.Release.WithDefaults().TransientTimeout * api.Duration(p.patience)
	}
	return job
}

func (p policy) options(summary string) workflow.ActivityOptions {
	return workflow.ActivityOptions{
		Summary:             summary,
		StartToCloseTimeout: attemptTimeout,
		HeartbeatTimeout:    heartbeatTimeout,
		WaitForCancellation: true,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: p.first, MaximumInterval: p.longest, BackoffCoefficient: 2},
	}
}

// start schedules an activity under its policy.
func start[In, Out any](ctx workflow.Context, activity protocol.Activity[In, Out], summary string, in In) workflow.Future {
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, policies[activity.Name].options(beside(activity.Name, summary))), activity.Name, in)
}

// execute runs an activity under its policy.
func execute[In, Out any](ctx workflow.Context, activity protocol.Activity[In, Out], summary string, in In) (out Out, err error) {
	err = start(ctx, activity, summary, in).Get(ctx, &out)
	return out, err
}
