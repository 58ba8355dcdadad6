package view

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/diff"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Upkeep is what is left to do for a release whose newest revision matches its input.
type Upkeep struct {
	// Tidy says that an older revision is still marked as deployed, and Claim that the run's stack or its provenance must go on record.
	Tidy, Claim bool
	// Enter says that the ledger must hear of the run, and Deletes that objects wait for its success or an earlier run's.
	Enter, Deletes bool
	// Test says that tests are asked for, and that the revision has not passed them.
	Test bool
	// Drifts are looked for if the release asks, and no test is due. Correct says that they are to be undone.
	Drifts  []diff.Drift
	Correct bool
}

// Upkeep finds out what is left to do for the newest revision.
func (v *View) Upkeep(ctx context.Context, history record.History) (u Upkeep, err error) {
	ownership, err := v.Ownership(history, protocol.GoalDeploy)
	if err != nil {
		return u, err
	}
	u.Tidy, u.Claim = history.Untidy(), ownership != decide.Stays || v.MadeOtherwise(history.Newest())
	books, err := v.Ledger(ctx, history)
	if err != nil {
		return u, err
	}
	u.Deletes = books.Pending() && (books.Due(history) || books.Last().State == ledger.Open && !books.Last().Undoes && !v.Party().Stackless)
	u.Enter = books.Unjoined(v.Party()) || books.Awaited() || books.Due(history) || books.Last().Proof.Rejection != "" ||
		v.Rules.Deploys && (!reflect.DeepEqual(books.Windows, v.Rules.Windows) || !reflect.DeepEqual(books.Receivers, v.Receivers))
	u.Enter = u.Enter || v.Rules.Deploys && books.Omits(v.Run)
	if u.Test, err = v.untested(ctx, history.Newest()); err != nil || u.Test || cmp.Or(v.Spec.Drift.Mode, api.DriftOff) == api.DriftOff {
		return u, err
	}
	u.Drifts, err = v.Drift(ctx, history.Newest())
	u.Correct = len(u.Drifts) > 0 && v.Spec.Drift.Mode == api.DriftCorrect
	return u, err
}

// MadeOtherwise reports whether the stack now comes to a revision's input by other variables or flags than its mark says.
func (v *View) MadeOtherwise(head record.Head) bool {
	mark := head.MarkOrEmpty()
	tells := mark.Made.Content != "" || mark.Digest == "" && len(v.Spec.Provenance.Given) > 0 // The latter is Helm's revision.
	return v.Run.Stack != "" && tells && !reflect.DeepEqual(mark.Made.Provenance, v.Spec.Provenance)
}

// Writes reports whether any of it needs the lock.
func (u Upkeep) Writes() bool { return u.Tidy || u.Claim || u.Enter || u.Test || u.Correct }

// Message tells of drift, if there is any.
func (u Upkeep) Message() string {
	if len(u.Drifts) == 0 {
		return ""
	}
	return "drift: " + diff.Describe(u.Drifts)
}

func (v *View) untested(ctx context.Context, head record.Head) (bool, error) {
	if tests := head.MarkOrEmpty().Tests; !v.Spec.Test || tests != "" {
		return v.Spec.Test && tests != record.TestsPassed, nil
	}
	body, err := v.Body(ctx, head)
	return err == nil && slices.ContainsFunc(body.Hooks, func(h release.Hook) bool {
		return slices.Contains(h.Events, release.HookTest) && h.LastRun.Phase != release.HookPhaseSucceeded
	}), err
}

// Drift compares a revision's manifest with the live objects.
func (v *View) Drift(ctx context.Context, head record.Head) ([]diff.Drift, error) {
	body, err := v.Body(ctx, head)
	if err != nil {
		return nil, err
	}
	known, unknown, err := v.SortByServed(ctx, body)
	if err != nil {
		return nil, err
	}
	return diff.Drifts(ctx, v.Writer(body), v.Release(body), append(known, unknown...), v.Spec.Drift.Ignore, LookedUp(head, body))
}

// LookedUp names the Secrets that a revision's templates have read. Helm's revisions do not say, nor do those older than the ledger.
func LookedUp(head record.Head, body *record.Body) []string {
	mark := head.MarkOrEmpty()
	if mark.Chart == "" && body.MayLookUp() {
		return []string{render.AnySecret}
	}
	return mark.LookedUp
}
