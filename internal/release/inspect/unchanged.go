package inspect

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/freeze"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// FindUnchanged is the quick way to know which releases of one cluster need no
// work. It renders nothing, writes nothing, and sends two requests for each
// namespace. Of a release that it cannot tell about, for whatever reason, it says nothing.
// It also returns the namespaces in which it has seen that there is no freeze.
func FindUnchanged(ctx context.Context, driver record.Driver, releases []*Inspection) (result protocol.CheckResult, unfrozen []string) {
	var mu sync.Mutex
	ctx = kube.ReadOnly(ctx)
	_ = InEachNamespace(ctx, driver, releases, func(namespace Namespace) error {
		_ = kube.Each(len(namespace.Releases), func(i int) error {
			one := namespace.Releases[i]
			if one.Locked {
				return nil
			}
			status, changed, err := one.check(ctx, one.History)
			mu.Lock()
			defer mu.Unlock()
			if changed {
				result.Changed = append(result.Changed, one.Spec.ID())
			} else if status.Phase != "" {
				result.Unchanged = append(result.Unchanged, status)
			}
			return err
		})
		mu.Lock()
		defer mu.Unlock()
		result.Stamp = Earlier(result.Stamp, namespace.Leases.Stamp)
		if !freeze.Among(namespace.Leases) {
			unfrozen = append(unfrozen, namespace.Name)
		}
		return nil
	})
	slices.Sort(result.Changed)
	slices.SortFunc(result.Unchanged, func(a, b api.ReleaseStatus) int { return cmp.Compare(a.ID(), b.ID()) })
	return result, unfrozen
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
	books, err := s.Ledger(ctx, history)
	if err != nil {
		return unchanged, false, err
	}
	if standing := decide.Deploy(s.Situation(history, books), in.Input).Standing; standing != decide.Unchanged {
		return unchanged, standing == decide.Outdated, nil
	}
	upkeep, err := s.Upkeep(ctx, history)
	soaks := s.Spec.Soak != nil && !books.Of(newest).Proof.Own
	if err != nil || upkeep.Writes() || soaks || len(books.Against(in.Digest)) > 0 {
		return unchanged, false, err
	}
	return api.ReleaseStatus{
		Name: s.Spec.Name, Namespace: s.Spec.Namespace, Phase: api.PhaseUnchanged,
		Revision: newest.Revision, Chart: s.Resolved(in.Chart).String(), Message: upkeep.Message(),
	}, false, nil
}
