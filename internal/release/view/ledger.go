package view

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Party returns the run as a ledger sees it.
func (v *View) Party() ledger.Party {
	me := ledger.Party{Turn: v.Turn, Provisional: v.Rules.Provisional, Remedies: v.Rules.Remedies, Now: v.Now()}
	me.Stackless = v.Rules.Upgrades && !me.Provisional && v.Spec.State != api.StateAbsent
	return me
}

// Ledger returns the release's ledger, in step with all of its records.
func (v *View) Ledger(ctx context.Context, history record.History) (*ledger.Ledger, error) {
	stored, err := v.Ledgers.Ledger(ctx)
	if err == nil {
		stored.Sync(history, v.Party())
	}
	return stored, err
}

// titleOf asks another release's ledger. One that may not be read owns what it has.
func (v *View) titleOf(ctx context.Context, owner apply.Release, o kube.Object) (title ledger.Title, _ error) {
	_, err := kube.Try(ctx, func() error {
		theirs, err := lease.New(v.Cluster, owner.Namespace, owner.Name, record.Owner{}, 0).Ledger(ctx)
		if err == nil {
			named := ledger.Object{Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName(), Offered: v.Spec.ID()}
			title = theirs.TitleTo(o.Key().String(), named, v.Run.ID)
		}
		return err
	})
	return title, err
}

// Situation returns what a diagnosis rests on.
func (v *View) Situation(history record.History, books *ledger.Ledger) decide.Situation {
	return decide.Situation{
		History: history, Newer: books.Overtaken(v.Party()), StaleAfter: time.Duration(v.Spec.StaleAfter), Now: time.Now(),
	}
}

// Rejection returns the newest that stands against an input, or nil.
func (v *View) Rejection(ctx context.Context, books *ledger.Ledger, digest string) (*ledger.Rejection, error) {
	standing := ledger.Unlifted(books.Against(digest), v.Rules.Mended)
	if v.Mended != nil && slices.ContainsFunc(standing, func(r ledger.Rejection) bool { return r.Set != "" }) {
		mended, err := v.Mended(ctx)
		if err != nil {
			return nil, err
		}
		standing = ledger.Unlifted(standing, mended)
	}
	if len(standing) == 0 {
		return nil, nil
	}
	return &standing[len(standing)-1], nil
}

// Undoable returns what it takes to undo a scope's entries. It has no release if that is nothing.
func (v *View) Undoable(
	ctx context.Context, history record.History, books *ledger.Ledger, scope protocol.Scope,
) (protocol.Undoable, error) {
	undoing := books.Undoing(scope, v.Party())
	found := protocol.Undoable{Release: v.Spec.ID(), Target: protocol.Target{Expect: undoing.Last, Undoes: scope}}
	switch {
	case undoing == ledger.Undoing{}:
		return protocol.Undoable{}, nil
	case undoing.Moved != "":
		found.Stays, found.Moved = undoing.Moved, true
		return found, nil
	case undoing.Uninstalls:
		found.Uninstalls = true
		return found, nil
	case len(history) == 0:
		found.Stays = "the run has uninstalled it; deploy it again"
		return found, nil
	}
	kept := history.Before(undoing.Keeps + 1)
	if undoing.Reinstates {
		kept = kept.Reinstated()
	}
	var err error
	if found.Revision, err = v.LastGood(ctx, kept); found.Revision == 0 {
		const installed = "it has no earlier good revision; to remove it: helmflow remediate %s --action uninstall"
		found.Stays = fmt.Sprintf(installed, v.Address)
	}
	target, _ := history.Find(found.Revision)
	proof := books.Of(target).Proof
	found.Unproven = (v.Spec.Soak != nil || v.WaveSoak != nil) && !proof.Own && !proof.Wave
	return found, err
}
