package workflows

import (
	"cmp"
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/protocol"
)

func (r *release) fetchChart(ctx workflow.Context) (err error) {
	if r.aim.Goal == protocol.GoalDeploy && r.chart.Name == "" && !r.in.Packed {
		if r.chart, err = step(ctx, r, protocol.FetchChart, "", sameJob); err == nil {
			r.status.Chart = r.chart.String()
		}
	}
	return err
}

func (r *release) acquireLock(ctx workflow.Context) (err error) {
	wasLocked := r.locked
	r.locked = true
	r.plan, err = step(ctx, r, protocol.AcquireLock, "", func(job protocol.Job) protocol.LockStep {
		in := r.aim
		in.Job, in.Chart = job, r.chart
		return in
	})
	if err != nil {
		return err
	}
	r.locked = wasLocked || r.plan.Locked
	if r.plan.Chart.Name != "" {
		r.chart, r.status.Chart = r.plan.Chart, r.plan.Chart.String()
	}
	if r.status.Revision = r.plan.Revision; r.plan.Work == protocol.WorkCreate {
		r.status.Revision = r.made
	}
	r.status.PreviousRevision = cmp.Or(r.status.PreviousRevision, r.plan.Previous)
	return nil
}

func (r *release) correctDrift(ctx workflow.Context) error {
	correction, err := step(ctx, r, protocol.CorrectDrift, "", sameJob)
	r.plan.Message = correction.Message
	return err
}

func (r *release) installCRDs(ctx workflow.Context) (err error) {
	if r.aim.Goal == protocol.GoalDeploy && r.plan.Work == protocol.WorkCreate && r.chart.HasCRDs && r.policy.CRDs != api.CRDsSkip {
		_, err = step(ctx, r, protocol.InstallCRDs, "", r.planStep)
	}
	return err
}

func (r *release) recordPending(ctx workflow.Context) error {
	r.recorded, r.revision.Number = true, r.plan.Revision
	revision, err := step(ctx, r, protocol.RecordPending, "", r.planStep)
	if err != nil {
		return err
	}
	r.revision, r.status.Revision, r.status.Chart = revision, revision.Number, revision.Chart
	if revision.Resumed {
		r.reach = ""
	}
	return nil
}

func (r *release) preHooks(ctx workflow.Context) error {
	unrecorded, err := r.runHooks(ctx, r.revision.Pre)
	switch {
	case err != nil:
		return err
	case unrecorded:
		r.deferred = &r.revision.Pre // The apply may be what heals the webhook.
		return nil
	}
	return r.settle(ctx, r.revision.Pre, false)
}

func (r *release) apply(ctx workflow.Context) error {
	if !r.revision.Applied {
		r.reach = ""
		result, err := step(ctx, r, protocol.Apply, "", r.revisionStep)
		if err != nil {
			return err
		}
		r.awaited = result.Awaited
	}
	r.reach = protocol.ReachAll
	return nil
}

func (r *release) wait(ctx workflow.Context) (err error) {
	if *r.policy.Wait && r.awaited > 0 {
		_, err = step(ctx, r, protocol.Wait, "", r.revisionStep)
	}
	return err
}

func (r *release) postHooks(ctx workflow.Context) error {
	if r.deferred != nil {
		if err := r.settle(ctx, *r.deferred, true); err != nil {
			return err
		}
	}
	return r.runEvent(ctx, r.revision.Post)
}

func (r *release) recordDeployed(ctx workflow.Context) error {
	return r.recordStatus(ctx, "record deployed", protocol.StatusStep{Last: len(r.revision.Test.Hooks) == 0})
}

func (r *release) test(ctx workflow.Context) error {
	if len(r.revision.Test.Hooks) == 0 {
		return nil
	}
	if err := r.runEvent(ctx, r.revision.Test); err != nil {
		return err
	}
	return r.recordStatus(ctx, "record tests", protocol.StatusStep{Tested: true, Last: true})
}

func (r *release) deleteObjects(ctx workflow.Context) (err error) {
	if r.reach = ""; !r.revision.Applied {
		_, err = step(ctx, r, protocol.DeleteObjects, "", r.revisionStep)
	}
	return err
}

func (r *release) purge(ctx workflow.Context) error {
	_, err := step(ctx, r, protocol.Purge, "", r.revisionStep)
	return err
}

// unlock ignores errors: a Lease that stays behind only expires.
func (r *release) unlock(ctx workflow.Context) {
	if r.locked {
		_, _ = step(ctx, r, protocol.Unlock, "", sameJob)
		r.locked = false
	}
}

func (r *release) runEvent(ctx workflow.Context, event protocol.Event) error {
	unrecorded, err := r.runHooks(ctx, event)
	if err != nil {
		return err
	}
	return r.settle(ctx, event, unrecorded)
}

func (r *release) runHooks(ctx workflow.Context, event protocol.Event) (unrecorded bool, err error) {
	for position, hook := range event.Hooks {
		if hook.Done {
			continue
		}
		title := "hook " + event.Name + " " + hook.Title
		if event.Name == protocol.OperationTest {
			title = "test " + hook.Title
		}
		result, err := step(ctx, r, protocol.RunHook, title, func(job protocol.Job) protocol.HookStep {
			return protocol.HookStep{RevisionStep: r.revisionStep(job), Event: event.Name, Position: position}
		})
		if err != nil {
			return false, err
		}
		unrecorded = unrecorded || result.Unrecorded
	}
	return unrecorded, nil
}

func (r *release) settle(ctx workflow.Context, event protocol.Event, unrecorded bool) (err error) {
	if event.Settle || unrecorded {
		_, err = step(ctx, r, protocol.SettleHooks, "clean up "+event.Name+" hooks", func(job protocol.Job) protocol.HookStep {
			return protocol.HookStep{RevisionStep: r.revisionStep(job), Event: event.Name}
		})
	}
	return err
}

func (r *release) recordStatus(ctx workflow.Context, title string, in protocol.StatusStep) error {
	result, err := step(ctx, r, protocol.RecordStatus, title, func(job protocol.Job) protocol.StatusStep {
		in.RevisionStep = r.revisionStep(job)
		return in
	})
	r.locked = r.locked && !result.Unlocked
	return err
}

func sameJob(job protocol.Job) protocol.Job { return job }

func (r *release) planStep(job protocol.Job) protocol.PlanStep {
	return protocol.PlanStep{Job: job, Chart: r.chart, Plan: r.plan, Asked: r.aim.Asked}
}

func (r *release) revisionStep(job protocol.Job) protocol.RevisionStep {
	return protocol.RevisionStep{Job: job, Revision: r.revision.Ref}
}

// step runs one activity of a release, while obeying orders. It returns only
// once the activity has really stopped, so nothing is written behind its back.
func step[In, Out any](ctx workflow.Context, r *release, activity protocol.Activity[In, Out], title string, input func(protocol.Job) In) (out Out, err error) {
	p := policies[activity.Name]
	job := p.fill(protocol.Job{
		Release: r.in.Release, Bundle: r.in.Bundle, Cluster: r.in.Cluster.Name, Context: r.in.Cluster.Context, Run: r.in.Run, Step: cmp.Or(title, activity.Name),
	})
	job.Run.Origin, job.RunAge = api.Origin{}, api.Duration(max(workflow.Now(ctx).Sub(r.in.Run.StartedAt), 0))
	r.begin(ctx, job.Step)
	for r.extend = true; ; {
		if err := r.interruption(p); err != nil {
			return out, err
		}
		if r.extend && p.timed {
			job.Deadline = workflow.Now(ctx).Add(time.Duration(r.policy.Timeout))
		}
		if r.cancelled && p.insists {
			job.Patience = min(job.Patience, api.Duration(cancelPatience))
		}
		r.extend, r.restart = false, false

		attemptCtx, cancel := workflow.WithCancel(ctx)
		future := start(attemptCtx, activity, job.Step, input(job))
		_ = workflow.Await(ctx, func() bool { // The context is never cancelled.
			return future.IsReady() || r.interruption(p) != nil || r.restart || r.extend && p.timed
		})
		stopped := !future.IsReady()
		if stopped {
			cancel()
		}
		if err = future.Get(ctx, &out); err == nil || !stopped || endingOf(err).decided {
			if remarked, ok := any(&out).(protocol.Remarked); ok {
				r.hear(remarked.Remarked(), err)
			}
			return out, err
		}
	}
}

// hear takes the remarks out of a step's output, which later steps may be given, or out of its error.
func (r *release) hear(remarks *protocol.Remarks, err error) {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.HasDetails() {
		_ = failure.Details(remarks) // Without them the error still tells its cause.
	}
	r.remarks.Add(*remarks)
	*remarks = protocol.Remarks{}
}
