package steps

import (
	"context"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// resume is AcquireLock for an attempt that had its record when its run was restarted. It reads no input,
// since the record has all of that, and nothing holds what has been begun.
func (l *locking) resume(ctx context.Context, a *Attempt) (decision protocol.Decision, err error) {
	l.in.Heed, l.in.Approved = nil, nil
	if err := l.readOwnHistory(ctx); err != nil {
		return decision, err
	}
	holder, err := l.lock.Peek(ctx, nil)
	if err != nil {
		return decision, err
	}
	if err := l.take(ctx, holder); err != nil {
		return decision, err
	}
	ctx = a.underLock(ctx)
	if err := l.readOwnHistory(ctx); err != nil {
		return decision, err
	}
	if newest := l.history.Newest(); newest.Open() {
		decision, err = l.claim(ctx, newest.Mark.Verb, "resumed after an upgrade of helmflow")
	} else {
		decision, err = l.forGoal(ctx)
	}
	if decision.Work == protocol.WorkCorrect && !l.in.Correcting {
		decision.Work, decision.Message = protocol.WorkNone, ""
	}
	decision.Locked, decision.Chart = true, l.in.Chart
	if l.in.Goal == protocol.GoalDeploy {
		decision.Trial = l.trial(decision)
	}
	return decision, err
}

// readOwnHistory fails unless the newest record is the one to continue, as this run has left it.
func (l *locking) readOwnHistory(ctx context.Context) error {
	if err := l.readHistory(ctx); err != nil {
		return err
	}
	newest, own, uninstalls := l.history.Newest(), l.in.Continues, l.in.Goal == protocol.GoalUninstall
	same := newest.Revision == own.Number && (own.UID == "" || own.UID == string(newest.Meta.UID))
	ours := same && newest.Mark != nil && newest.Mark.Owner.Run == l.owner.Run
	switch {
	case ours && newest.Open(), same && newest.Deployed() && !uninstalls, uninstalls && len(l.history.SinceUninstall()) == 0:
		return nil
	case ours && newest.Status == release.StatusFailed:
		return fault.Permanentf("revision %d has failed just before an upgrade of helmflow: helm history has the cause", own.Number)
	}
	return fault.Supersededf("someone else has changed the release since this run's revision %d", own.Number)
}
