package batch

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/freeze"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// freezePoll is how soon a run that waits learns that its freeze has been lifted or changed.
const freezePoll = 3 * time.Second

// freezes looks once, and briefly. Whatever it misses, the lock's step finds.
func (b *Batch) freezes(ctx context.Context, kubeContext string, releases []api.Release, besides []string) (freeze.Set, error) {
	ctx, cancel := context.WithTimeout(ctx, CheckTime)
	defer cancel()
	cluster, err := b.Engine.Cluster(kubeContext)
	if err != nil {
		return nil, err
	}
	return freeze.Find(ctx, cluster, releases, besides)
}

// unfrozen reports whether neither a stack's namespaces nor freeze.Anchor have a freeze. Some are known not to, and the others
// are worth a request only if there may be work.
func (b *Batch) unfrozen(ctx context.Context, in protocol.CheckInput, known []string, work bool) bool {
	loaded, err := b.Engine.Bundles.Load(ctx, in.Call.Bundle)
	if err != nil {
		return false
	}
	others := slices.DeleteFunc(slices.Clone(loaded.Stack.Releases), func(r api.Release) bool {
		return r.State == api.StateIgnored || slices.Contains(known, r.RecordNamespace())
	})
	switch {
	case !work && len(others)+len(in.Besides) > 0:
		return false
	case !work && len(in.Releases) == len(loaded.Stack.Releases):
		return true
	}
	found, err := b.freezes(ctx, in.Call.Context, others, in.Besides)
	return err == nil && len(found) == 0
}

func releasesIn(nodes []protocol.Node) (releases []api.Release) {
	for _, n := range nodes {
		releases = append(releases, n.Release())
	}
	return releases
}

// FindHold says what holds a Stack's changes. Given a freeze that is known, it returns once there is something else to say.
func (b *Batch) FindHold(ctx context.Context, in protocol.HoldInput) (protocol.HoldResult, error) {
	calendar, err := hold.Read(b.windowsOf(ctx, in))
	if err != nil {
		return protocol.HoldResult{}, fault.Permanentf("windows: %w", err)
	}
	var judged freeze.Set
	for {
		found, err := b.freezes(ctx, in.Call.Context, releasesIn(in.Nodes), in.Besides)
		if err != nil {
			b.Stumbled()
		}
		now := b.Now()
		waits := in.Known.Frozen && now.Before(in.Known.Until)
		if !waits || err == nil && (judged == nil || !reflect.DeepEqual(found, judged)) {
			result := b.judgeHold(ctx, in, now, calendar, found)
			result.Heed.Near = result.Heed.Near && err == nil
			judged = found
			if !waits || result.Why != in.Known.Why {
				return result, ctx.Err()
			}
		}
		if err := kube.Sleep(ctx, freezePoll); err != nil {
			return protocol.HoldResult{}, err
		}
	}
}

// windowsOf looks once, and briefly, for those that are on record. Whatever it misses, the lock's step finds.
func (b *Batch) windowsOf(ctx context.Context, in protocol.HoldInput) *api.Windows {
	ctx, cancel := context.WithTimeout(ctx, CheckTime)
	defer cancel()
	for i := 0; in.Call.Rules.HeedsRecord && i < len(in.Nodes); i++ {
		call := in.Call
		call.Release = in.Nodes[i].Release()
		stored, err := inspecting(ctx, b, call, func(release *inspect.Inspection) (*ledger.Ledger, error) {
			return release.Ledgers.Ledger(ctx)
		})
		if err == nil && stored.Windows != nil {
			return stored.Windows
		}
	}
	return in.Call.Rules.Windows
}

// judgeHold heeds only what holds a release that would change. One that it cannot tell of is left to the lock.
func (b *Batch) judgeHold(ctx context.Context, in protocol.HoldInput, now time.Time, calendar hold.Calendar, found freeze.Set) (result protocol.HoldResult) {
	closed := hold.Decide(now, calendar, nil).Why
	result.Heed = protocol.Heed{Near: true}
	var mu sync.Mutex
	var binding []protocol.Freeze
	frozen, changes := map[string]protocol.Freeze{}, false
	_ = kube.Each(len(in.Nodes), func(i int) error {
		n, call := in.Nodes[i], in.Call
		over := hold.Longest(now, found.Over(freeze.ScopeOf(call), n.ID))
		call.Release = n.Release()
		if over == nil && closed == "" {
			return nil
		}
		effect := draft.EffectChanges
		if !slices.Contains(in.Refused, n.ID) {
			effect = b.effectOn(ctx, call, n.Operation, in.Redeploy)
		}
		mu.Lock()
		defer mu.Unlock()
		changes = changes || effect == draft.EffectChanges
		if effect == draft.EffectResumes {
			result.Resumes = append(result.Resumes, n.ID)
		}
		if over != nil && effect == draft.EffectChanges {
			binding, frozen[n.ID] = append(binding, *over), *over
		}
		result.Heed.Near = result.Heed.Near && over == nil
		return nil
	})
	slices.Sort(result.Resumes)
	if changes {
		slices.SortFunc(binding, func(a, b protocol.Freeze) int { return a.Since.Compare(b.Since) })
		result.Hold = hold.Decide(now, calendar, binding)
	}
	if longest := hold.Longest(now, binding); longest != nil && slices.ContainsFunc(in.Nodes, func(n protocol.Node) bool { return frozen[n.ID] != *longest }) {
		result.Release = in.Nodes[slices.IndexFunc(in.Nodes, func(n protocol.Node) bool { return frozen[n.ID] == *longest })].ID
	}
	return result
}

func (b *Batch) effectOn(ctx context.Context, call protocol.Call, operation api.Operation, redeploy bool) (effect draft.Effect) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	effect, _ = inspecting(ctx, b, call, func(release *inspect.Inspection) (draft.Effect, error) {
		return release.EffectOf(ctx, operation, redeploy)
	})
	return effect
}

// Taken returns those of two runs' common releases that the newer takes from the older. What it may not
// change now it leaves to a rollback or an override: a pipeline that runs into a freeze must not stop the repair.
func (b *Batch) Taken(ctx context.Context, older, newer protocol.StackInput, common []string) []string {
	if len(common) == 0 || !older.Exempt() || newer.Exempt() {
		return common
	}
	now := b.Now()
	if calendar, err := hold.Read(newer.Windows); err == nil && hold.Decide(now, calendar, nil).Why != "" {
		return nil
	}
	found, _ := b.freezes(ctx, newer.Cluster.Context, releasesIn(newer.Nodes), newer.Besides)
	scope := freeze.ScopeOf(protocol.Call{Run: newer.Run, Cluster: newer.Cluster.Name})
	return slices.DeleteFunc(slices.Clone(common), func(id string) bool { return found.Longest(scope, id) != nil })
}

// Held says why a freeze or a window holds the call's release, if that is known.
func (b *Batch) Held(ctx context.Context, call protocol.Call, heed protocol.Heed) string {
	ctx, cancel := context.WithTimeout(ctx, CheckTime)
	defer cancel()
	why, _ := InStep(ctx, b, call, ready.Silent, func(step *steps.Attempt) (string, error) { return steps.Held(ctx, step, call, heed) })
	return why
}

// SameInput reports whether the newest revision of the call's release has the call's input.
func (b *Batch) SameInput(ctx context.Context, call protocol.Call) (bool, error) {
	return inspecting(ctx, b, call, func(release *inspect.Inspection) (bool, error) { return release.SameInput(ctx) })
}
