package inspect

import (
	"context"
	"maps"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/freeze"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// FindUnchanged is the quick way to know which releases of one cluster need no
// work. It renders nothing, writes nothing, and sends two requests for each
// namespace. Of a release that it cannot tell about, for whatever reason, it says nothing.
// It also returns the namespaces in which it has seen that there is no freeze.
func FindUnchanged(ctx context.Context, driver record.Driver, releases []*Inspection) (result protocol.CheckResult, unfrozen []string) {
	byNamespace := map[string][]*Inspection{}
	for _, s := range releases {
		byNamespace[s.Spec.RecordNamespace()] = append(byNamespace[s.Spec.RecordNamespace()], s)
	}
	namespaces := slices.Sorted(maps.Keys(byNamespace))
	results := make([]protocol.CheckResult, len(namespaces))
	_ = kube.Each(len(namespaces), func(i int) (err error) {
		results[i], err = checkNamespace(kube.ReadOnly(ctx), driver, namespaces[i], byNamespace[namespaces[i]])
		return err
	})
	for i, some := range results {
		if result.Unchanged, result.Changed = append(result.Unchanged, some.Unchanged...), append(result.Changed, some.Changed...); some.Unfrozen {
			unfrozen = append(unfrozen, namespaces[i])
		}
	}
	return result, unfrozen
}

func checkNamespace(ctx context.Context, driver record.Driver, namespace string, releases []*Inspection) (result protocol.CheckResult, err error) {
	var names []string
	for _, s := range releases {
		names = append(names, s.Spec.Name)
	}
	var histories map[string]record.History
	var locked map[string]bool
	cluster := releases[0].Cluster
	if err := kube.Together(
		func() (err error) {
			histories, err = record.All(ctx, cluster, driver, namespace, names...)
			return err
		},
		func() (err error) { locked, err = lease.Existing(ctx, cluster, namespace); return err },
	); err != nil {
		return result, err
	}
	result.Unfrozen = !freeze.Among(locked)
	statuses, changed := make([]api.ReleaseStatus, len(releases)), make([]bool, len(releases))
	err = kube.Each(len(releases), func(i int) (err error) {
		// A Lease means that a run is not done with the release.
		if !locked[names[i]] {
			statuses[i], changed[i], err = releases[i].check(ctx, histories[namespace+"/"+names[i]])
		}
		return err
	})
	for i, s := range releases {
		if changed[i] {
			result.Changed = append(result.Changed, s.Spec.ID())
		} else if statuses[i].Phase != "" {
			result.Unchanged = append(result.Unchanged, statuses[i])
		}
	}
	return result, err
}

func (s *Inspection) check(ctx context.Context, history record.History) (unchanged api.ReleaseStatus, changed bool, err error) {
	if _, err := s.Ownership(history, protocol.GoalDeploy); err != nil {
		return unchanged, false, err
	}
	newest := history.Newest()
	if !newest.Deployed() || newest.Mark == nil {
		return unchanged, !newest.Deployed(), nil
	}
	in, err := s.Input(ctx, protocol.Chart{})
	if err != nil {
		return unchanged, false, err
	}
	if standing := s.decide(in, history).Standing; standing != decide.Unchanged {
		return unchanged, standing == decide.Outdated, nil
	}
	upkeep, err := s.Upkeep(ctx, history)
	if proof := newest.Mark.Proof; err != nil || upkeep.Writes() || proof.Rejection != "" || s.Spec.Soak != nil && !proof.Own {
		return unchanged, false, err
	}
	return api.ReleaseStatus{
		Name: s.Spec.Name, Namespace: s.Spec.Namespace, Phase: api.PhaseUnchanged,
		Revision: newest.Revision, Chart: s.Resolved(in.Chart).String(), Message: upkeep.Message(),
	}, false, nil
}
