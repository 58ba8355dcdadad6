package steps

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// operatorTime bounds how long an uninstall keeps a release's operator alive for its own custom resources.
const operatorTime = time.Minute

// DeleteObjects removes a release's objects, and waits for their finalizers. A provisional run leaves
// what could not be brought back.
func DeleteObjects(ctx context.Context, a *Attempt, step protocol.RevisionStep) (protocol.Remarks, error) {
	ctx, o, err := a.own(ctx, step.Revision, byHistory)
	if err == nil {
		err = o.isPartOf(o.head.Status == release.StatusUninstalling)
	}
	if err != nil {
		return protocol.Remarks{}, err
	}
	open, err := o.leavesData(ctx)
	if err != nil {
		return protocol.Remarks{}, err
	}
	if open {
		o.SupposeUninstalled(a.stack) // What they hold back now will have gone when this run is committed.
	}
	// What a revision that has not passed has found, is left as it was found.
	books, err := o.Ledger(ctx, o.history)
	if err == nil {
		err = o.putBack(ctx, o.history, books.Base())
	}
	if err != nil {
		return protocol.Remarks{}, err
	}
	ever, err := o.EverHad(ctx, o.history)
	if err != nil {
		return protocol.Remarks{}, err
	}
	if err := cmp.Or(o.noteClaims(ctx, ever), o.sweep(ctx, o.history, (&apply.Change{Earlier: ever}).Dropped())); err != nil {
		return protocol.Remarks{}, err
	}
	judge, judged, err := o.Uninstalls(ctx, o.body, o.history)
	var last []deletion.Item
	if err == nil && open {
		judged, last, err = o.partUninstall(ctx, judge, judged)
	}
	if err == nil {
		err = o.remove(ctx, judge, judged, o.wait)
	}
	if err == nil {
		err = o.leave(ctx, judge, nil, last)
	}
	if err == nil && *o.Spec.Wait {
		err = o.awaitGone(ctx, deletion.Going(judged), o.wait)
	}
	if errors.Is(err, ready.ErrTimeout) {
		err = fault.Because(api.ReasonNotGone, err)
	}
	return protocol.Remarks{}, err
}

// noteClaims remembers those that the release's StatefulSets leave, for a destroy that purges, now or later.
func (o *owned) noteClaims(ctx context.Context, ever []apply.Earlier) error {
	var kept []kube.Object
	_, err := kube.Try(ctx, func() (err error) { kept, err = deletion.ClaimsLeftBy(ctx, o.Cluster, ever); return err })
	if err != nil || len(kept) == 0 {
		return err
	}
	return o.lock.Edit(ctx, func(books *ledger.Ledger) error {
		books.Claims, books.Stack = nil, record.Claim{Stack: o.Run.Stack, Environment: o.Run.Environment}.String()
		for _, claim := range kept {
			books.Claims = append(books.Claims, ledger.Object{Namespace: claim.GetNamespace(), Name: claim.GetName(), UID: string(claim.GetUID())})
			if o.Rules.Deploys {
				warn.Printf(ctx, "%s stays, as Kubernetes keeps a StatefulSet's claims", claim)
			}
		}
		return nil
	})
}

func (l keeper) leavesData(ctx context.Context) (bool, error) {
	stored, err := l.lock.Ledger(ctx)
	return err == nil && (stored.LeavesOpen(l.Party()) || l.leavesToNewer(ctx, stored)), err
}

// partUninstall is Judge.Last for a whole release. All of it waits if it may be the operator of something that does.
func (l keeper) partUninstall(
	ctx context.Context, judge deletion.Judge, judged []deletion.Item,
) (now, last []deletion.Item, err error) {
	if now, last, err = judge.Last(ctx, judged, false); err != nil {
		return nil, nil, err
	}
	operates := slices.ContainsFunc(last, deletion.Finalized)
	if !operates && l.AwaitsOperator != nil && slices.ContainsFunc(judged, deletion.OfAnOperator) {
		operates, err = l.AwaitsOperator(ctx)
	}
	if operates {
		return nil, deletion.Going(judged), nil
	}
	return now, last, err
}

// remove deletes the judged items that are to go. In Helm's order an operator would go before the custom resources
// that only it can finalize. At a commit, it may be in the release that goes next.
func (l keeper) remove(ctx context.Context, judge deletion.Judge, judged []deletion.Item, wait ready.Wait) error {
	items := deletion.Going(judged)
	finalized := slices.DeleteFunc(slices.Clone(items), func(item deletion.Item) bool { return !deletion.Finalized(item) })
	if len(finalized) > 0 && (len(finalized) < len(items) || l.Rules.Provisional) {
		if err := judge.Remove(ctx, finalized); err != nil {
			return err
		}
		brief := wait.Within(api.Duration(wait.Left(2*operatorTime) / 2))
		if err := l.awaitGone(ctx, finalized, brief); err != nil && !errors.Is(err, ready.ErrTimeout) {
			return err
		}
	}
	return judge.Remove(ctx, judged)
}

func (l keeper) awaitGone(ctx context.Context, items []deletion.Item, wait ready.Wait) error {
	var objects []kube.Object
	var before []*unstructured.Unstructured
	for _, item := range items {
		objects, before = append(objects, item.Object), append(before, item.Live)
	}
	return ready.Until(ctx, l.Cluster, objects, ready.Gone(before), wait)
}

// Purge deletes the records of an uninstalled release, and gives the lock up. A provisional run only marks the
// newest as uninstalled, as Helm does when it keeps the history.
func Purge(ctx context.Context, a *Attempt, step protocol.RevisionStep) (protocol.StatusResult, error) {
	history, err := a.Store.History(ctx)
	if err != nil || len(history) == 0 || history.Newest().Status == release.StatusUninstalled {
		return protocol.StatusResult{}, err
	}
	guarded, o, err := a.own(ctx, step.Revision, byHead)
	if err == nil {
		err = o.isPartOf(o.head.Status == release.StatusUninstalling)
	}
	if err != nil {
		return protocol.StatusResult{}, err
	}
	history = history.Before(step.Revision.Number + 1)
	open, err := o.leavesData(ctx)
	if err != nil {
		return protocol.StatusResult{}, err
	}
	if open {
		history[len(history)-1], err = o.rewrite(guarded, o.head, release.StatusUninstalled, o.head.Mark, func(body *record.Body) {
			body.Info.Description = "Uninstallation complete"
		})
	} else {
		history, err = nil, o.purgeAll(guarded, history)
	}
	if err != nil {
		return protocol.StatusResult{}, err
	}
	return a.unlockAtOnce(ctx, history), nil
}

// purgeAll also deletes what a provisional run has left, whose uninstall this one has finished.
func (l keeper) purgeAll(ctx context.Context, history record.History) error {
	books, err := l.Ledger(ctx, history)
	if err == nil {
		err = l.deleteLeftovers(ctx, history, books)
	}
	if err == nil {
		err = l.forgetDisplaced(ctx, books)
	}
	if err != nil {
		return err
	}
	if history.Reinstated().EverDeployed() && !l.Rules.Remedies {
		_ = l.Logs().Delete(ctx) // Those that have an owner go with it in any case.
	}
	return l.purge(ctx, history)
}
