package steps

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// edit brings a ledger up to all of a release's records, and then calls a function, unless that is nil.
func (l keeper) edit(history record.History, then func(*ledger.Ledger)) lease.Edit {
	return func(books *ledger.Ledger) error {
		books.Sync(history, l.Party())
		if then != nil {
			then(books)
		}
		if l.Rules.Deploys && books.Had.Run == l.Run.ID {
			books.Windows, books.Receivers = l.Rules.Windows, l.Receivers
			books.Include(l.Run, l.Spec)
		}
		return nil
	}
}

// editAfresh is for those who do not hold the lock, and so know neither the ledger nor the records.
func (l keeper) editAfresh(ctx context.Context, edit func(record.History, *ledger.Ledger) error) error {
	l.lock.Doubt()
	return l.lock.Edit(ctx, func(books *ledger.Ledger) error {
		history, err := l.store.History(ctx)
		if err != nil {
			return err
		}
		books.Sync(history, l.Party())
		return edit(history, books)
	})
}

func (l keeper) release(ctx context.Context) error {
	return l.lock.Release(ctx, func(books *ledger.Ledger) error {
		history, err := l.store.History(ctx)
		if err != nil {
			return nil //nolint:nilerr // The next run brings it up to the records.
		}
		return l.edit(history, nil)(books)
	})
}

// signed returns an owner whose turn has a stamp. A run that has not looked before takes its place now.
func (l keeper) signed(ctx context.Context, owner record.Owner) (record.Owner, error) {
	stored, err := l.lock.Ledger(ctx)
	if err == nil {
		owner.Stamp = cmp.Or(owner.Stamp, stored.Stamp)
	}
	return owner, err
}

// join has the run inherit the newest entry, which has the run's input, and notes that it has had the release.
func (l keeper) join(ctx context.Context, history record.History, call protocol.Call) error {
	return l.lock.Edit(ctx, l.edit(history, func(books *ledger.Ledger) {
		me := l.Party()
		me.Stamp = cmp.Or(me.Stamp, books.Stamp)
		books.Join(me)
		books.Have(me)
		books.Sign(me.Run, call.Run.Origin, call.Orders)
	}))
}

// enterBeforeLoss keeps what some of the records say, which are about to be deleted.
func (l keeper) enterBeforeLoss(ctx context.Context, history, going record.History) error {
	stored, err := l.lock.Ledger(ctx)
	if err != nil || !slices.ContainsFunc(going, func(head record.Head) bool { return !stored.Knows(head) }) {
		return err
	}
	return l.lock.Edit(ctx, l.edit(history, nil))
}

// leave notes the dropped objects that are to be deleted last, and those that are kept with no sign of being the
// release's. It forgets all that the release has again.
func (l keeper) leave(ctx context.Context, judge deletion.Judge, judged, last []deletion.Item) error {
	name := func(item deletion.Item, kept bool) ledger.Object {
		return ledger.Object{
			APIVersion: item.GetAPIVersion(), Kind: item.GetKind(), Namespace: item.GetNamespace(), Name: item.GetName(),
			Kept: kept, Finalized: !kept && deletion.Finalized(item),
		}
	}
	return l.lock.Edit(ctx, func(books *ledger.Ledger) error {
		books.Left = slices.DeleteFunc(books.Left, func(o ledger.Object) bool {
			return !o.Kept || judge.Has(o.Kind, o.Namespace, o.Name)
		})
		for _, item := range judged {
			unmarked := item.Case.Owner == deletion.Nobody && item.Case.Applied && !item.Case.Adopted
			if unmarked && item.Verdict.Fate == deletion.Keep && !slices.Contains(books.Left, name(item, true)) {
				books.Left = append(books.Left, name(item, true))
			}
			switch left := name(item, false); {
			case item.Case.Heir.Unsure: // It waits, and is judged again.
				left.UID = string(cmp.Or(item.WaitsAs, item.Live.GetUID()))
				books.Left = append(books.Left, left)
			case item.Case.Heir.Release != "" && item.Case.Owner != deletion.AnotherRelease:
				left.Offered, left.Finalized = item.Case.Heir.Release, false
				books.Left = append(books.Left, left)
			}
		}
		for _, item := range last {
			left := name(item, false)
			left.UID = string(item.Live.GetUID())
			books.Left = append(books.Left, left)
		}
		return nil
	})
}

// deleteLast deletes what has waited for the newest entry's success, if that has come. It needs the lock, and
// returns the records that remain.
func (l keeper) deleteLast(ctx context.Context, history record.History) (record.History, error) {
	books, err := l.Ledger(ctx, history)
	if err != nil || !books.Due(history) {
		return history, err
	}
	if l.leavesToNewer(ctx, books) {
		return history, nil
	}
	if books.Last().Verb == protocol.VerbUninstall {
		return nil, l.purgeAll(ctx, history)
	}
	if books.Deletes() {
		err = l.deleteLeftovers(ctx, history, books)
	}
	if err != nil {
		return history, err
	}
	return history, l.forgetDisplaced(ctx, books)
}

// leavesToNewer reports whether data stays for a newer run that waits, and says so.
func (l keeper) leavesToNewer(ctx context.Context, books *ledger.Ledger) bool {
	wanted := books.Wanted(l.Party())
	if wanted {
		warn.Printf(ctx, "the next run deletes what %s has dropped: the newer run %s waits for it", l.Spec.ID(), books.Waits.Run)
	}
	return wanted
}

func (l keeper) deleteLeftovers(ctx context.Context, history record.History, books *ledger.Ledger) error {
	judge, items, err := l.Leftovers(ctx, history, books)
	if err == nil {
		err = l.remove(ctx, judge, items, ready.Silent)
	}
	if err != nil {
		return err
	}
	return l.leave(ctx, judge, slices.DeleteFunc(items, func(item deletion.Item) bool { return item.Case.Heir.Release == "" }), nil)
}

// Commit commits the run's entries, and deletes what has waited for that. It says why the release does not hold
// what the run has given it, if it does not. What a freeze, a window or another run keeps it from, the next run does.
// listing has its Lease.
func Commit(ctx context.Context, a *Attempt, listing lease.Listing, call protocol.Call, exempt bool) (lost string, _ error) {
	l, due, run := a.keeper(), false, call.Run.ID
	a.last()
	a.Lock.Listed(listing)
	err := a.Lock.Edit(ctx, func(books *ledger.Ledger) error {
		books.Commit(run)
		last := books.Last()
		lost, due = books.Lost(run), last.By(run) && (books.Pending() || last.Verb == protocol.VerbUninstall)
		return nil
	})
	if err != nil || !due {
		return lost, err
	}
	why := ""
	if !exempt {
		why, err = Held(ctx, a, call, protocol.Heed{})
	}
	if why == "" && err == nil {
		why, err = a.ifFree(ctx, func(ctx context.Context) error {
			history, err := l.store.History(ctx)
			if err == nil {
				_, err = l.deleteLast(ctx, history)
			}
			return err
		})
	}
	if why != "" {
		warn.Printf(ctx, "the next deploy deletes what %s has dropped: %s", l.Spec.ID(), redact.Own(why))
	}
	return lost, err
}

// beginTakeover only tells the ledger. With no revision to undo, the claim itself waits for the commit.
func (l keeper) beginTakeover(ctx context.Context, history record.History) error {
	return l.lock.Edit(ctx, l.edit(history, func(books *ledger.Ledger) {
		me := l.Party()
		me.Stamp = cmp.Or(me.Stamp, books.Stamp)
		books.Have(me)
		books.Taker = me.Run
	}))
}

// TakeOver commits a run's claim on a release that it has left unchanged.
func TakeOver(ctx context.Context, a *Attempt) error {
	l := a.keeper()
	busy, err := a.ifFree(ctx, func(ctx context.Context) error {
		history, err := l.store.History(ctx)
		if err != nil || !history.Newest().Deployed() || !l.TakesOver(history) {
			return err
		}
		mark := history.Newest().MarkOrEmpty()
		mark.Claim = l.NewClaim(history)
		if _, err = l.store.SetMark(ctx, history.Newest(), mark); err != nil {
			return err
		}
		return l.lock.Edit(ctx, func(books *ledger.Ledger) error {
			books.Taker = "" // A second job of the same stack may have come last.
			return nil
		})
	})
	if busy != "" && err == nil {
		warn.Printf(ctx, "the next deploy takes %s over: %s", l.Spec.ID(), redact.Own(busy))
	}
	return err
}

// ifFree works under the lock, unless a run has that. It then says so.
func (a *Attempt) ifFree(ctx context.Context, work func(context.Context) error) (busy string, _ error) {
	const taken = "another run has the release"
	holder, err := a.Lock.Peek(ctx, nil)
	if err != nil || !a.Lock.Free(holder) {
		return taken, err
	}
	if mine, err := a.Lock.Take(ctx, holder); err != nil || !mine {
		return taken, err
	}
	defer kube.Tidy(func() error { return a.keeper().release(context.WithoutCancel(ctx)) })
	return "", work(a.underLock(ctx))
}

// Reserve notes that the run is yet to change the release, and whether it takes it over. listing has its Lease.
func Reserve(ctx context.Context, a *Attempt, listing lease.Listing, stamp uint64, takes bool) error {
	me := a.View().Party()
	me.Stamp = cmp.Or(me.Stamp, stamp)
	a.last()
	a.Lock.Listed(listing)
	return a.Lock.Edit(ctx, func(books *ledger.Ledger) error {
		books.Await(me)
		if takes && books.Overtaken(me) == "" {
			books.Taker = me.Run
		}
		return nil
	})
}

// Reject notes the rejection of an input of the release.
func Reject(ctx context.Context, a *Attempt, rejection ledger.Rejection, scope protocol.Scope, remedy protocol.Goal) error {
	return a.keeper().editAfresh(ctx, func(_ record.History, books *ledger.Ledger) error {
		books.Reject(rejection, scope, remedy)
		return nil
	})
}

// putOnRecord notes a change that has made no revision. It has been made, so a refusal is only a warning.
func (l keeper) putOnRecord(ctx context.Context, verb protocol.Verb, head record.Head, note string) error {
	claim := head.MarkOrEmpty().Claim
	e := ledger.Entry{
		Revision: head.Revision, UID: string(head.Meta.UID), Verb: verb, At: time.Now().UTC(), Outcome: ledger.Done,
		Runs: []string{l.Run.ID}, Origin: protocol.OnRecord(l.Run.Origin), Stack: claim.Stack, Environment: claim.Environment,
		Note: protocol.OneLine(l.Mask(redact.Quote(note)), maxCause),
	}
	refusal, err := kube.Try(ctx, func() error { return l.lock.AddToArchive(ctx, e) })
	if refusal != nil {
		warn.Printf(ctx, "its history will not show this: %v", refusal)
	}
	return err
}
