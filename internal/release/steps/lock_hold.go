package steps

import (
	"context"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/freeze"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// freezeAge is how old a look at the freezes may be when a change begins.
const freezeAge = 3 * time.Second

// Held says why a freeze or a closed window holds the call's release, if one does.
func Held(ctx context.Context, a *Attempt, call protocol.Call, heed protocol.Heed) (string, error) {
	l := &locking{keeper: a.keeper(), in: protocol.LockStep{Call: call, Heed: &heed}, holding: holding{stack: a.stack}}
	if call.Rules.HeedsRecord {
		if _, err := a.Lock.Peek(ctx, nil); err != nil {
			return "", err
		}
	}
	return l.heldBy(ctx)
}

// holding is what the lock's step knows of freezes.
type holding struct {
	stack api.Stack
	// wide says that it looks in all the stack's namespaces and in freeze.Anchor, whatever the Heed says.
	wide    bool
	freezes []protocol.Freeze
	at      time.Time
}

func (h *holding) others(heed *protocol.Heed, spec api.Release) []string {
	namespaces := slices.Clone(heed.Besides)
	for _, other := range h.stack.Releases {
		namespaces = append(namespaces, other.RecordNamespace())
	}
	return slices.DeleteFunc(namespaces, func(namespace string) bool { return namespace == spec.RecordNamespace() })
}

// widen is for a release that is not installed. A freeze that was set before its namespace was made lies in another.
func (h *holding) widen(heed *protocol.Heed) {
	if heed != nil && heed.Near && !h.wide {
		h.wide, h.at = true, time.Time{}
	}
}

func (l *locking) lookForHold(ctx context.Context) (err error) {
	h, heed := &l.holding, l.in.Heed
	if heed == nil || record.Fresh(h.at, freezeAge) {
		return nil
	}
	var found freeze.Set
	asked := time.Now()
	if h.wide || !heed.Near {
		found, err = freeze.Find(ctx, l.Cluster, []api.Release{l.Spec}, h.others(heed, l.Spec))
	} else {
		found, err = freeze.FindBeside(ctx, l.Cluster, l.Spec)
	}
	if err == nil {
		h.freezes, h.at = found.Over(freeze.ScopeOf(l.in.Call), l.Spec.ID()), asked
	}
	return err
}

// heldBy knows the windows on record only once the Lease has been read, which it is under the lock.
func (l *locking) heldBy(ctx context.Context) (why string, _ error) {
	if err := l.lookForHold(ctx); err != nil || l.in.Heed == nil {
		return "", err
	}
	windows := l.Rules.Windows
	if l.Rules.HeedsRecord && l.lock.Seen() {
		stored, err := l.lock.Ledger(ctx)
		if err != nil {
			return "", err
		}
		windows = stored.Windows
	}
	calendar, err := hold.Read(windows)
	if err != nil {
		return "", fault.Permanentf("windows: %w", err)
	}
	return hold.Decide(l.Now(), calendar, l.holding.freezes).Why, nil
}

// unlessHeld turns a change away. It comes before the lock is taken, so that nothing is touched, and again
// under the lock. Whatever finishes an open revision or changes nothing goes on.
func (l *locking) unlessHeld(ctx context.Context) error {
	why, err := l.heldBy(ctx)
	if err != nil || why == "" {
		return err
	}
	if err := l.readHistory(ctx); err != nil {
		return err
	}
	if effect, err := l.drafter.Effect(ctx, l.wanted, l.situation()); err != nil || effect != draft.EffectChanges {
		return err
	}
	return fault.Failf(api.ReasonHeld, "%s", redact.Own(why))
}

// unlessUnshown turns a change away that is not the one which the approver has seen. Its Stack then asks again.
func (l *locking) unlessUnshown(ctx context.Context) error {
	newest := l.history.Newest()
	if l.in.Approved == nil || newest.MarkOrEmpty().Owner.Run == l.owner.Run {
		return nil
	}
	secret, err := l.engine.Secret(ctx)
	if err != nil {
		return err
	}
	pass := func(digest string) string {
		return engine.Pass(secret+l.in.Leave.Secret, l.Spec.ID(), newest.Revision, digest)
	}
	if *l.in.Approved == pass(l.digest()) || *l.in.Approved == pass("") {
		return nil
	}
	effect, err := l.drafter.Effect(ctx, l.wanted, l.situation())
	last := l.books.Last()
	deletes := l.books.Deletes() && !last.Undoes && len(last.Runs) > 0 && l.decide().Standing != decide.Overtaken
	if err != nil || effect == draft.EffectNone && !deletes {
		return err
	}
	return fault.Failf(api.ReasonHeld, "it would now do something that was not shown for approval")
}
