package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/decide"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/lease"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
)

// FindUnchanged is the quick way to know which releases of one cluster need no
// work. It renders nothing, writes nothing, and sends two requests for each
// namespace. Of a release that it cannot tell about, for whatever reason, it says nothing.
func FindUnchanged(ctx context.Context, steps []*Step) (result protocol.CheckResult) {
	byNamespace := map[string][]*Step{}
	for _, s := range steps {
		s.last()
		byNamespace[s.spec.RecordNamespace()] = append(byNamespace[s.spec.RecordNamespace()], s)
	}
	namespaces := slices.Sorted(maps.Keys(byNamespace))
	results := make([]protocol.CheckResult, len(namespaces))
	_ = kube.Each(len(namespaces), func(i int) (err error) {
		results[i], err = checkNamespace(ctx, namespaces[i], byNamespace[namespaces[i]])
		return err
	})
	for _, some := range results {
		result.Unchanged, result.Changed = append(result.Unchanged, some.Unchanged...), append(result.Changed, some.Changed...)
	}
	return result
}

func checkNamespace(ctx context.Context, namespace string, steps []*Step) (result protocol.CheckResult, err error) {
	var names []string
	for _, s := range steps {
		names = append(names, s.spec.Name)
	}
	var histories map[string]record.History
	var locked map[string]bool
	cluster := steps[0].cluster
	if err := kube.Together(
		func() (err error) {
			histories, err = record.All(ctx, cluster, steps[0].engine.Driver, namespace, names...)
			return err
		},
		func() (err error) { locked, err = lease.Existing(ctx, cluster, namespace); return err },
	); err != nil {
		return result, err
	}
	statuses, changed := make([]api.ReleaseStatus, len(steps)), make([]bool, len(steps))
	err = kube.Each(len(steps), func(i int) (err error) {
		// A Lease means that a run is not done with the release.
		if !locked[names[i]] {
			statuses[i], changed[i], err = steps[i].check(ctx, histories[namespace+"/"+names[i]])
		}
		return err
	})
	for i, s := range steps {
		if changed[i] {
			result.Changed = append(result.Changed, s.spec.ID())
		} else if statuses[i].Phase != "" {
			result.Unchanged = append(result.Unchanged, statuses[i])
		}
	}
	return result, err
}

func (s *Step) check(ctx context.Context, history record.History) (unchanged api.ReleaseStatus, changed bool, err error) {
	l := &locking{Step: s, in: protocol.LockStep{Goal: protocol.GoalDeploy}, history: history}
	if err := l.checkClaim(); err != nil {
		return unchanged, false, err
	}
	if newest := history.Newest(); !isDeployed(newest) || newest.Mark == nil {
		return unchanged, !isDeployed(newest), nil
	}
	if l.wanted, err = s.input(ctx, protocol.Chart{}); err != nil {
		return unchanged, false, err
	}
	plan, idle, err := l.unchanged(ctx, false)
	if err != nil || !idle {
		return unchanged, l.decide().Action == decide.Upgrade, err
	}
	return api.ReleaseStatus{
		Name: s.spec.Name, Namespace: s.spec.Namespace, Phase: api.PhaseUnchanged,
		Revision: plan.Revision, Chart: s.resolved(l.wanted.chart).String(), Message: plan.Message,
	}, false, nil
}

// SameInput reports whether the newest revision was made from this step's input.
func (s *Step) SameInput(ctx context.Context) (bool, error) {
	in, err := s.input(ctx, protocol.Chart{})
	if err != nil {
		return false, err
	}
	history, err := s.store.History(ctx)
	return err == nil && history.Newest().MarkOrEmpty().Digest == in.Digest, err
}
