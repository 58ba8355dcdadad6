package control

import (
	"context"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Touched returns the releases that the run has begun to work on, by name only, and whether it is still open.
func (r *Run) Touched(ctx context.Context) (stacks []*Stack, open bool, _ error) {
	status, err := r.Status(ctx)
	if err != nil {
		return nil, false, err
	}
	waves, err := r.Stacks(ctx)
	if err != nil {
		return nil, false, err
	}
	outcomes := status.Releases
	for _, wave := range waves {
		for _, in := range wave.Stacks {
			stack := &Stack{}
			for i, node := range in.Nodes {
				// An unchanged release has a message if it has run its tests.
				if was := outcomes[i]; !was.StartedAt.IsZero() && (was.Phase != api.PhaseUnchanged || was.Message != "") {
					stack.Releases = append(stack.Releases, api.Release{Name: was.Name, Namespace: was.Namespace, StorageNamespace: node.Storage})
				}
			}
			if outcomes = outcomes[len(in.Nodes):]; len(stack.Releases) == 0 {
				continue
			}
			if stack.Target, err = r.client.clusterAgain(in.Cluster); err != nil {
				return nil, false, err
			}
			stacks = append(stacks, stack)
		}
	}
	return stacks, !status.Phase.Final(), nil
}

// clusterAgain resolves a cluster of an earlier run, whose queue may be a dead command's.
func (c *Client) clusterAgain(was protocol.Cluster) (protocol.Cluster, error) {
	now, err := c.Cluster(was.Name, was.Context)
	if err == nil && now.ID != was.ID {
		err = Inputf("the context %s now names another server than it did in that run", was.Context)
	}
	return now, err
}
