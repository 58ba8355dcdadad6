package steps

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// saver keeps what a revision displaces. A deployer that may not make the Secret for it gets a warning.
func (l keeper) saver(revision int) apply.Saver {
	return func(ctx context.Context, more []apply.Displaced) error {
		fresh := false
		history, err := l.store.History(ctx)
		if err == nil {
			err = l.lock.Edit(ctx, func(books *ledger.Ledger) error {
				books.Sync(history, l.Party())
				fresh, books.Displaced = !books.Displaced, true
				return nil
			})
		}
		if err != nil {
			return err
		}
		refusal, err := l.editDisplaced(ctx, history, func(kept []apply.Displaced) []apply.Displaced {
			if fresh {
				kept = nil // It is from before an uninstall.
			}
			for _, d := range more {
				d.Revision = revision
				// A step that is repeated may see its own writes.
				if !slices.ContainsFunc(kept, func(first apply.Displaced) bool { return first.Revision == revision && first.UID == d.UID }) {
					kept = append(kept, d)
				}
			}
			return kept
		})
		if refusal != nil {
			warn.Printf(ctx, "no undoing can put back what it writes over in %s/%s: %v", more[0].Kind, more[0].Name, refusal)
		}
		return err
	}
}

// editDisplaced also drops what no undoing can reach any more. The owners are the records that pruning spares for now.
func (l keeper) editDisplaced(
	ctx context.Context, history record.History, edit func([]apply.Displaced) []apply.Displaced,
) (refusal, _ error) {
	books, err := l.Ledger(ctx, history)
	if err != nil {
		return nil, err
	}
	var owners []metav1.OwnerReference
	for _, head := range history {
		if head.Revision == books.Base() || head.Revision == history.Newest().Revision {
			owners = append(owners, l.ownedBy(head)...)
		}
	}
	return kube.Try(ctx, func() error {
		return l.Displaced().Edit(ctx, owners, func(kept []apply.Displaced) []apply.Displaced {
			for i := range kept {
				if kept[i].Revision <= books.Base() {
					kept[i].Back, kept[i].Values, kept[i].Wrote = nil, nil, nil
				}
			}
			return edit(slices.DeleteFunc(kept, apply.Displaced.Empty))
		})
	})
}

func (l keeper) ownedBy(head record.Head) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: l.store.Kind(), Name: head.Meta.Name, UID: head.Meta.UID}}
}

// putBack returns what the revisions after one have displaced, where no rollback does.
func (l keeper) putBack(ctx context.Context, history record.History, after int) error {
	change, err := l.WayBack(ctx, history, after)
	if err != nil || len(change.Displaced) == 0 {
		return err
	}
	if err := change.PutBack(ctx, nil); err != nil {
		return err
	}
	_, err = l.editDisplaced(ctx, history, func(kept []apply.Displaced) []apply.Displaced {
		return slices.DeleteFunc(kept, func(d apply.Displaced) bool { return d.Revision > after })
	})
	return err
}

// applyAndPutBack writes a revision's objects. An undoing puts values back first, so that they remain somebody else's.
// Any other change does so last, as it writes nothing if it foresees a refusal.
func (o *owned) applyAndPutBack(ctx context.Context, change *apply.Change, absent map[kube.Key]bool) ([]*unstructured.Unstructured, error) {
	if o.head.Mark.Undoes {
		o.lock.Doubt() // Another worker may have saved something.
	}
	err := o.Undo(ctx, change, *o.head.Mark)
	if err == nil && change.Undoes {
		err = change.PutBack(ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	written, err := change.Apply(ctx, absent)
	switch {
	case err != nil || len(change.Displaced) == 0:
		return written, err
	case change.Undoes:
		return written, o.forgetReturned(ctx, o.history, written)
	}
	return written, change.PutBack(ctx, nil)
}

// forgetReturned follows an undoing's apply: a key that is back is no longer one that was dropped.
func (l keeper) forgetReturned(ctx context.Context, history record.History, written []*unstructured.Unstructured) error {
	_, err := l.editDisplaced(ctx, history, func(kept []apply.Displaced) []apply.Displaced {
		for _, d := range kept {
			for _, o := range written {
				maps.DeleteFunc(d.Dropped, func(key, _ string) bool {
					return o != nil && d.Names(o) && kube.Child(o.Object, "data", key) != nil
				})
			}
		}
		return kept
	})
	return err
}

// outlivePruning gives what has been displaced owners that are not about to be deleted.
func (l keeper) outlivePruning(ctx context.Context, history record.History, books *ledger.Ledger) (err error) {
	if books.Displaced {
		_, err = l.editDisplaced(ctx, history, func(kept []apply.Displaced) []apply.Displaced { return kept })
	}
	return err
}

// putCRDsBack follows an update of crds/ for a revision that was never made, or that has failed before it wrote an
// object, and so gets no rollback. A failure that is to be kept, keeps them too: it may be tried again.
func (l keeper) putCRDsBack(ctx context.Context) error {
	stored, err := l.lock.Ledger(ctx)
	if err != nil || !stored.Displaced || l.Spec.CRDs != api.CRDsUpdate || stored.Holder != l.Run.ID {
		return err
	}
	history, err := l.store.History(ctx)
	if err != nil {
		return err
	}
	policy, reached := l.Spec.OnUpgradeFailure, history
	takesBack := policy == api.FailureRollback || l.Rules.Provisional && policy != api.FailurePause
	for takesBack && reached.Newest().MarkOrEmpty().Reach == record.ReachNothing {
		reached = reached.Before(reached.Newest().Revision)
	}
	return l.putBack(ctx, history, reached.Newest().Revision)
}

// forgetDisplaced follows a success.
func (l keeper) forgetDisplaced(ctx context.Context, books *ledger.Ledger) error {
	if !books.Displaced {
		return nil
	}
	if _, err := kube.Try(ctx, func() error { return l.Displaced().Delete(ctx) }); err != nil {
		return err
	}
	return l.lock.Edit(ctx, func(books *ledger.Ledger) error {
		books.Displaced = false
		return nil
	})
}
