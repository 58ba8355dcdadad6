package cli

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// othersTime bounds the wait for the clusters that a deploy does not go to.
const othersTime = 10 * time.Second

// unlessRejectedElsewhere refuses an input that the environment's other clusters have rejected, for a deploy that
// --cluster has narrowed. A job may have the credentials and secrets of its own cluster alone, so it asks whom it can.
func (o *deployOptions) unlessRejectedElsewhere(ctx context.Context, a *app, s *session, request control.Request) error {
	if o.target.cluster == "" || o.stack.Environment == "" || o.redeploy {
		return nil
	}
	own := request.Stacks()[0]
	stacks := o.clustersToAsk(ctx, a, s, own, request.Settings.OnFailure != "")
	if len(stacks) < 2 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, othersTime)
	defer cancel()
	findings, _ := askEach(stacks, func(stack *control.Stack) (found []protocol.Finding, err error) {
		if o.prune {
			err = s.AddOrphans(ctx, stack)
		}
		if err == nil {
			found, err = s.Inspect(ctx, stack, protocol.QuestionVet)
		}
		if err != nil {
			a.sayf("Warning: %s has not said whether it has rejected this input: %v", stack.Target.Name, err)
		}
		return slices.DeleteFunc(found, func(f protocol.Finding) bool { return f.Vetted == nil }), nil
	})
	var answers []*protocol.Vetted
	for _, found := range findings {
		answers = append(answers, found.Vetted)
	}
	protocol.LiftCopies(answers, nil)
	var refusals []error
	for _, found := range findings {
		if found.Cluster == own.Target.Name {
			own.Mended = found.Vetted.Mended // The run itself refuses, so that it can finish an undoing.
		} else if all := found.Vetted.Refusals; len(all) > 0 {
			refusals = append(refusals, fmt.Errorf("on %s, %s: %s", found.Cluster, all[0].Release, all[0].Message))
		}
	}
	if len(refusals) > request.Settings.MaxFailures {
		return refusals[0]
	}
	return nil
}

// clustersToAsk returns the whole environment's stacks, or none if nothing there can have rejected anything.
func (o *deployOptions) clustersToAsk(
	ctx context.Context, a *app, s *session, own *control.Stack, hasPolicy bool,
) (stacks []*control.Stack) {
	everywhere := &targetFlags{kube: kubeFlags{namespace: o.target.kube.namespace}} // It names no cluster.
	resolved, _, err := a.loadLocked(ctx, o.stack, everywhere, o.lock)
	if err == nil && !readAlike(resolved, own) {
		err = errors.New("its values can be read only once, as from a pipe")
	}
	if err != nil {
		if hasPolicy || own.Soaks() {
			a.sayf("Warning: the other clusters are not asked whether they have rejected this input: %v", err)
		}
		return nil
	}
	soaks := func(c stackfile.Cluster) bool { return (&control.Stack{Stack: c.Stack}).Soaks() }
	if !hasPolicy && !slices.ContainsFunc(resolved.Clusters, soaks) {
		return nil
	}
	for _, cluster := range resolved.Clusters {
		target, err := s.Cluster(cluster.Name, cluster.KubeContext)
		if err != nil {
			a.sayf("Warning: %s is not asked whether it has rejected this input: %v", cluster.Name, err)
			continue
		}
		stack := &control.Stack{Stack: cluster.Stack, Target: target, Selected: own.Selected, Namespaces: cluster.Namespaces}
		stacks = append(stacks, stack)
	}
	return stacks
}

// readAlike reports whether reading the stack once more has given a cluster the same values.
func readAlike(again *stackfile.Resolved, own *control.Stack) bool {
	alike := func(a, b api.Release) bool { return reflect.DeepEqual(a.Values, b.Values) }
	return slices.EqualFunc(clusterOf(again, own).Stack.Releases, own.Releases, alike)
}
