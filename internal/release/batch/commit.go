package batch

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// listOrAll is list, for all that the bundle deploys or removes if no release is named.
func (b *Batch) listOrAll(ctx context.Context, call protocol.Call, ids []string) (_ []listed, stamp uint64, err error) {
	if len(ids) == 0 {
		if ids, _, err = b.selected(ctx, call); err != nil {
			return nil, 0, err
		}
	}
	return b.list(ctx, call, ids)
}

func (b *Batch) awaitsOperator(ctx context.Context, call protocol.Call) (bool, error) {
	all, _, err := b.listOrAll(ctx, call, nil)
	return slices.ContainsFunc(all, func(one listed) bool {
		return slices.ContainsFunc(one.books.Left, func(o ledger.Object) bool { return o.Finalized })
	}), err
}

// Commit makes a run's work on the cluster final: on the releases that are named, or else on all of its bundle.
// If one of them has lost what the run has given it, the run has not succeeded, and all stays open.
func (b *Batch) Commit(ctx context.Context, in protocol.CheckInput) (done protocol.Committed, _ error) {
	all, _, err := b.listOrAll(ctx, in.Call, in.Releases)
	if err != nil {
		return done, err
	}
	byID := map[string]listed{}
	for _, one := range all {
		byID[one.Spec.ID()] = one
		done.Lost = cmp.Or(done.Lost, protocol.Labelled(one.Spec.ID()+": ", one.books.Lost(in.Call.Run.ID)))
	}
	if done.Lost != "" || in.Confirms {
		return done, nil
	}
	var mu sync.Mutex
	for _, ids := range commitOrder(all, in.Call.Run.ID) {
		lost, err := eachRelease(ctx, b, in.Call, ids, func(i int, step *steps.Attempt) (string, error) {
			ctx := warn.To(ctx, func(text redact.Text) {
				mu.Lock()
				defer mu.Unlock()
				done.Add(protocol.Remarks{Warnings: []string{step.Mask(text)}})
			})
			one := byID[ids[i]]
			if one.beingTaken() {
				if err := steps.TakeOver(ctx, step); err != nil {
					return "", err
				}
			}
			lost, err := steps.Commit(ctx, step, one.leases, in.Call.For(ids[i]), in.Exempt)
			return protocol.Labelled(ids[i]+": ", lost), err
		})
		if done.Lost = cmp.Or(lost...); err != nil || done.Lost != "" {
			return done, err
		}
	}
	slices.Sort(done.Warnings)
	return done, nil
}

// toBeTaken reports whether the run's stack is to have the release, and the mark has yet to say so.
func (one listed) toBeTaken() bool { return one.Rules.Deploys && one.TakesOver(one.History) }

// beingTaken adds that this has been begun, by the run or by another job of its stack.
func (one listed) beingTaken() bool { return one.books.Taker != "" && one.toBeTaken() }

// commitOrder returns the releases that a run has work in, in groups that take turns. It is the order in which
// any other run deletes: first the releases that stay, and then the others, each after those that need it.
func commitOrder(all []listed, run string) (groups [][]string) {
	needs, turn := needsOf(all), make([]int, len(all))
	for i, one := range all {
		needs[i] = slices.DeleteFunc(needs[i], func(j int) bool { return all[j].Spec.State != api.StateAbsent })
		if one.Spec.State == api.StateAbsent {
			turn[i] = 1
		}
	}
	for _, i := range dag.Order(dag.Reverse(needs)) {
		for _, j := range needs[i] {
			turn[j] = max(turn[j], turn[i]+1)
		}
	}
	groups = make([][]string, len(all)+2)
	for i, one := range all {
		if one.beingTaken() || slices.ContainsFunc(one.books.Entries, func(e ledger.Entry) bool { return e.By(run) }) {
			groups[turn[i]] = append(groups[turn[i]], one.Spec.ID())
		}
	}
	return groups
}

// Reserve notes on releases that the run is yet to change them: on those that are named, or else on those of its
// bundle that are not known to have their input.
func (b *Batch) Reserve(ctx context.Context, in protocol.CheckInput) (_ protocol.Reserved, err error) {
	certain := len(in.Releases) > 0 || in.Redeploy
	all, stamp, err := b.listOrAll(ctx, in.Call, in.Releases)
	if err != nil {
		return protocol.Reserved{}, err
	}
	asked := digests(ctx, all, func(one listed) bool { return !certain && len(one.History) > 0 })
	return protocol.Reserved{Stamp: stamp}, kube.Each(len(all), func(i int) error {
		installed, installs := len(all[i].History) > 0, in.Call.Rules.Deploys && in.Stopped && asked[i] != ledger.Absent
		// What an older run waits to change will not keep this one's input.
		has := asked[i] != "" && record.SameInput(all[i].books.Last().Digest, asked[i]) && !all[i].books.Awaited()
		takes := installed && all[i].toBeTaken()
		if !installed && !installs || !certain && has && !takes {
			return nil
		}
		_, err := InStep(ctx, b, in.Call.For(all[i].Spec.ID()), ready.Silent, func(step *steps.Attempt) (protocol.None, error) {
			return protocol.None{}, steps.Reserve(ctx, step, all[i].leases, stamp, takes)
		})
		return err
	})
}

// FindUndoable first records the rejection, in case that the rollout could not reach the cluster for it.
func (b *Batch) FindUndoable(ctx context.Context, in protocol.UndoInput) ([]protocol.Undoable, error) {
	if _, err := b.RecordRejection(ctx, in); err != nil {
		return nil, err
	}
	all, _, err := b.list(ctx, in.Call, in.Releases)
	if err != nil {
		return nil, err
	}
	found := make([]protocol.Undoable, len(all))
	err = kube.Each(len(all), func(i int) (err error) {
		found[i], err = all[i].Undoable(ctx, all[i].History, all[i].books, in.Scope)
		return masked(ctx, err, all[i].View)
	})
	return slices.DeleteFunc(found, func(u protocol.Undoable) bool { return u.Release == "" }), err
}

// Probe fails unless the cluster answers.
func (b *Batch) Probe(ctx context.Context, call protocol.Call) (protocol.None, error) {
	ctx, cancel := context.WithTimeout(ctx, CheckTime)
	defer cancel()
	release, err := b.inspection(ctx, call)
	if err == nil {
		_, err = release.Ledgers.Ledger(ctx)
	}
	return protocol.None{}, err
}
