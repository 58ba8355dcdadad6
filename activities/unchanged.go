package activities

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// checkTime bounds how long one slow repository can hold up a batch.
	checkTime = 3 * time.Second
	// checksAtOnce lets each end within that time also where one process serves a fleet.
	checksAtOnce = 16
	// aheadTime and aheadAtOnce keep the charts that are not due yet out of the way of those that are.
	aheadTime, aheadAtOnce = time.Minute, 2
)

func (a *activities) findUnchanged(ctx context.Context, in protocol.CheckInput) (protocol.CheckResult, error) {
	select {
	case a.checks <- struct{}{}:
		defer func() { <-a.checks }()
	case <-ctx.Done():
		return protocol.CheckResult{}, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	result, unfrozen := inspect.FindUnchanged(ctx, a.engine.Driver, a.inspections(ctx, in))
	result.Unfrozen = in.Freezes && a.unfrozen(ctx, in, unfrozen, len(result.Unchanged) < len(in.Releases))
	return result, nil
}

// fetchAhead fills the worker's cache. Each release's own step fetches its chart all the same, and reports what is wrong.
func (a *activities) fetchAhead(ctx context.Context, in protocol.CheckInput) (protocol.None, error) {
	ctx, cancel := context.WithTimeout(ctx, aheadTime)
	defer cancel()
	var fetches errgroup.Group
	fetches.SetLimit(aheadAtOnce)
	for _, release := range a.inspections(ctx, in) {
		fetches.Go(func() error {
			return fault.Catch(func() error { _, err := release.Fetch(ctx, protocol.Chart{}); return err })
		})
	}
	_ = fetches.Wait()
	return protocol.None{}, nil
}

func (a *activities) inspections(ctx context.Context, in protocol.CheckInput) (releases []*inspect.Inspection) {
	for _, id := range in.Releases {
		call := in.Call
		call.Release.Namespace, call.Release.Name, _ = strings.Cut(id, "/")
		// The release's own workflow reports what is wrong with it.
		if release, err := a.inspection(ctx, call); err == nil {
			releases = append(releases, release)
		}
	}
	return releases
}
