package workflows

import (
	"cmp"
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/protocol"
)

func releaseWorkflow(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
	return runRelease(ctx, in, protocol.LockStep{Goal: protocol.GoalDeploy, Redeploy: in.Redeploy, Changed: in.Changed || in.Redeploy})
}

func rollbackWorkflow(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
	return runRelease(ctx, in, protocol.LockStep{Goal: protocol.GoalRollback, Target: in.Target})
}

func uninstallWorkflow(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
	return runRelease(ctx, in, protocol.LockStep{Goal: protocol.GoalUninstall})
}

// repairWorkflow does what force-remediate would, for a release that no run is working on.
func repairWorkflow(ctx workflow.Context, in protocol.ReleaseInput) (api.ReleaseStatus, error) {
	aim := protocol.LockStep{Goal: protocol.GoalUnblock, Force: true, Asked: "asked " + protocol.Asker(in.Asked)}
	switch in.Asked.Action {
	case api.ActionRetry:
		aim.Goal, aim.ReplaceHooks = protocol.GoalRepeat, true
	case api.ActionRollback:
		aim.Goal = protocol.GoalRollback
	case api.ActionUninstall:
		aim.Goal = protocol.GoalUninstall
	}
	return runRelease(ctx, in, aim)
}

// attempt takes the release through one revision, or finds that it needs none.
func (r *release) attempt(ctx workflow.Context) error {
	if err := r.fetchChart(ctx); err != nil {
		return err
	}
	if err := r.acquireLock(ctx); err != nil {
		return err
	}
	switch r.plan.Work {
	case protocol.WorkNone:
		return nil
	case protocol.WorkCorrect:
		return r.correctDrift(ctx)
	}
	if err := r.installCRDs(ctx); err != nil {
		return err
	}
	if err := r.recordPending(ctx); err != nil {
		return err
	}
	steps := []func(workflow.Context) error{r.preHooks, r.apply, r.wait, r.postHooks, r.recordDeployed, r.test}
	switch {
	case r.aim.Goal == protocol.GoalUninstall:
		steps = []func(workflow.Context) error{r.preHooks, r.deleteObjects, r.postHooks, r.purge}
	case r.revision.Deployed:
		return r.test(ctx)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// release is the state of the four workflows that work on one release.
type release struct {
	in      protocol.ReleaseInput
	policy  api.Policy
	status  api.ReleaseStatus
	remarks protocol.Remarks
	orders

	// goal is what the workflow was started for, and aim what this attempt is for.
	goal  protocol.Goal
	aim   protocol.LockStep
	chart protocol.Chart
	// locked is true from the moment that the Lease may be ours.
	locked  bool
	retries int
	// made is the last revision that this workflow has closed as failed.
	made int
	// after is how the workflow ends if the remediation under way succeeds, and
	// afterStep the step that called for it.
	after     *ending
	afterStep string
	attemptState
}

type attemptState struct {
	plan     protocol.Plan
	revision protocol.Revision
	// recorded is true from the moment that the record may be ours.
	recorded bool
	reach    string
	awaited  int
	// deferred holds hooks whose outcome a webhook kept off the record.
	deferred *protocol.Event
}

func runRelease(root workflow.Context, in protocol.ReleaseInput, aim protocol.LockStep) (api.ReleaseStatus, error) {
	info := workflow.GetInfo(root)
	in.Run.ID = cmp.Or(in.Run.ID, info.WorkflowExecution.ID)
	if in.Run.StartedAt.IsZero() {
		in.Run.StartedAt = info.WorkflowStartTime
	}
	r := &release{in: in, policy: in.WithDefaults(), goal: aim.Goal, aim: aim, status: api.ReleaseStatus{
		Name: in.Name, Namespace: in.Namespace, Phase: api.PhaseProgressing, StartedAt: info.WorkflowStartTime,
	}}
	// Cancellation arrives as an order, like the signal, so that clean-up can still run.
	ctx, _ := workflow.NewDisconnectedContext(root)
	r.listen(root, ctx)

	var end *ending
	if err := protocol.CheckVersion(in.Version); err != nil {
		end = &ending{api.PhaseFailed, err.Error()}
	}
	for end == nil {
		r.attemptState = attemptState{reach: protocol.ReachNothing}
		end = r.react(ctx, r.attempt(ctx))
	}
	step := r.status.Step
	r.unlock(ctx)

	r.status.Phase, r.status.Message, r.status.Step, r.status.FinishedAt = end.phase, end.message, "", workflow.Now(ctx)
	r.status.Warnings, r.status.HookOutput = r.remarks.Warnings, r.remarks.Output
	if !end.phase.Succeeded() {
		r.status.Step = step
	}
	r.show(ctx)
	index(ctx, in.Run, end.phase)
	countOutcome(ctx, end.phase, 1)
	return r.status, closeAs(end.phase, fmt.Sprintf("%s %s: %s", in.ID(), end.phase, end.message), r.status)
}
