package steps

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// keeper keeps a release's records and its ledger in order.
type keeper struct {
	*view.View
	store *record.Store
	lock  *lease.Lock
}

// tidy supersedes what the newest revision has replaced, if that is deployed,
// and prunes the history. It returns what remains.
func (l keeper) tidy(ctx context.Context, history record.History) (record.History, error) {
	history = slices.Clone(history)
	newest := history.Newest()
	older := history.Before(newest.Revision)
	lastGood, err := l.LastGood(ctx, older)
	if err != nil {
		return nil, err
	}
	books, err := l.Ledger(ctx, history)
	if err != nil {
		return nil, err
	}
	for i, head := range older {
		// An older "uninstalled" stays: it marks where the release's present life began.
		if newest.Deployed() && head.Deployed() {
			if history[i], err = l.supersede(ctx, head, books.Bad(head)); err != nil {
				return nil, err
			}
		}
	}
	pruned := decide.Prune(history, *l.Spec.MaxHistory, lastGood, books.Base())
	if err := l.enterBeforeLoss(ctx, history, pruned); err != nil {
		return nil, err
	}
	if len(pruned) > 0 {
		if err := l.outlivePruning(ctx, history, books); err != nil {
			return nil, err
		}
	}
	if err := kube.Each(len(pruned), func(i int) error { return l.store.Delete(ctx, pruned[i]) }); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(history, func(head record.Head) bool {
		_, gone := pruned.Find(head.Revision)
		return gone
	}), nil
}

// supersede calls a revision that failed its tests or a soak failed, so that no tool takes it for a good one.
func (l keeper) supersede(ctx context.Context, head record.Head, bad bool) (record.Head, error) {
	status := release.StatusSuperseded
	if bad {
		status = release.StatusFailed
	}
	return l.rewrite(ctx, head, status, head.Mark, func(*record.Body) {})
}

// rewrite sets a record's status in both the label and the payload, or in the
// label alone if the payload is corrupt.
func (l keeper) rewrite(ctx context.Context, head record.Head, status release.Status, mark *record.Mark, edit func(*record.Body)) (record.Head, error) {
	body, err := l.Body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return l.store.Relabel(ctx, head, status)
	} else if err != nil {
		return record.Head{}, err
	}
	body = body.Clone()
	body.Revision, body.Info.Status = head.Revision, status
	if mark != nil {
		hook.Note(head, body, mark.Hooks)
	}
	edit(body)
	return l.store.Update(ctx, head, body, mark)
}

// purge deletes records, the newest last: until then it tells the next run what is going on.
func (l keeper) purge(ctx context.Context, history record.History) error {
	if len(history) == 0 {
		return nil
	}
	if err := l.enterBeforeLoss(ctx, history, history); err != nil {
		return err
	}
	if err := kube.Each(len(history)-1, func(i int) error { return l.store.Delete(ctx, history[i]) }); err != nil {
		return err
	}
	return l.store.Delete(ctx, history.Newest())
}

// restoreTTLs follows the end of a revision, however it ended.
func (l keeper) restoreTTLs(ctx context.Context, head record.Head) error {
	body, err := l.Body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	parsed, _ := body.Objects() // A manifest that does not parse was never applied.
	parsed = slices.DeleteFunc(slices.Clone(parsed), func(o *unstructured.Unstructured) bool { _, expires := apply.TTL(o); return !expires })
	if len(parsed) == 0 {
		return nil
	}
	jobs, err := l.Cluster.ResolveEarlier(ctx, parsed, l.Release(body).Namespace)
	if err != nil {
		return err
	}
	return kube.Each(len(jobs), func(i int) error {
		refusal, err := kube.Try(ctx, func() error {
			live, err := l.Cluster.Get(ctx, jobs[i])
			if live == nil || !l.Release(body).Owns(live) {
				return err
			}
			return l.Writer(body).RestoreTTL(ctx, jobs[i], live)
		})
		if refusal != nil {
			warn.Printf(ctx, "%s will not expire: %v", jobs[i], refusal)
		}
		return err
	})
}

// failureDescription is worded as Helm's, which Body.Good relies on.
func failureDescription(verb protocol.Verb, name, cause string) string {
	subject := "Release"
	switch verb {
	case protocol.VerbUpgrade:
		subject = "Upgrade"
	case protocol.VerbRollback:
		subject = "Rollback"
	}
	return fmt.Sprintf("%s %q failed: %s", subject, name, cause)
}
