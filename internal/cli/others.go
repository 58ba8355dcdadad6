package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// othersTime bounds the wait for the clusters that a deploy does not go to.
const othersTime = 10 * time.Second

// unlessRejectedElsewhere refuses an input that the environment's other clusters have rejected, for a deploy that
// --cluster has narrowed. A job may have the credentials and secrets of its own cluster alone, so it asks whom it can.
func (o *deployOptions) unlessRejectedElsewhere(ctx context.Context, a *app, s *session, request control.Request) error {
	rejects := request.Settings.OnFailure != "" || slices.ContainsFunc(request.Stacks(), (*control.Stack).Soaks)
	if o.target.cluster == "" || o.stack.Environment == "" || o.redeploy || !rejects {
		return nil
	}
	everywhere := &targetFlags{kube: kubeFlags{namespace: o.target.kube.namespace}} // It names no cluster.
	resolved, _, err := a.loadLocked(ctx, o.stack, everywhere, o.lock)
	if err != nil {
		a.sayf("Warning: the other clusters are not asked whether they have rejected this input: %v", err)
		return nil
	}
	var others []*control.Stack
	for _, cluster := range resolved.Clusters {
		switch target, err := s.Cluster(cluster.Name, cluster.KubeContext); {
		case cluster.Name == o.target.cluster:
		case err != nil:
			a.sayf("Warning: %s is not asked whether it has rejected this input: %v", cluster.Name, err)
		default:
			others = append(others, &control.Stack{Stack: cluster.Stack, Target: target, Selected: len(o.stack.Selectors) > 0})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, othersTime)
	defer cancel()
	refusals, _ := askEach(others, func(stack *control.Stack) ([]protocol.Finding, error) {
		found, err := s.Inspect(ctx, stack, protocol.QuestionVet)
		if err != nil {
			a.sayf("Warning: %s has not said whether it has rejected this input: %v", stack.Target.Name, err)
		}
		for i := range found {
			found[i].Cluster = stack.Target.Name
		}
		return found[:min(len(found), 1)], nil
	})
	if len(refusals) > request.Settings.MaxFailures {
		return fmt.Errorf("on %s, %s: %s", refusals[0].Cluster, refusals[0].ID(), refusals[0].Reason)
	}
	return nil
}
