package control

import (
	"cmp"
	"context"
	"errors"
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
	phase    api.Phase
	outcomes []api.ReleaseStatus
	// undoing is the stack that takes it back.
	undoing *Stack
}

func (r *Run) parts(ctx context.Context) (status api.RunStatus, parts []*part, _ error) {
	f, err := r.snapshot(ctx)
	if err != nil {
		return status, nil, err
	}
	status = f.current()
	outcomes := status.Releases
	for i, stack := range f.told.Stacks {
		cluster := f.told.ClusterAt(i)
		parts = append(parts, &part{
			StackInput: stack.StackInput, wave: cluster.Wave, phase: cluster.Phase, outcomes: outcomes[:len(stack.Nodes)],
		})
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

// Undo returns the request that takes back what the ledgers say that a finished run has done: last wave first,
// dependents first. Of Temporal it needs only the run's input, which outlasts the histories of its clusters. onlyOn may name one of those.
func (c *Client) Undo(ctx context.Context, run *Run, onlyOn string) (Request, error) {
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
	parts = slices.DeleteFunc(parts, func(part *part) bool { return onlyOn != "" && part.Cluster.Name != onlyOn })
	request.About = &protocol.About{Stack: status.Stack, Environment: status.Environment, Commit: status.Origin.Commit}
	errs := sideBySide(parts, func(part *part) error {
		part.undoing = &Stack{Stack: api.Stack{Name: status.Stack, Environment: status.Environment}}
		return c.findUndoing(ctx, run.ID, part)
	})
	byWave := map[int][]*Stack{}
	for i, part := range parts {
		// A cluster that the run has not come to holds nothing up.
		unreached := part.phase == api.PhaseBlocked && errors.Is(errs[i], ErrUnreachable)
		if errs[i] != nil && !unreached {
			return request, fmt.Errorf("find out what the run has done on %s: %w", part.Cluster.Name, errs[i])
		}
		if len(part.undoing.Rollbacks) > 0 {
			byWave[part.wave] = append(byWave[part.wave], part.undoing)
		}
	}
	for _, wave := range slices.Backward(slices.Sorted(maps.Keys(byWave))) {
		request.Waves = append(request.Waves, Wave{Number: len(request.Waves) + 1, Stacks: byWave[wave]})
	}
	if len(request.Waves) == 0 {
		const nothing = "the run %s has left no upgrade to take back; " +
			"what it has installed stays, and what it has pruned must be deployed again"
		return request, Inputf(nothing, run.ID)
	}
	return request, nil
}

// findUndoing fills in a part's undoing. That keeps the untouched releases, skipped, since order runs through them.
func (c *Client) findUndoing(ctx context.Context, run string, part *part) (err error) {
	stack := part.undoing
	if stack.Target, err = c.clusterAgain(part.Cluster); err != nil {
		return err
	}
	for i, node := range part.Nodes {
		release := node.Release()
		release.Needs, release.Policy = part.outcomes[i].Needs, part.Policies[node.Policy]
		stack.Releases = append(stack.Releases, release)
	}
	findings, err := c.Ask(ctx, stack, protocol.QuestionUndo, protocol.Terms{Of: run})
	if i := slices.IndexFunc(findings, protocol.Finding.Failed); i >= 0 {
		err = FindingError(findings[i])
	}
	if err != nil {
		return err
	}
	stack.Rollbacks, stack.Skips = map[string]protocol.Target{}, map[string]string{}
	for _, finding := range findings {
		switch found := finding.Undoable; {
		case found.Release == "" || found.Uninstalls:
			stack.Skips[finding.ID()] = "the run has left no change of it"
		case found.Stays != "" && !found.Moved:
			stack.Skips[finding.ID()] = found.Stays
		default:
			stack.Rollbacks[finding.ID()] = found.Target
		}
	}
	return nil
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
