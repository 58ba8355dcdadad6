package workflows

import (
	"errors"
	"fmt"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// launch starts a release's workflow and sees it through.
func (s *stack) launch(ctx workflow.Context, i int) {
	n := &s.nodes[i]
	in := s.childInput(i)
	in.Reset = wasReset(ctx)
	options := s.childOptions(ctx, i, in)
	s.move(i, starting, false)
	child := workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), protocol.WorkflowFor(s.operation(i)), in)
	n.status.StartedAt = workflow.Now(ctx)
	s.report(i, api.PhaseProgressing, "", "")

	workflow.Go(ctx, func(ctx workflow.Context) {
		var execution workflow.Execution
		err := child.GetChildWorkflowExecution().Get(ctx, &execution)
		if _, taken := errors.AsType[*temporal.ChildWorkflowExecutionAlreadyStartedError](err); taken {
			s.queueBehind(ctx, i, options.WorkflowID, in.Release)
			return
		}
		var status api.ReleaseStatus
		if err == nil {
			n.other = protocol.Execution{WorkflowID: execution.ID, RunID: execution.RunID}
			s.move(i, running, false)
			s.stopEarly(ctx, i)
			s.deliverHeld(ctx, i)
			err = child.Get(ctx, &status)
		}
		if !outcome.Of(err, &status) {
			status = api.ReleaseStatus{}
		}
		s.childEnded(ctx, i, status)
	})
}

// childEnded takes an empty status for a workflow that was ended from outside.
func (s *stack) childEnded(ctx workflow.Context, i int, status api.ReleaseStatus) {
	switch winner := s.nodes[i].lostTo; {
	case s.requeued(i, status):
	case status.Phase.Final():
		s.finish(ctx, i, status)
	case winner != "":
		s.end(ctx, i, api.PhaseSuperseded, lostTo(winner))
	default:
		s.end(ctx, i, api.PhaseInterrupted, "its workflow was terminated; the next run resumes it")
	}
}

func (s *stack) childInput(i int) protocol.ReleaseInput {
	n := s.nodes[i]
	return protocol.ReleaseInput{
		Version: protocol.Version,
		Release: api.Release{Name: n.status.Name, Namespace: n.status.Namespace, StorageNamespace: n.Storage, Policy: s.in.Policies[n.Policy]},
		Bundle:  s.in.Bundle, Cluster: s.in.Cluster, Run: s.in.Run, Redeploy: s.in.Redeploy, Asked: s.in.Asked, Target: n.Target,
		Packed: n.Packed, Changed: n.changed, Lifts: s.in.Lifts,
		Exempt: s.in.Exempt(), Heed: s.heed, Orders: append(overrides(s.in.Run, s.in.Restraint), s.in.Orders...),
	}
}

func (s *stack) childOptions(ctx workflow.Context, i int, in protocol.ReleaseInput) workflow.ChildWorkflowOptions {
	policy := in.WithDefaults()
	terms := fmt.Sprintf("timeout %s, onUpgradeFailure %s, onInstallFailure %s", policy.Timeout, policy.OnUpgradeFailure, policy.OnInstallFailure)
	options := workflow.ChildWorkflowOptions{
		WorkflowID:        protocol.ReleaseWorkflowID(s.in.Cluster.ID, in.ID()),
		ParentClosePolicy: enums.PARENT_CLOSE_POLICY_TERMINATE, // A cancellation would set the failure policy off.
		StaticSummary:     fmt.Sprintf("%s %s", s.operation(i), escape(in.ID())),
		StaticDetails:     childDetails(ctx, in.Cluster, [2]string{"Policy", terms}),
		Memo:              map[string]any{protocol.MemoRun: protocol.Memo{Run: in.Run, Operation: s.operation(i), Cluster: in.Cluster, Bundles: bundles(in.Bundle), Work: s.in.Work}},
	}
	if s.large() {
		// Continuing as new closes the parent, and must not end the children.
		options.ParentClosePolicy = enums.PARENT_CLOSE_POLICY_ABANDON
	}
	if in.Run.Indexed {
		options.TypedSearchAttributes = attributes(in.Run, in.Cluster, keyword(protocol.AttributeNamespace, in.Namespace), keyword(protocol.AttributeRelease, in.Name))
	}
	return options
}

func bundles(id string) []string {
	if id == "" {
		return nil
	}
	return []string{id}
}

func attributes(run protocol.Run, cluster protocol.Cluster, more ...temporal.SearchAttributeUpdate) temporal.SearchAttributes {
	more = append(more, keyword(protocol.AttributeCluster, cluster.Name), keyword(protocol.AttributePhase, string(api.PhaseProgressing)))
	if run.Stack != "" {
		more = append(more, keyword(protocol.AttributeStack, run.Stack))
	}
	return temporal.NewSearchAttributes(more...)
}

// drop ends releases that have not started. All of them get the phase, also
// those that would otherwise be blocked by one of the others.
func (s *stack) drop(ctx workflow.Context, releases []int, phase api.Phase, message string) {
	for _, i := range releases {
		s.end(ctx, i, phase, message)
	}
	for _, i := range releases {
		if status := &s.nodes[i].status; status.Cause == phase {
			status.Phase, status.Cause, status.Message = phase, "", message
		}
	}
}
