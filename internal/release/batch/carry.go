package batch

import (
	"context"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// carry stores a stack again with its charts in it, for a wave that will start after the run's tokens
// have run out. A chart that cannot be had now, or does not fit, is left to be fetched when it is due.
func (b *Batch) carry(ctx context.Context, call protocol.Call, stack api.Stack) (string, error) {
	ctx, cancel := context.WithDeadline(ctx, b.GiveUp.Add(time.Minute))
	defer cancel()
	stack.Releases = slices.Clone(stack.Releases)
	failed := kube.Each(len(stack.Releases), func(i int) error {
		release, call := &stack.Releases[i], call
		call.Release = *release
		if release.State == api.StateAbsent || release.State == api.StateIgnored {
			return nil
		}
		fetchChart := func(looked *inspect.Inspection) (*fetch.Fetched, error) { return looked.Fetch(ctx, protocol.Chart{}) }
		fetched, err := Persist(ctx, b, func() (*fetch.Fetched, error) { return inspecting(ctx, b, call, fetchChart) })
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
	stored, err := persistFor(ctx, b, time.Minute, false, func() (bundle.Stored, error) { return b.Engine.Bundles.Put(ctx, encoded) })
	return stored.ID, err
}
