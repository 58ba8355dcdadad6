package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// policy is how one activity is retried and interrupted. Attempts are never
// counted, since a dead worker uses one up: what is bounded is how long faults
// may last, and the activity keeps that clock in its heartbeat.
type policy struct {
	// first and longest bound the pause between attempts, before jitter.
	first, longest time.Duration
	// Faults may last for the release's transientTimeout, times stretch if it is set, unless limit replaces that.
	stretch int
	limit   time.Duration
	// timed steps wait for at most the release's timeout.
	timed bool
	// yields marks the steps that only wait, and so give way to a newer run.
	yields bool
	// uninterruptible marks the steps that no signal interrupts.
	uninterruptible bool
}

const (
	quick = 100 * time.Millisecond
	// soon keeps the delay between the end of an outage and the next attempt short.
	soon = 2500 * time.Millisecond
)

var policies = map[string]policy{
	protocol.FetchChart.Name:    {first: 500 * time.Millisecond, longest: 4 * time.Second, yields: true},
	protocol.AcquireLock.Name:   {first: quick, longest: soon, yields: true},
	protocol.InstallCRDs.Name:   {first: quick, longest: soon, timed: true},
	protocol.RecordPending.Name: {first: quick, longest: soon},
	protocol.RunHook.Name:       {first: quick, longest: soon, timed: true},
	protocol.CleanUpHooks.Name:  {first: quick, longest: soon, timed: true},
	protocol.Apply.Name:         {first: quick, longest: soon},
	protocol.Wait.Name:          {first: quick, longest: soon, timed: true, yields: true},
	protocol.RecordStatus.Name:  {first: quick, longest: soon, stretch: 4, timed: true, uninterruptible: true},
	protocol.DeleteObjects.Name: {first: quick, longest: soon, timed: true},
	protocol.Purge.Name:         {first: quick, longest: soon, stretch: 4, uninterruptible: true},
	protocol.CorrectDrift.Name:  {first: quick, longest: soon, timed: true, yields: true},
	protocol.Unlock.Name:        {first: quick, longest: soon, limit: 15 * time.Second, uninterruptible: true},

	protocol.FindUnchanged.Name:   {first: quick, longest: soon},
	protocol.FetchAhead.Name:      {first: quick, longest: soon},
	protocol.Announce.Name:        {first: quick, longest: soon},
	protocol.MeetHolder.Name:      {first: quick, longest: soon},
	protocol.EvictHolder.Name:     {first: quick, longest: soon},
	protocol.AwaitRelease.Name:    {first: quick, longest: soon},
	protocol.FindWorker.Name:      {first: quick, longest: soon},
	protocol.FindHold.Name:        {first: quick, longest: soon},
	protocol.Preview.Name:         {first: quick, longest: soon, limit: 30 * time.Second},
	protocol.TrackIncident.Name:   {first: quick, longest: soon},
	protocol.Deliver.Name:         {first: time.Second, longest: time.Minute},
	protocol.FindUnverified.Name:  {first: quick, longest: soon},
	protocol.TakeSamples.Name:     {first: quick, longest: soon, yields: true},
	protocol.RecordVerdict.Name:   {first: quick, longest: soon, stretch: 4, uninterruptible: true},
	protocol.FindRejected.Name:    {first: quick, longest: soon, limit: visitTime},
	protocol.RecordRejection.Name: {first: quick, longest: soon, limit: visitTime},
	protocol.FindForebears.Name:   {first: quick, longest: soon, limit: 30 * time.Second},
	protocol.FindUndoable.Name:    {first: quick, longest: soon, stretch: 4},
	protocol.Inspect.Name:         {first: quick, longest: soon, limit: 30 * time.Second},
	protocol.Upload.Name:          {first: quick, longest: soon, limit: time.Minute},
	protocol.CheckDrift.Name:      {first: quick, longest: soon, limit: 30 * time.Second},
}

const (
	// heartbeatTimeout is how soon a dead worker's step goes to another.
	heartbeatTimeout = 10 * time.Second
	// attemptTimeout only satisfies Temporal; an attempt that reaches it is retried.
	attemptTimeout = 24 * time.Hour
	// retryAfterCancel bounds the clean-up of a cancelled release in an outage.
	retryAfterCancel = time.Minute
	// moment is how long apply waits for readiness itself. A newer run waits that much longer for its turn.
	moment = 2 * time.Second
	// inlineTimeout bounds a step's try inside a workflow task, which holds up that workflow's orders and times out after 10 s.
	inlineTimeout = 3 * time.Second
)

// fill gives a call the policy's retry settings.
func (p policy) fill(call protocol.Call) protocol.Call {
	call.Backoff = protocol.Backoff{First: api.Duration(p.first), Longest: api.Duration(p.longest)}
	call.RetryFor = api.Duration(p.limit)
	if p.limit == 0 {
		call.RetryFor = call.Release.WithDefaults().TransientTimeout * api.Duration(max(p.stretch, 1))
	}
	return call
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

// limits bound the wait for a cluster's worker, and a whole visit. Zero is no bound.
type limits struct{ start, end time.Duration }

// visitTime is how long a brief visit waits for a cluster's worker, and how long that tries a cluster which is down.
const visitTime = 5 * time.Second

var (
	briefly, patiently = limits{start: visitTime, end: time.Minute}, limits{}
	// previewTime outlasts the restart of a cluster's workers, and a plan of thousands of releases.
	previewTime = limits{start: time.Minute, end: 30 * time.Minute}
)

// visit runs an activity on a cluster's workers. It fills in the call, which is the one within the input.
func visit[In, Out any](ctx workflow.Context, activity protocol.Activity[In, Out], on protocol.Cluster, within limits, in *In, call *protocol.Call) (out Out, err error) {
	*call = policies[activity.Name].fill(*call)
	call.Step = activity.Name
	options := policies[activity.Name].options("on " + escape(on.Name))
	options.TaskQueue, options.ScheduleToStartTimeout, options.ScheduleToCloseTimeout = on.Queue, within.start, within.end
	err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activity.Name, *in).Get(ctx, &out)
	return out, err
}

// execute runs an activity under its policy.
func execute[In, Out any](ctx workflow.Context, activity protocol.Activity[In, Out], summary string, in In) (out Out, err error) {
	err = start(ctx, activity, summary, in).Get(ctx, &out)
	return out, err
}
