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
	options := s.childOptions(i, in)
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
	if !status.Phase.Final() {
		s.end(ctx, i, api.PhaseInterrupted, "its workflow was terminated; the next run resumes it")
		return
	}
	s.finish(ctx, i, status)
}

func (s *stack) childInput(i int) protocol.ReleaseInput {
	n := s.nodes[i]
	return protocol.ReleaseInput{
		Version: protocol.Version,
		Release: api.Release{Name: n.status.Name, Namespace: n.status.Namespace, StorageNamespace: n.Storage, Policy: s.in.Policies[n.Policy]},
		Bundle:  s.in.Bundle, Cluster: s.in.Cluster, Run: s.in.Run, Redeploy: s.in.Redeploy, Asked: s.in.Asked, Target: n.Target,
		Packed: n.Packed, Changed: n.changed,
	}
}

func (s *stack) childOptions(i int, in protocol.ReleaseInput) workflow.ChildWorkflowOptions {
	options := workflow.ChildWorkflowOptions{
		WorkflowID:        protocol.ReleaseWorkflowID(s.in.Cluster.ID, in.ID()),
		ParentClosePolicy: enums.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
		StaticSummary:     fmt.Sprintf("%s %s", s.operation(i), escape(in.ID())),
		Memo:              map[string]any{protocol.MemoRun: protocol.Memo{Run: in.Run, Operation: s.operation(i), Cluster: in.Cluster, Bundles: bundles(in.Bundle)}},
	}
	if s.large() {
		// Continuing as new closes the parent, and must not cancel the children.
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

// queueBehind waits for the workflow that has the release's ID, after asking it
// to give way, and then puts the release back in line.
func (s *stack) queueBehind(ctx workflow.Context, i int, workflowID string, release api.Release) {
	n := &s.nodes[i]
	waitCtx, stop := workflow.WithCancel(ctx)
	n.stopWaiting, n.other = stop, protocol.Execution{WorkflowID: workflowID}
	s.move(i, behind, true)
	s.deliverHeld(ctx, i)

	call := s.call()
	call.Release = release
	holder, err := execute(waitCtx, protocol.MeetHolder, "find who has "+n.ID, protocol.HolderInput{Call: call, Operation: s.operation(i), WorkflowID: workflowID})
	switch {
	case n.stage == done:
		return
	case holder.Newer:
		s.end(ctx, i, api.PhaseSuperseded, "the newer run "+holder.Run+" has this release")
		return
	case err == nil && holder.RunID != "":
		n.other = holder.Execution
		s.report(i, api.PhaseWaiting, protocol.AcquireLock.Name, "waiting for run "+holder.Run+", which has this release")
		_, _ = execute(waitCtx, protocol.AwaitRelease, "wait for run "+holder.Run+" to finish "+n.ID, holder.Execution) // However it ends, try again.
	}
	if n.stopWaiting = nil; n.stage != done {
		n.changed = false // The holder may have done the work.
		s.move(i, queued, false)
		s.toStart = append([]int{i}, s.toStart...)
	}
}

// announce tells older runs which releases this one takes from them, and learns the same of newer ones.
func (s *stack) announce(ctx workflow.Context) {
	s.announcing = true
	workflow.Go(ctx, func(ctx workflow.Context) {
		// The records and the releases' IDs keep order without it.
		overtaken, _ := execute(ctx, protocol.Announce, "look for other runs on this cluster", protocol.None{})
		s.overtake(ctx, overtaken)
		s.announcing = false
	})
}

func (s *stack) overtake(ctx workflow.Context, overtaken protocol.Overtaken) {
	var taken []int
	s.changed = true
	for _, id := range overtaken.Releases {
		if i, ok := s.byID[id]; ok && s.nodes[i].stage <= behind {
			taken = append(taken, i)
		}
	}
	s.drop(ctx, taken, api.PhaseSuperseded, "the newer run "+overtaken.By+" has this release")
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
