package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// part is what a run was to do on a cluster, and how each of those releases stands.
type part struct {
	protocol.StackInput
	wave     int
	outcomes []api.ReleaseStatus
}

func (r *Run) parts(ctx context.Context) (status api.RunStatus, parts []part, _ error) {
	f, err := r.snapshot(ctx)
	if err != nil {
		return status, nil, err
	}
	status = f.current()
	outcomes := status.Releases
	for i, stack := range f.told.Stacks {
		parts = append(parts, part{stack.StackInput, f.told.ClusterAt(i).Wave, outcomes[:len(stack.Nodes)]})
		outcomes = outcomes[len(stack.Nodes):]
	}
	return status, parts, nil
}

// Touched returns the releases that the run has begun to work on, by name only, and whether it is still open.
func (r *Run) Touched(ctx context.Context) (stacks []*Stack, open bool, _ error) {
	status, parts, err := r.parts(ctx)
	for _, part := range parts {
		stack := &Stack{}
		for i, was := range part.outcomes {
			// An unchanged release has a message if it has run its tests.
			if !was.StartedAt.IsZero() && (was.Phase != api.PhaseUnchanged || was.Message != "") {
				stack.Releases = append(stack.Releases, part.Nodes[i].Release())
			}
		}
		if len(stack.Releases) > 0 && err == nil {
			stack.Target, err = r.client.clusterAgain(part.Cluster)
			stacks = append(stacks, stack)
		}
	}
	return stacks, !status.Phase.Final(), err
}

// clusterAgain resolves a cluster of an earlier run, whose queue may be a dead command's.
func (c *Client) clusterAgain(was protocol.Cluster) (protocol.Cluster, error) {
	now, err := c.Cluster(was.Name, was.Context)
	if err == nil && now.ID != was.ID {
		err = Inputf("the context %s now names another server than it did in that run", was.Context)
	}
	return now, err
}

// Undo returns the request that takes each release which a finished run changed
// back to the revision before it: last wave first, dependents first.
func (c *Client) Undo(ctx context.Context, run *Run) (Request, error) {
	request := Request{Operation: api.OperationRollback}
	status, parts, err := run.parts(ctx)
	switch {
	case err != nil:
		return request, err
	case !status.Phase.Final():
		return request, Inputf("the run %s is still open; first: helmflow cancel %s", run.ID, run.ID)
	case status.Operation != api.OperationDeploy:
		return request, Inputf("the run %s was a %s; only a deploy can be rolled back", run.ID, status.Operation)
	}
	byWave := map[int][]*Stack{}
	for _, part := range parts {
		stack := undoStack(part.StackInput, part.outcomes)
		stack.Name, stack.Environment = status.Stack, status.Environment
		if len(stack.Rollbacks) > 0 && err == nil {
			stack.Target, err = c.clusterAgain(part.Cluster)
			byWave[part.wave] = append(byWave[part.wave], stack)
		}
	}
	for _, wave := range slices.Backward(slices.Sorted(maps.Keys(byWave))) {
		request.Waves = append(request.Waves, Wave{Number: len(request.Waves) + 1, Stacks: byWave[wave]})
	}
	if len(request.Waves) == 0 {
		const nothing = `the run %s upgraded no release, so there is nothing to go back to; "helmflow destroy" removes what it installed`
		return request, Inputf(nothing, run.ID)
	}
	return request, err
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
