package activities

import (
	"context"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// carry stores a stack again with its charts in it, for a wave that will start after the run's tokens
// have run out. A chart that cannot be had now, or does not fit, is left to be fetched when it is due.
func (a *activities) carry(ctx context.Context, call protocol.Call, stack api.Stack, giveUp time.Time) (string, error) {
	ctx, cancel := context.WithDeadline(ctx, giveUp.Add(time.Minute))
	defer cancel()
	stack.Releases = slices.Clone(stack.Releases)
	failed := kube.Each(len(stack.Releases), func(i int) error {
		release, call := &stack.Releases[i], call
		if call.Release = *release; release.State == api.StateAbsent || release.State == api.StateIgnored {
			return nil
		}
		fetched, err := persist(ctx, call, giveUp, false, func() (*fetch.Fetched, error) {
			looked, err := a.inspection(ctx, call)
			if err != nil {
				return nil, err
			}
			return looked.Fetch(ctx, protocol.Chart{})
		})
		if err == nil {
			release.Chart = api.Chart{Archive: fetched.Archive}
		}
		return err
	})
	if failed == nil {
		stack.Repositories = nil
	}
	encoded, err := bundle.Encode(stack)
	if err != nil {
		return call.Bundle, nil // It is too large.
	}
	stored, err := persist(ctx, call, giveUp.Add(time.Minute), false, func() (bundle.Stored, error) { return a.engine.Bundles.Put(ctx, encoded) })
	return stored.ID, err
}
