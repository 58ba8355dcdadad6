package steps

import (
	"context"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/freeze"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// freezeAge is how old a look at the freezes may be when a change begins.
const freezeAge = 3 * time.Second

// Held says why a freeze or a closed window holds the call's release, if one does.
func Held(ctx context.Context, a *Attempt, call protocol.Call, heed protocol.Heed) (why string, _ error) {
	if heed.Closed != "" {
		return heed.Closed, nil
	}
	var besides []string
	for i := 0; !heed.Near && i < len(a.stack.Releases); i++ {
		besides = append(besides, a.stack.Releases[i].RecordNamespace())
	}
	found, err := freeze.Find(ctx, a.drafter.Cluster, []api.Release{a.drafter.Spec}, besides)
	return hold.Decide(time.Now(), hold.In(time.UTC), found.Over(freeze.ScopeOf(call), call.Release.ID())).Why, err
}

// holding is what the lock's step knows of freezes and windows.
type holding struct {
	ask func(context.Context) (string, error)
	why string
	at  time.Time
}

func (l *locking) lookForHold(ctx context.Context) (err error) {
	if h := &l.holding; l.in.Heed != nil && !record.Fresh(h.at, freezeAge) {
		h.at = time.Now()
		h.why, err = h.ask(ctx)
	}
	return err
}

// unlessHeld turns a change away. It comes before the lock is taken, so that nothing is touched, and again
// under the lock. Whatever finishes an open revision or changes nothing goes on.
func (l *locking) unlessHeld(ctx context.Context) error {
	if err := l.lookForHold(ctx); err != nil || l.holding.why == "" {
		return err
	}
	var err error
	if l.history, err = l.store.History(ctx); err != nil {
		return err
	}
	if effect, err := l.drafter.Effect(ctx, l.wanted, l.situation()); err != nil || effect != draft.EffectChanges {
		return err
	}
	return fault.Failf(api.ReasonHeld, "%s", l.holding.why)
}
