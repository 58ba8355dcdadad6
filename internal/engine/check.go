package engine

import (
	"context"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/lease"
	"github.com/helmflow/helmflow/internal/protocol"
)

// Unchanged returns the release's final status if a deploy has nothing to do.
// It is the quick way to know: it renders nothing and writes nothing, and says
// no whenever it cannot tell.
func (s *Step) Unchanged(ctx context.Context) (api.ReleaseStatus, bool) {
	s.last()
	l := &locking{Step: s, in: protocol.LockStep{Goal: protocol.GoalDeploy}}
	var err error
	if l.history, err = s.store.History(ctx); err != nil {
		return api.ReleaseStatus{}, false
	}
	if newest := l.history.Newest(); !isDeployed(newest) || newest.Mark == nil || l.checkClaim() != nil {
		return api.ReleaseStatus{}, false
	}
	if l.wanted, err = s.input(ctx, protocol.Chart{}); err != nil {
		return api.ReleaseStatus{}, false
	}
	plan, idle, err := l.unchanged(ctx, false)
	// A Lease, live or left behind, means that a run is not done with the release.
	var holder *lease.Holder
	if idle && err == nil {
		holder, err = s.lock.Peek(ctx, nil)
	}
	return api.ReleaseStatus{
		Name: s.spec.Name, Namespace: s.spec.Namespace, Phase: api.PhaseUnchanged, Revision: plan.Revision, Chart: plan.Chart, Message: plan.Message,
	}, idle && err == nil && holder == nil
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
