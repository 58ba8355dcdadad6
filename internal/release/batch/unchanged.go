package batch

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// CheckTime bounds a look that is only worth having soon, so that one slow repository holds up no batch.
	CheckTime = 3 * time.Second
	// aheadTime and aheadAtOnce keep the charts that are not due yet out of the way of those that are.
	aheadTime, aheadAtOnce = time.Minute, 2
)

// FindUnchanged tells which releases need no work, as far as it can soon.
func (b *Batch) FindUnchanged(ctx context.Context, in protocol.CheckInput) protocol.CheckResult {
	ctx, cancel := context.WithTimeout(ctx, CheckTime)
	defer cancel()
	result, unfrozen := inspect.FindUnchanged(ctx, b.Engine.Driver, b.inspections(ctx, in))
	result.Unfrozen = in.Freezes && b.unfrozen(ctx, in, unfrozen, len(result.Unchanged) < len(in.Releases))
	return result
}

// FetchAhead fills the worker's cache. Each release's own step fetches its chart all the same, and reports what is wrong.
func (b *Batch) FetchAhead(ctx context.Context, in protocol.CheckInput) (protocol.None, error) {
	ctx, cancel := context.WithTimeout(ctx, aheadTime)
	defer cancel()
	var fetches errgroup.Group
	fetches.SetLimit(aheadAtOnce)
	for _, release := range b.inspections(ctx, in) {
		fetches.Go(func() error {
			return fault.Catch(func() error { _, err := release.Fetch(ctx, protocol.Chart{}); return err })
		})
	}
	_ = fetches.Wait()
	return protocol.None{}, nil
}

func (b *Batch) inspections(ctx context.Context, in protocol.CheckInput) (releases []*inspect.Inspection) {
	for _, id := range in.Releases {
		// The release's own workflow reports what is wrong with it.
		if release, err := b.inspection(ctx, in.Call.For(id)); err == nil {
			releases = append(releases, release)
		}
	}
	return releases
}
