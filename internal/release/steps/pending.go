package steps

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// RecordPending makes the planned revision this workflow's: it renders and
// stores a new one, or takes an existing one over. Later steps read that
// record, so nothing is rendered twice.
func RecordPending(ctx context.Context, a *Attempt, step protocol.DecisionStep) (protocol.Revision, error) {
	a.mu.Lock()
	unrecorded := a.unrecorded
	a.unrecorded = nil
	a.mu.Unlock()
	if unrecorded != nil {
		return protocol.Revision{}, unrecorded
	}
	ctx = a.underLock(ctx)
	asked := time.Now()
	history, err := a.decidedHistory(ctx, step.Decision)
	if err != nil {
		return protocol.Revision{}, err
	}
	owner, err := a.keeper().signed(ctx, a.owner)
	if err != nil {
		return protocol.Revision{}, err
	}
	decision, head := step.Decision, history.Newest()
	switch {
	case decision.Work == protocol.WorkClaim && head.Revision == decision.Revision:
		head, err = a.keeper().takeOver(ctx, head, owner, decision.Verb)
	case decision.Work == protocol.WorkCreate && head.Revision == decision.Revision && head.OwnedBy(a.owner):
	case decision.Work == protocol.WorkCreate && head.Revision == decision.Revision-1 && !head.Open():
		head, err = createRecord(ctx, a, owner, history, step)
	default:
		err = fault.Supersededf("someone else has changed the release: its newest revision is now %d, %s", head.Revision, cmp.Or(head.Status, "gone"))
	}
	if err != nil {
		return protocol.Revision{}, err
	}
	earlier := history.Before(head.Revision)
	// Any other entry can wait for the write that gives the lock up.
	if step.Rules.Provisional || decision.Work == protocol.WorkClaim {
		if err := a.keeper().join(ctx, append(slices.Clone(earlier), head), step.Call); err != nil {
			return protocol.Revision{}, err
		}
	}
	body, err := a.drafter.Body(ctx, head)
	if err == nil && head.Mark.Undoes && head.Open() {
		err = a.drafter.WarnOfHooks(ctx, earlier, head.Mark.Source, body.Hooks)
	}
	if err != nil {
		return protocol.Revision{}, err
	}
	revision := remaining(a.drafter.Spec, head, body, decision)
	a.fence(revision.Ref).Saw(head, asked)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.earlier[revision.Ref] = earlier
	return revision, nil
}

// FollowThrough is RecordPending in the round trip of AcquireLock. If it fails it returns nil, and leaves
// its error for that step to meet, under its own name and retry policy.
func FollowThrough(ctx context.Context, a *Attempt, step protocol.DecisionStep) *protocol.Revision {
	var revision protocol.Revision
	err := fault.Catch(func() (err error) { revision, err = RecordPending(ctx, a, step); return err })
	if err == nil {
		return &revision
	}
	if a.doubt(); ctx.Err() == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.unrecorded = err
	}
	return nil
}

// decidedHistory spares a new revision the second list, once: if someone has
// made one meanwhile, its number is taken and the next attempt looks again.
func (a *Attempt) decidedHistory(ctx context.Context, decision protocol.Decision) (record.History, error) {
	a.mu.Lock()
	history, fresh := a.decidedOn, record.Fresh(a.decidedAt, 2*time.Second)
	a.decidedOn, a.decidedAt = nil, time.Time{}
	a.mu.Unlock()
	if fresh && decision.Work == protocol.WorkCreate {
		return history, nil
	}
	return a.Store.History(ctx)
}

func createRecord(ctx context.Context, a *Attempt, owner record.Owner, history record.History, step protocol.DecisionStep) (record.Head, error) {
	revision, err := a.drafter.Revision(ctx, history, step)
	if err != nil {
		return record.Head{}, err
	}
	if err := a.drafter.Admit(ctx, revision, history); err != nil {
		return record.Head{}, err
	}
	revision.Mark.Owner = owner
	return a.Store.Create(ctx, revision.Body, revision.Labels, revision.Mark.With(step.Orders))
}

// remaining says what is left to do for a record.
func remaining(spec api.Release, head record.Head, body *record.Body, decision protocol.Decision) protocol.Revision {
	mark := head.MarkOrEmpty()
	revision := protocol.Revision{
		Ref: protocol.Ref{Number: head.Revision, UID: string(head.Meta.UID)}, Verb: decision.Verb, Chart: body.Chart(),
		Deployed: head.Deployed(), Resumed: decision.Work == protocol.WorkClaim && !decision.Begins,
	}
	event := func(name release.HookEvent) (event protocol.Event) {
		for _, h := range hook.Of(head, body, name) {
			event.Name, event.CleanUp = string(name), event.CleanUp || h.NeedsCleanUp()
			event.Hooks = append(event.Hooks, protocol.Hook{Title: h.Title(), Done: mark.Hooks[h.Key()].Phase == release.HookPhaseSucceeded})
		}
		return event
	}
	if !spec.DisableHooks && !revision.Deployed {
		pre, post := hook.Events(mark.Verb)
		revision.Pre, revision.Post = event(pre), event(post)
		_, revision.Applied = mark.Hooks[hook.Hook{Event: post}.Key()]
	}
	if spec.Test && mark.Verb != protocol.VerbUninstall && mark.Tests.Open() {
		revision.Test = event(release.HookTest)
	}
	return revision
}

// takeOver writes this workflow into a record as its owner, which fences the former one out.
func (l keeper) takeOver(ctx context.Context, head record.Head, owner record.Owner, verb protocol.Verb) (record.Head, error) {
	mark := head.MarkOrEmpty()
	mine := head.OwnedBy(owner)
	mark.Owner = owner
	switch {
	case verb == protocol.VerbUninstall && (head.Status != release.StatusUninstalling || head.Mark == nil):
		body, err := l.Body(ctx, head)
		if errors.Is(err, record.ErrCorrupt) {
			return head, redact.Errorf("%w; deploy the release again, or delete its record %s by hand", err, head.Meta.Name)
		} else if err != nil {
			return head, err
		}
		mark.BeginUninstall(head.Status)
		mark.Description, mark.Round, mark.Hooks = body.Info.Description, mark.Round+1, nil
		return l.rewrite(ctx, head, release.StatusUninstalling, &mark, func(body *record.Body) {
			body.Info.Deleted, body.Info.Description = helmtime.Now(), "Deletion in progress (or silently failed)"
		})
	case verb == protocol.VerbTest && mark.Tests != record.TestsAgain:
		mark.Tests, mark.Round, mark.Hooks = record.TestsAgain, mark.Round+1, nil
	case mine:
		return head, nil
	case head.Mark == nil || !head.Open() && !mark.Tests.Open():
		return head, fault.Supersededf("someone else has finished revision %d", head.Revision)
	}
	return l.store.SetMark(ctx, head, mark)
}
