package batch

import (
	"cmp"
	"context"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// namedRejections bounds the releases that a cluster names, since a fleet's answers all go into one history.
const namedRejections = 3

// deployedBy returns the releases that a bundle deploys.
func (b *Batch) deployedBy(ctx context.Context, call protocol.Call) (ids []string, _ error) {
	loaded, err := b.Engine.Bundles.Load(ctx, call.Bundle)
	if err != nil {
		return nil, err
	}
	for _, release := range loaded.Stack.Releases {
		if cmp.Or(release.State, api.StatePresent) == api.StatePresent {
			ids = append(ids, release.ID())
		}
	}
	return ids, nil
}

// FindRejected returns what the cluster remembers against a run's input.
func (b *Batch) FindRejected(ctx context.Context, call protocol.Call) (found protocol.Rejected, _ error) {
	ids, err := b.deployedBy(ctx, call)
	if err != nil {
		return found, err
	}
	some, err := eachRelease(ctx, b, call, ids, func(_ int, step *steps.Attempt) (bool, error) { return steps.HasRejection(ctx, step) })
	if err != nil || !slices.Contains(some, true) {
		return found, err
	}
	all, err := eachRelease(ctx, b, call, ids, func(_ int, step *steps.Attempt) (steps.Remembered, error) { return steps.Remember(ctx, step) })
	changes := make([]decide.Change, len(all))
	for i, one := range all {
		changes[i] = one.Change
	}
	together := decide.Together(changes)
	for i, one := range all {
		switch proof := one.Last.Proof; {
		case one.Refusal == nil:
		case proof.Together != "" && proof.Together != together:
			found.Lifts = true
		case len(found.Releases) < namedRejections:
			status := protocol.Node{ID: ids[i]}.Status()
			status.Cluster, status.Phase, status.Reason, status.Message = call.Cluster, api.PhaseFailed, api.ReasonRejected, one.Refusal.Error()
			found.Releases, found.Rejection, found.Forebears = append(found.Releases, status), cmp.Or(found.Rejection, proof.Rejection), append(found.Forebears, one.Last.Run)
		}
	}
	found.Lifts = found.Lifts && len(found.Releases) == 0
	return found, err
}

// RecordRejection keeps what a run has shipped from shipping again.
func (b *Batch) RecordRejection(ctx context.Context, in protocol.UndoInput) (none protocol.None, _ error) {
	ids, err := b.deployedBy(ctx, in.Call)
	if err != nil || in.Undo.Rejection == "" {
		return none, err
	}
	changes, err := eachRelease(ctx, b, in.Call, ids, func(_ int, step *steps.Attempt) (decide.Change, error) { return steps.Shipped(ctx, step, in.Undo) })
	if err == nil {
		together := decide.Together(changes)
		_, err = eachRelease(ctx, b, in.Call, ids, func(_ int, step *steps.Attempt) (protocol.None, error) {
			return none, steps.Reject(ctx, step, in.Undo, together)
		})
	}
	return none, err
}

// FindForebears returns the earlier runs whose work this one has taken up.
func (b *Batch) FindForebears(ctx context.Context, in protocol.CheckInput) ([]string, error) {
	runs, err := eachRelease(ctx, b, in.Call, in.Releases, func(_ int, step *steps.Attempt) (string, error) { return steps.Forebear(ctx, step) })
	slices.Sort(runs)
	return slices.DeleteFunc(slices.Compact(runs), func(run string) bool { return run == "" }), err
}

// FindUndoable first records the rejection, in case that the rollout could not reach the cluster for it.
func (b *Batch) FindUndoable(ctx context.Context, in protocol.UndoInput) ([]protocol.Undoable, error) {
	if _, err := b.RecordRejection(ctx, in); err != nil {
		return nil, err
	}
	found, err := eachRelease(ctx, b, in.Call, in.Releases, func(_ int, step *steps.Attempt) (protocol.Undoable, error) { return steps.Undoable(ctx, step, in.Undo) })
	return slices.DeleteFunc(found, func(u protocol.Undoable) bool { return u.Release == "" }), err
}
