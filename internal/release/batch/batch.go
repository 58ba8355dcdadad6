// Package batch does what a run asks of a cluster besides the steps of one release: checks, previews, holds, soaks,
// undoings and inspections. Most of that covers many releases, side by side, and takes no lock.
package batch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Batch is one attempt at such work.
type Batch struct {
	Engine   *engine.Engine
	Sessions *steps.Sessions
	// Owner names the workflow that asks.
	Owner func(context.Context, protocol.Run) (record.Owner, error)
	// Now tells the time by a clock that all workers share.
	Now func() time.Time
	// Faults are retried here until GiveUp, by this machine's clock, with a Pause after each.
	GiveUp time.Time
	Pause  func(faults int) time.Duration
	// Stumbled is told of each of them. It may end the context, so that another worker takes over.
	Stumbled func()

	// vetting guards vetted, which is what the ledgers say of the batch's bundle, once that is known.
	vetting sync.Mutex
	vetted  *protocol.Vetted
	// manifests serves a plan, which is no run, and must not see what an earlier one has.
	manifests engine.Manifests
}

// lend gives a view the batch's clock, and its knowledge of the other releases.
func (b *Batch) lend(v *view.View, call protocol.Call) {
	v.Now = b.Now
	if call.Bundle != "" {
		v.Mended = func(ctx context.Context) ([]string, error) {
			found, err := b.vet(ctx, call)
			return found.Mended, err
		}
		v.AwaitsOperator = func(ctx context.Context) (bool, error) { return b.awaitsOperator(ctx, call) }
		v.Heir, v.GivesUp = moves{b, call}.heir, moves{b, call}.givesUp
	}
}

// InStep works on the call's release. Its error is masked.
func InStep[T any](ctx context.Context, b *Batch, call protocol.Call, wait ready.Wait, do func(*steps.Attempt) (T, error)) (out T, _ error) {
	owner, err := b.Owner(ctx, call.Run)
	if err != nil {
		return out, err
	}
	step, err := b.Sessions.Begin(ctx, call, owner, wait)
	if err != nil {
		return out, err
	}
	b.lend(step.View(), call)
	err = fault.Catch(func() (err error) { out, err = do(step); return err })
	step.End(err)
	return out, masked(ctx, err, step.View())
}

// inspecting looks at the call's release. Its error is masked.
func inspecting[T any](ctx context.Context, b *Batch, call protocol.Call, do func(*inspect.Inspection) (T, error)) (out T, _ error) {
	release, err := b.inspection(ctx, call)
	if err != nil {
		return out, err
	}
	err = fault.Catch(func() (err error) { out, err = do(release); return err })
	return out, masked(ctx, err, release.View)
}

func (b *Batch) inspection(ctx context.Context, call protocol.Call) (*inspect.Inspection, error) {
	owner, err := b.Owner(ctx, call.Run)
	if err != nil {
		return nil, err
	}
	release, err := inspect.Open(ctx, b.Engine, call, owner)
	if err == nil {
		b.lend(release.View, call)
	}
	return release, err
}

// listed is a release with its ledger, which is in step with its records.
type listed struct {
	inspect.Listed
	books  *ledger.Ledger
	leases lease.Listing
}

// list reads releases with two requests for each namespace. It returns them in their order, and the first stamp.
func (b *Batch) list(ctx context.Context, call protocol.Call, ids []string) (all []listed, stamp uint64, err error) {
	releases, position := make([]*inspect.Inspection, len(ids)), map[*inspect.Inspection]int{}
	for i, id := range ids {
		if releases[i], err = b.inspection(ctx, call.For(id)); err != nil {
			return nil, 0, err
		}
		position[releases[i]] = i
	}
	all = make([]listed, len(ids))
	err = inspect.InEachNamespace(ctx, b.Engine.Driver, releases, func(namespace inspect.Namespace) error {
		for _, one := range namespace.Releases {
			books, err := one.Ledger(ctx, one.History)
			if err != nil {
				return err
			}
			all[position[one.Inspection]] = listed{one, books, namespace.Leases}
		}
		return nil
	})
	for _, one := range all {
		stamp = inspect.Earlier(stamp, one.leases.Stamp)
	}
	return all, stamp, err
}

// needsOf returns the releases' needs among each other, by position.
func needsOf(all []listed) [][]int {
	releases := make([]api.Release, len(all))
	for i, one := range all {
		releases[i] = one.Spec
	}
	return needsAmong(releases)
}

// masked keeps of an error only its class and its masked words: its chain may hold values.
func masked(ctx context.Context, err error, v *view.View) error {
	if err == nil {
		return nil
	}
	treatment, text := fault.Classify(err), redact.Of(err)
	if !treatment.OfTheRoad() {
		_ = v.Secrets.Run.Learn(ctx) // An apiserver quotes only what the step has read or sent, which is known without this.
	}
	return fault.Mark(errors.New(redact.Clip(v.Mask(text))), treatment)
}

// eachRelease does a part of an activity for each release, side by side.
func eachRelease[T any](ctx context.Context, b *Batch, call protocol.Call, ids []string, do func(int, *steps.Attempt) (T, error)) ([]T, error) {
	results := make([]T, len(ids))
	return results, kube.Each(len(ids), func(i int) (err error) {
		results[i], err = InStep(ctx, b, call.For(ids[i]), ready.Silent, func(step *steps.Attempt) (T, error) { return do(i, step) })
		return err
	})
}

// Persist retries the road's faults. Somebody is waiting for the answer, so it needs no durability.
func Persist[T any](ctx context.Context, b *Batch, do func() (T, error)) (T, error) {
	return persistFor(ctx, b, 0, false, do)
}

// persistFor goes on for longer, and retries doubtful faults too if it is asked to.
func persistFor[T any](ctx context.Context, b *Batch, longer time.Duration, doubtful bool, do func() (T, error)) (T, error) {
	giveUp := b.GiveUp.Add(longer)
	for start, faults := time.Now(), 1; ; faults++ {
		result, err := do()
		if err == nil {
			return result, nil
		}
		treatment, lasted := fault.Classify(err), time.Since(start)
		switch outcome := treatment.Outcome(fault.Course{Faults: lasted, Doubts: lasted, Limit: giveUp.Sub(start)}); {
		case treatment.Class == fault.ClassDoubtful && doubtful && time.Now().Before(giveUp):
		case outcome == fault.Fail && treatment.Barred:
			return result, fault.Failf(treatment.Reason, "%w", err)
		case outcome != fault.Retry, treatment.Class == fault.ClassDoubtful:
			return result, err
		}
		b.Stumbled()
		if kube.Sleep(ctx, max(b.Pause(faults), treatment.RetryAfter)) != nil {
			return result, err
		}
	}
}
