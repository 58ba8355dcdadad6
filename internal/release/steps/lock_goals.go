package steps

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

var notInstalled = protocol.Decision{Work: protocol.WorkNone, Message: "it is not installed"}

// forGoal decides with the lock held and no revision open.
func (l *locking) forGoal(ctx context.Context) (protocol.Decision, error) {
	newest := l.history.Newest()
	if l.in.Goal == protocol.GoalUninstall && len(l.history.SinceUninstall()) == 0 {
		return l.forUninstalled(ctx)
	}
	if l.in.Goal != protocol.GoalDeploy && len(l.history) == 0 {
		return protocol.Decision{}, l.NotInstalled()
	}
	// A run that died after its last status write may have left this undone.
	if len(l.abandoners) > 0 && newest.Mark != nil {
		if err := l.restoreTTLs(ctx, newest); err != nil {
			return protocol.Decision{}, err
		}
	}
	if newest.Deployed() && (len(l.abandoners) > 0 || l.history.Untidy()) {
		var err error
		if l.history, err = l.tidy(ctx, l.history); err != nil {
			return protocol.Decision{}, err
		}
	}
	if l.in.Continues != nil && l.in.Goal == protocol.GoalDeploy {
		return l.forUnchanged(ctx)
	} else if l.in.Continues != nil {
		return protocol.Decision{Work: protocol.WorkNone, Revision: newest.Revision}, nil
	}
	switch l.in.Goal {
	case protocol.GoalDeploy:
		return l.forDeploy(ctx)
	case protocol.GoalRollback:
		return l.forRollback(ctx)
	case protocol.GoalRepeat:
		return l.create(ctx, l.history.NextVerb(), newest.Revision)
	case protocol.GoalUninstall:
		if err := l.awaitEarlierHooks(ctx); err != nil {
			return protocol.Decision{}, err
		}
		decision, err := l.claim(ctx, protocol.VerbUninstall, "")
		decision.Begins = l.closed == 0
		return decision, err
	}
	decision := protocol.Decision{Work: protocol.WorkNone, Revision: newest.Revision}
	switch {
	case l.in.ReplaceHooks:
		decision.Message = fmt.Sprintf("no hook of revision %d runs any more", l.lastWithHooks().Revision)
		if l.lastWithHooks().Revision == 0 {
			return protocol.Decision{Work: protocol.WorkNone, Revision: newest.Revision, Message: "no hook runs"}, nil
		} else if err := l.awaitEarlierHooks(ctx); err != nil {
			return decision, err
		}
		return decision, l.putOnRecord(ctx, ledger.VerbUnblock, newest, "stopped the hooks that still ran")
	case l.closed > 0:
		return decision, l.putOnRecord(ctx, ledger.VerbUnblock, newest, "closed it as failed: "+l.closedFor)
	}
	decision.Message = fmt.Sprintf("nothing was stuck: revision %d is %s", newest.Revision, newest.Status)
	return decision, nil
}

// forUninstalled finishes an uninstall that has left its records: Helm's, or that of a provisional run.
func (l *locking) forUninstalled(ctx context.Context) (protocol.Decision, error) {
	if len(l.history) == 0 && !l.books.Awaited() {
		return notInstalled, nil
	}
	if err := l.join(ctx, l.history, l.in.Call); err != nil || len(l.history) == 0 {
		return notInstalled, err
	}
	books, err := l.Ledger(ctx, l.history)
	if err != nil || books.Last().State == ledger.Open || l.leavesToNewer(ctx, books) {
		return notInstalled, err
	}
	if why, err := l.heldBy(ctx); err != nil || why != "" {
		return notInstalled, err
	}
	return notInstalled, l.purgeAll(ctx, l.history)
}

func (l *locking) forDeploy(ctx context.Context) (protocol.Decision, error) {
	same, err := l.drafter.Matches(ctx, l.wanted, l.history, l.decide())
	switch {
	case err != nil:
		return protocol.Decision{}, err
	case same:
		return l.forUnchanged(ctx)
	case l.Spec.Helm.UpgradeOnly && len(l.history.SinceUninstall()) == 0:
		return protocol.Decision{}, l.NotInstalled()
	}
	verb := l.history.NextVerb()
	if verb == protocol.VerbInstall && l.Spec.CreateNamespace && l.Spec.Namespace != l.Spec.RecordNamespace() {
		if err := l.createNamespace(ctx, l.Spec.Namespace); err != nil {
			return protocol.Decision{}, err
		}
	}
	return l.create(ctx, verb, 0)
}

// forUnchanged finds what is left to do for a revision that matches the input.
func (l *locking) forUnchanged(ctx context.Context) (protocol.Decision, error) {
	newest := l.history.Newest()
	upkeep, err := l.Upkeep(ctx, l.history)
	if err == nil {
		err = l.putBack(ctx, l.history, newest.Revision) // A run may have died between its crds/ and its record.
	}
	if err != nil {
		return protocol.Decision{}, err
	}
	if upkeep.Claim {
		mark := newest.MarkOrEmpty()
		mark.Made.Stackless = mark.Stackless()
		if l.Rules.Provisional && l.TakesOver(l.history) {
			err = l.beginTakeover(ctx, l.history)
		} else if l.TakesOver(l.history) || l.history.Claim().Stack != "" { // Its variables alone make it nobody's.
			mark.Claim = l.NewClaim(l.history)
		}
		if err != nil {
			return protocol.Decision{}, err
		}
		if l.MadeOtherwise(newest) {
			mark.Made.Provenance = l.Spec.Provenance
		}
		if l.history[len(l.history)-1], err = l.store.SetMark(ctx, newest, mark); err != nil {
			return protocol.Decision{}, err
		}
	}
	if upkeep.Enter {
		if err := l.enter(ctx, upkeep); err != nil {
			return protocol.Decision{}, err
		}
	}
	switch {
	case upkeep.Test && newest.MarkOrEmpty().Tests == record.TestsDue:
		return l.claim(ctx, newest.Mark.Verb, "resumed: run "+newest.Mark.Owner.Run+" left the tests unfinished")
	case upkeep.Test:
		return l.claim(ctx, protocol.VerbTest, "ran its tests")
	}
	decision := protocol.Decision{Work: protocol.WorkNone, Revision: newest.Revision, Message: upkeep.Message()}
	if upkeep.Correct {
		decision.Work = protocol.WorkCorrect
	}
	return decision, nil
}

// enter tells the ledger of a run that makes no revision, and deletes what that or an earlier run has made due.
func (l *locking) enter(ctx context.Context, upkeep view.Upkeep) error {
	if err := l.join(ctx, l.history, l.in.Call); err != nil || !upkeep.Deletes || upkeep.Test {
		return err
	}
	why, err := l.heldBy(ctx)
	if why != "" {
		warn.Printf(ctx, "the next deploy deletes what it has dropped: %s", redact.Own(why))
	} else if err == nil {
		_, err = l.deleteLast(ctx, l.history)
	}
	return err
}

func (l *locking) forRollback(ctx context.Context) (protocol.Decision, error) {
	newest := l.history.Newest()
	mark := newest.MarkOrEmpty()
	nothing := protocol.Decision{Work: protocol.WorkNone, Revision: newest.Revision}
	// Repeating a rollback whose run died at the very end would undo it, or with a given revision do it twice.
	repeats := l.in.Revision > 0 || slices.Contains(l.abandoners, mark.Owner.Token) || l.in.Expect > 0 && newest.Revision > l.in.Expect
	if newest.Deployed() && l.isMyRollback(mark) && repeats {
		nothing.Message = fmt.Sprintf("already rolled back to revision %d", mark.Source)
		return nothing, nil
	}
	source, err := l.RollbackSource(ctx, l.history, l.in.Revision, l.in.IfBroken)
	if err != nil {
		return protocol.Decision{}, err
	} else if l.in.Revision == 0 && source == newest.Revision && (newest.Deployed() || mark.Was == "") {
		return nothing, nil
	}
	return l.create(ctx, protocol.VerbRollback, source)
}

func (l *locking) create(ctx context.Context, verb protocol.Verb, source int) (protocol.Decision, error) {
	decision := protocol.Decision{Work: protocol.WorkCreate, Verb: verb, Revision: l.history.Newest().Revision + 1, Source: source}
	decision.Undoes = verb == protocol.VerbRollback && (l.in.Remedies || l.in.Undoes.Run != "" || l.books.Unproven())
	decision.Automatic = decision.Undoes && (l.in.Remedies || l.in.Undoes.Run == l.Run.ID)
	err := l.awaitEarlierHooks(ctx)
	if errors.Is(err, ready.ErrTimeout) && verb == protocol.VerbRollback && l.in.Remedies {
		decision.Outlasting, err = l.lastWithHooks().Revision, l.despite(ctx, err, source)
	}
	if err == nil {
		decision.Previous, err = l.LastGood(ctx, l.history)
	}
	return decision, err
}

// despite lets a rollback go ahead beside a hook that still runs, unless it would start a Job or a Pod of its own.
func (l *locking) despite(ctx context.Context, running error, source int) error {
	head, _ := l.history.Find(source)
	body, err := l.Body(ctx, head)
	if err != nil {
		return err
	}
	pre, post := hook.Events(protocol.VerbRollback)
	if !l.Spec.DisableHooks && slices.ContainsFunc(slices.Concat(hook.Of(head, body, pre), hook.Of(head, body, post)), hook.Hook.Runs) {
		return running
	}
	warn.Printf(ctx, "the rollback has not waited any longer: %v", running)
	return nil
}

func (l *locking) claim(ctx context.Context, verb protocol.Verb, message string) (protocol.Decision, error) {
	newest := l.history.Newest()
	decision := protocol.Decision{Work: protocol.WorkClaim, Verb: verb, Revision: newest.Revision, Source: newest.MarkOrEmpty().Source, Message: message}
	var err error
	if verb != protocol.VerbTest && verb != protocol.VerbUninstall {
		decision.Previous, err = l.LastGood(ctx, l.history.Before(newest.Revision))
	}
	return decision, err
}

// lastWithHooks returns the one revision whose hooks may still run, if any. No revision is made while
// an earlier one's hook runs, but for a rollback, which then names that one.
func (l *locking) lastWithHooks() record.Head {
	newest := l.history.Newest()
	if outlasting, ok := l.history.Find(newest.MarkOrEmpty().Outlasting); ok {
		return outlasting
	}
	if newest.Deployed() && newest.MarkOrEmpty().Was == "" {
		return record.Head{}
	}
	return newest
}

func (l *locking) awaitEarlierHooks(ctx context.Context) error {
	head := l.lastWithHooks()
	if head.Revision == 0 {
		return nil
	}
	body, err := l.Body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	switch err := l.Hooks(body, l.wait.Within(l.Spec.Timeout)).AwaitEarlier(ctx, head, body, l.in.ReplaceHooks); {
	case errors.Is(err, ready.ErrTimeout):
		const wayOut = "%w; to stop it, before you run this again: helmflow remediate %s --action stop-hooks"
		return fault.Failf(api.ReasonEarlierHook, wayOut, err, redact.Own(l.Address))
	case err != nil:
		return err
	}
	return l.unlessHeld(ctx) // The wait may have been long.
}
