package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Undo returns the request that takes each release which a finished run changed
// back to the revision before it: last wave first, dependents first.
func (c *Client) Undo(ctx context.Context, run *Run) (Request, error) {
	request := Request{Operation: api.OperationRollback}
	status, err := run.Status(ctx)
	switch {
	case err != nil:
		return request, err
	case !status.Phase.Final():
		return request, Inputf("the run %s is still open; first: helmflow cancel %s", run.ID, run.ID)
	case status.Operation != api.OperationDeploy:
		return request, Inputf("the run %s was a %s; only a deploy can be rolled back", run.ID, status.Operation)
	}
	waves, err := run.Stacks(ctx)
	if err != nil {
		return request, err
	}
	outcomes := status.Releases
	for _, wave := range waves {
		var stacks []*Stack
		for _, in := range wave.Stacks {
			stack := undoStack(in, outcomes[:len(in.Nodes)])
			stack.Name, stack.Environment, outcomes = status.Stack, status.Environment, outcomes[len(in.Nodes):]
			if len(stack.Rollbacks) == 0 {
				continue
			}
			if stack.Target, err = c.clusterAgain(in.Cluster); err != nil {
				return request, err
			}
			stacks = append(stacks, stack)
		}
		if len(stacks) > 0 {
			request.Waves = append(request.Waves, Wave{Stacks: stacks})
		}
	}
	slices.Reverse(request.Waves)
	for i := range request.Waves {
		request.Waves[i].Number = i + 1
	}
	if len(request.Waves) == 0 {
		return request, Inputf("the run %s upgraded no release, so there is nothing to go back to; \"helmflow destroy\" removes what it installed", run.ID)
	}
	return request, nil
}

// undoStack keeps the untouched releases, skipped, since order runs through them.
func undoStack(in protocol.StackInput, outcomes []api.ReleaseStatus) *Stack {
	stack := &Stack{Rollbacks: map[string]protocol.Target{}, Skips: map[string]string{}}
	for i, node := range in.Nodes {
		was := outcomes[i]
		stack.Releases = append(stack.Releases, api.Release{
			Name: was.Name, Namespace: was.Namespace, StorageNamespace: node.Storage, Needs: was.Needs, Policy: in.Policies[node.Policy],
		})
		switch {
		case was.Phase == api.PhaseRolledBack:
			stack.Skips[node.ID] = "the run has rolled it back itself"
		case was.Phase == api.PhaseUninstalled:
			stack.Skips[node.ID] = "the run uninstalled it; deploy it again"
		case was.Phase == api.PhaseUnchanged || was.Revision == 0:
			stack.Skips[node.ID] = "the run did not change it"
		case was.PreviousRevision == 0:
			stack.Skips[node.ID] = fmt.Sprintf("the run installed it; to remove it: helmflow remediate %s --action uninstall", node.ID)
		default:
			stack.Rollbacks[node.ID] = protocol.Target{Revision: was.PreviousRevision, Expect: was.Revision}
		}
	}
	return stack
}

// PlanRollback returns what rolling a stack back would do, in the order in which it would.
func (c *Client) PlanRollback(ctx context.Context, stack *Stack) ([]protocol.Finding, error) {
	waits, err := stack.order(api.OperationRollback)
	if err != nil {
		return nil, err
	}
	going := *stack
	going.Releases = slices.DeleteFunc(slices.Clone(stack.Releases), func(r api.Release) bool { _, goes := stack.Rollbacks[r.ID()]; return !goes })
	answers, err := c.Ask(ctx, &going, protocol.QuestionRollback, protocol.Terms{Rollbacks: stack.Rollbacks})
	if err != nil {
		return nil, err
	}
	var ordered []protocol.Finding
	// heldBy has, for each release, the one that is left alone and keeps it as it is.
	heldBy := make([]string, len(waits))
	for _, i := range dag.Order(waits) {
		release := stack.Releases[i]
		finding := protocol.Finding{Name: release.Name, Namespace: release.Namespace, Answer: protocol.AnswerNothing, Reason: stack.Skips[release.ID()]}
		for _, j := range waits[i] {
			heldBy[i] = cmp.Or(heldBy[i], heldBy[j])
		}
		switch at := slices.IndexFunc(answers, func(f protocol.Finding) bool { return f.ID() == release.ID() }); {
		case at < 0:
		case heldBy[i] != "":
			finding.Answer, finding.Reason = protocol.AnswerSkipped, heldBy[i]+" needs it, and is not rolled back"
		case answers[at].Failed() || answers[at].Answer == protocol.AnswerSkipped:
			finding, heldBy[i] = answers[at], release.ID()
		default:
			finding = answers[at]
		}
		ordered = append(ordered, finding)
	}
	return ordered, nil
}
