package steps

import (
	"context"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// removes reports whether the goal is an uninstall that is part of a deploy's input.
func (l *locking) removes() bool {
	return l.in.Goal == protocol.GoalUninstall && l.Rules.Deploys && l.Spec.State == api.StateAbsent && len(l.history) > 0
}

// digest is that of the input of a deploy or an uninstall.
func (l *locking) digest() string {
	if l.wanted == nil {
		return ledger.Absent
	}
	return l.wanted.Digest
}

// unlessRejected refuses to deploy an input that has been rejected. If the remedy for that is unfinished, it returns
// the decision to finish it first.
func (l *locking) unlessRejected(ctx context.Context) (*protocol.Decision, error) {
	if l.in.Redeploy || l.wanted == nil && !l.removes() {
		return nil, nil
	}
	rejection, err := l.Rejection(ctx, l.books, l.digest())
	if err != nil || rejection == nil {
		return nil, err
	}
	owed := l.books.Owed()
	if owed == "" || l.removes() {
		return nil, rejection.Refusal()
	}
	revision := l.history.Newest().Revision
	return &protocol.Decision{Work: protocol.WorkRemedy, Remedy: owed, Revision: revision, Message: rejection.Refusal().Error()}, nil
}

// tryAgain is for a release that still has an input which was rejected, in a set that the run has mended.
func (l *locking) tryAgain(ctx context.Context, diagnosis decide.Diagnosis) error {
	asks := l.wanted != nil || l.removes()
	if !asks || l.in.Redeploy || diagnosis.Standing == decide.Overtaken || !l.books.Tries(l.digest()) {
		return nil
	}
	if err := l.lock.Edit(ctx, l.edit(l.history, (*ledger.Ledger).TryAgain)); err != nil {
		return err
	}
	return l.setHistory(ctx, l.history)
}

// unlessBorrowed keeps a stack from uninstalling a release whose takeover it has never committed.
func (l *locking) unlessBorrowed(context.Context) error {
	if l.in.Goal != protocol.GoalUninstall || len(l.history.SinceUninstall()) == 0 {
		return nil
	}
	asker := record.Claim{Stack: l.Run.Stack, Environment: l.Run.Environment}
	_, err := decide.Own(l.books.Owner(l.history), asker, l.in.Goal, false)
	return err
}

// checkExpected keeps a remediation from undoing what someone else has done since.
func (l *locking) checkExpected(context.Context) error {
	newest := l.history.Newest()
	restarted := newest.Open() && newest.MarkOrEmpty().Owner.Run == l.owner.Run
	if newest.OwnedBy(l.owner) || restarted {
		return nil
	}
	return decide.Expected(l.history, l.books, l.Party(), l.in.Goal, l.in.Target)
}

// checkKeptVars keeps a deploy from installing, upgrading or uninstalling by a variable that another run has changed since it was read.
func (l *locking) checkKeptVars(context.Context) error {
	last := l.books.Last()
	begun := l.history.Newest().OwnedBy(l.owner) || last.Verb == protocol.VerbUninstall && last.By(l.Run.ID)
	if begun || l.in.Goal != protocol.GoalDeploy && !l.removes() {
		return nil
	}
	return l.books.CheckKept(l.Run, l.history, l.Spec)
}
