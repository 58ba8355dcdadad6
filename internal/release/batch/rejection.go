package batch

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// namedRefusals and namedMended bound a cluster's answer, since those of a whole fleet go into one history.
const namedRefusals, namedMended = 3, 10

// selected returns the releases that a bundle deploys or removes, and those that it ignores.
func (b *Batch) selected(ctx context.Context, call protocol.Call) (ids, ignored []string, _ error) {
	loaded, err := b.Engine.Bundles.Load(ctx, call.Bundle)
	if err != nil {
		return nil, nil, err
	}
	for _, release := range loaded.Stack.Releases {
		if release.State == api.StateIgnored {
			ignored = append(ignored, release.ID())
		} else {
			ids = append(ids, release.ID())
		}
	}
	return ids, ignored, nil
}

// digests returns the digest of each wanted release's input. It is empty for one that cannot be read.
func digests(ctx context.Context, all []listed, wanted func(listed) bool) []string {
	found := make([]string, len(all))
	_ = kube.Each(len(all), func(i int) error {
		if all[i].Spec.State == api.StateAbsent {
			found[i] = ledger.Absent
		} else if wanted(all[i]) {
			_ = fault.Catch(func() error {
				in, err := all[i].Input(ctx, protocol.Chart{})
				if err == nil {
					found[i] = in.Digest
				}
				return err
			})
		}
		return nil
	})
	return found
}

// foreseenDigests is digests for the named releases, before their turn. It has none for one whose values
// may be written by a release before it that is yet to change, or by a named one that is not selected.
func foreseenDigests(ctx context.Context, all []listed, named map[string]bool) []string {
	needs, before, wanted := needsOf(all), map[int][]int{}, maps.Clone(named)
	for i, one := range all {
		if named[one.Spec.ID()] && slices.ContainsFunc(one.Spec.Values, func(layer api.Values) bool { return layer.From != nil }) {
			before[i] = dag.Closure(needs, needs[i])
		}
		for _, j := range before[i] {
			wanted[all[j].Spec.ID()] = true
		}
	}
	found := digests(ctx, all, func(one listed) bool { return wanted[one.Spec.ID()] })
	var unselected []apply.Release
	for id := range named {
		if namespace, name, _ := strings.Cut(id, "/"); !slices.ContainsFunc(all, func(one listed) bool { return one.Spec.ID() == id }) {
			unselected = append(unselected, apply.Release{Name: name, Namespace: namespace})
		}
	}
	for _, i := range dag.Order(needs) {
		changing := slices.Clip(unselected)
		for _, j := range before[i] {
			if !record.SameInput(found[j], all[j].books.Last().Digest) {
				changing = append(changing, apply.Release{Name: all[j].Spec.Name, Namespace: all[j].Spec.Namespace})
			}
		}
		if len(changing) > 0 && all[i].ReadsFrom(ctx, changing) {
			found[i] = "" // So it counts as changing for those after it.
		}
	}
	return found
}

// Vet returns what the cluster's ledgers say of a run's input.
func (b *Batch) Vet(ctx context.Context, call protocol.Call) (protocol.Vetted, error) {
	found, err := b.vet(ctx, call)
	found.Refusals = found.Refusals[:min(len(found.Refusals), namedRefusals)]
	found.Mended = found.Mended[:min(len(found.Mended), namedMended)]
	return found, err
}

// vet fetches only the charts of releases that some rejection names.
func (b *Batch) vet(ctx context.Context, call protocol.Call) (found protocol.Vetted, _ error) {
	b.vetting.Lock()
	defer b.vetting.Unlock()
	if b.vetted != nil {
		return *b.vetted, nil
	}
	ids, ignored, err := b.selected(ctx, call)
	if err != nil {
		return found, err
	}
	all, stamp, err := b.list(ctx, call, ids)
	if err != nil {
		return found, err
	}
	found.Stamp = stamp
	named := map[string]bool{}
	for _, one := range all {
		found.Open = found.Open || one.books.HasOpen()
		for _, rejection := range one.books.Rejections {
			named[one.Spec.ID()] = true
			for member := range rejection.With {
				named[member] = true
			}
		}
	}
	asked := map[string]ledger.Asked{}
	for _, id := range ignored {
		asked[id] = ledger.Asked{Ledger: &ledger.Ledger{}}
	}
	for i, digest := range foreseenDigests(ctx, all, named) {
		asked[ids[i]] = ledger.Asked{Ledger: all[i].books, Digest: digest}
	}
	found.Refusals, found.Mended, found.Owes = ledger.Vet(asked, call.Rules.Whole)
	b.vetted = &found
	return found, nil
}

// RecordRejection keeps a run's input from shipping again, as one set.
func (b *Batch) RecordRejection(ctx context.Context, in protocol.UndoInput) (none protocol.None, _ error) {
	if in.Rejection == "" {
		return none, nil
	}
	ids, _, err := b.selected(ctx, in.Call)
	if err != nil {
		return none, err
	}
	all, _, err := b.list(ctx, in.Call, ids)
	if err != nil {
		return none, err
	}
	asked := map[string]ledger.Asked{}
	untried := func(one listed) bool {
		return (in.Foresees() || in.Repeats || one.books.Overwritten()) && one.books.Tried(in.Scope) == ""
	}
	for i, digest := range digests(ctx, all, untried) {
		foreign := in.Foresees() && digest != "" && len(all[i].History) > 0 && all[i].books.Last().Digest == ""
		differs := foreign && b.effectOn(ctx, in.Call.For(ids[i]), api.OperationDeploy, false) == draft.EffectChanges
		asked[ids[i]] = ledger.Asked{Ledger: all[i].books, Digest: digest, Differs: differs}
	}
	rejections := ledger.Condemn(asked, in.Scope, in.Condemnation, b.Now())
	members := slices.Sorted(maps.Keys(rejections))
	_, err = eachRelease(ctx, b, in.Call, members, func(i int, step *steps.Attempt) (protocol.None, error) {
		return none, steps.Reject(ctx, step, rejections[members[i]], in.Scope, in.Remedy)
	})
	return none, err
}
