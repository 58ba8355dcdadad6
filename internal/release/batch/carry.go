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

// carry stores a stack again with its charts in it, for a run that may wait until its tokens
// have run out. A chart that cannot be had now, or does not fit, is left to be fetched when it is due.
func (b *Batch) carry(ctx context.Context, in protocol.InspectInput, stack api.Stack) (string, error) {
	call := in.Call
	if in.IfFrozen {
		if found, _ := b.freezes(ctx, call.Context, stack.Releases, in.Besides); len(found) == 0 { // The run looks again.
			return "", nil
		}
	}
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
		if err != nil {
			return err
		}
		carried := api.Chart{Archive: fetched.Archive}
		if release.Chart.Ref != "" && len(fetched.Dependencies) == 0 {
			carried.Ref, carried.Version = release.Chart.Ref, fetched.Version // Its revision then says where it has come from.
		}
		release.Chart = carried
		return nil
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
