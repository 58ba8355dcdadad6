package steps

import (
	"context"
	"errors"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxCause bounds what a failure adds to a record's description.
	maxCause = 1000
	// cleanUpTime bounds the wait for each of a failed revision's hooks to be gone.
	cleanUpTime = api.Duration(2 * time.Second)
)

// RecordStatus writes how a revision, or its tests, ended. The new revision is
// deployed before the old one is superseded: Helm copes with two, not with none.
func RecordStatus(ctx context.Context, a *Attempt, step protocol.StatusStep) (protocol.StatusResult, error) {
	if step.Leaves {
		a.Lock.Doubt() // Another worker may have noted them.
	}
	history, err := recordStatus(ctx, a, step)
	if err != nil || !step.Last {
		return protocol.StatusResult{}, err
	}
	return a.unlockAtOnce(ctx, history), nil
}

// recordStatus returns the records as it has left them.
func recordStatus(ctx context.Context, a *Attempt, step protocol.StatusStep) (record.History, error) {
	if step.Revision.UID == "" {
		// The step that writes the record was stopped or failed, and may have written it all the same.
		head, err := a.Store.Head(ctx, step.Revision.Number)
		if err != nil || !head.OwnedBy(a.owner) {
			return nil, err
		}
		step.Revision.UID = string(head.Meta.UID)
	}
	ctx, o, err := a.own(ctx, step.Revision, toConclude)
	if err != nil {
		return nil, err
	}
	if status, mark, edit := conclusion(o.head, step); edit != nil {
		if o.head, err = o.rewrite(ctx, o.head, status, &mark, edit); err != nil {
			return nil, err
		}
		o.fence.Wrote(o.head)
		o.history[len(o.history)-1] = o.head
	}
	if err := o.restoreTTLs(ctx, o.head); err != nil {
		return nil, err
	}
	if step.Failure != nil {
		if err := o.cleanUp(ctx); err != nil && fault.Classify(err).Class != fault.ClassPermanent {
			return nil, err
		}
	}
	a.mu.Lock()
	clear(a.earlier) // Tidying changes them.
	a.mu.Unlock()
	history, err := o.tidy(ctx, o.history)
	if err != nil || !step.Last {
		return history, err
	}
	return o.deleteLast(ctx, history)
}

// closeUnreported closes a revision that the workflow has never heard of, as the worker that recorded it has died.
func closeUnreported(ctx context.Context, a *Attempt, step protocol.UnlockStep) error {
	history, err := a.Store.History(ctx)
	newest := history.Newest()
	if err != nil || !newest.Open() || !newest.OwnedBy(a.owner) {
		return err
	}
	revision := protocol.RevisionStep{Call: step.Call, Revision: protocol.Ref{Number: newest.Revision}}
	_, err = recordStatus(ctx, a, protocol.StatusStep{RevisionStep: revision, Failure: step.Failure, Reach: protocol.ReachNothing})
	return err
}

// conclusion returns what to write, or a nil edit if it has been written.
func conclusion(head record.Head, step protocol.StatusStep) (release.Status, record.Mark, func(*record.Body)) {
	mark := head.Mark.With(step.Orders)
	describe := func(description string) func(*record.Body) {
		return func(body *record.Body) { body.Info.Description = description }
	}
	failed, failure := step.Failure != nil, ""
	if failed {
		failure = failureDescription(mark.Verb, head.Name, firstLines(*step.Failure)) + mark.Ordered()
	}
	testing := mark.Tests.Open()
	switch {
	case head.Open() && !failed:
		return release.StatusDeployed, mark, describe(mark.Description + mark.Ordered())
	case head.Status == release.StatusUninstalling && step.Reach == protocol.ReachNothing && !mark.Partly:
		// Nothing has been deleted, so the release is as good as it was.
		return mark.Was, mark, func(body *record.Body) { body.Info.Description, body.Info.Deleted = mark.Description, helmtime.Time{} }
	case head.Status == release.StatusUninstalling:
		return release.StatusFailed, mark, describe(failure)
	case head.Open():
		mark.Reach = record.Reach(step.Reach)
		return release.StatusFailed, mark, describe(failure)
	case head.Deployed() && testing && step.Tested:
		mark.Tests = record.TestsPassed
	case head.Deployed() && testing && failed:
		mark.Tests = record.TestsFailed
	default:
		return "", mark, nil
	}
	return release.StatusDeployed, mark, func(*record.Body) {}
}

// firstLines leaves a pod's log out of a description.
func firstLines(failure string) string {
	failure, _, _ = strings.Cut(failure, "\n"+protocol.LogHeading)
	failure = strings.ReplaceAll(failure, "\n", "; ")
	return strings.ToValidUTF8(failure[:min(len(failure), maxCause)], "")
}

// cleanUp follows a failure with the hooks' delete policies and with cleanupOnFail.
func (o *owned) cleanUp(ctx context.Context) error {
	mark := o.head.Mark
	pre, post := hook.Events(mark.Verb)
	for _, event := range []release.HookEvent{pre, post, release.HookTest} {
		runner := o.Hooks(o.body, o.wait.Within(cleanUpTime))
		if err := runner.CleanUp(ctx, hook.Of(o.head, o.body, event), mark.Hooks); err != nil && !errors.Is(err, ready.ErrTimeout) {
			return err
		}
	}
	creates := mark.Verb == protocol.VerbUpgrade || mark.Verb == protocol.VerbRollback
	if !o.Spec.CleanupOnFail || !creates || o.head.Status != release.StatusFailed || mark.Reach == record.ReachNothing {
		return nil
	}
	absent, err := o.absent(ctx)
	if err != nil {
		return err
	}
	judge, err := o.Deletions(ctx, o.body, nil)
	if err != nil {
		return err
	}
	var created []apply.Earlier
	targets, _ := kube.Distinct(judge.Stays)
	judge.Stays = nil
	for _, target := range targets {
		if absent[target.Key()] {
			created = append(created, apply.Earlier{Object: target})
		} else {
			judge.Stays = append(judge.Stays, target)
		}
	}
	items, err := judge.All(ctx, deletion.Items(deletion.Dropped, created), nil)
	if err != nil {
		return err
	}
	deletion.SpareFilled(items)
	deletion.Warn(ctx, items...)
	return judge.Remove(ctx, items)
}
