package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/internal/decide"
	"github.com/helmflow/helmflow/internal/hook"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/record"
)

// lastGood returns the newest revision in history that is known to have worked, or 0.
func (s *Step) lastGood(ctx context.Context, history record.History) (int, error) {
	for _, head := range slices.Backward(history.SinceUninstall()) {
		if !isDeployed(head) && head.Status != release.StatusSuperseded || head.MarkOrEmpty().Tests == record.TestsFailed {
			continue
		}
		switch body, err := s.body(ctx, head); {
		case errors.Is(err, record.ErrCorrupt):
		case err != nil:
			return 0, err
		case body.Good():
			return head.Revision, nil
		}
	}
	return 0, nil
}

func untidy(history record.History) bool {
	return slices.ContainsFunc(history.Before(history.Newest().Revision), isDeployed)
}

// tidy supersedes what the newest revision has replaced, if that is deployed,
// and prunes the history. It returns what remains.
func (s *Step) tidy(ctx context.Context, history record.History) (record.History, error) {
	history = slices.Clone(history)
	newest := history.Newest()
	older := history.Before(newest.Revision)
	lastGood, err := s.lastGood(ctx, older)
	if err != nil {
		return nil, err
	}
	for i, head := range older {
		// An older "uninstalled" stays: it marks where the release's present life began.
		if isDeployed(newest) && isDeployed(head) {
			if history[i], err = s.supersede(ctx, head); err != nil {
				return nil, err
			}
		}
	}
	pruned := decide.Prune(history, *s.spec.MaxHistory, lastGood)
	if err := kube.Each(len(pruned), func(i int) error { return s.store.Delete(ctx, pruned[i]) }); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(history, func(head record.Head) bool {
		_, gone := pruned.Find(head.Revision)
		return gone
	}), nil
}

// supersede calls a revision that failed its tests failed, so that no tool takes it for a good one.
func (s *Step) supersede(ctx context.Context, head record.Head) (record.Head, error) {
	status := release.StatusSuperseded
	mark := head.Mark
	if mark != nil && mark.Tests == record.TestsFailed {
		status = release.StatusFailed
	}
	return s.rewrite(ctx, head, status, mark, func(*record.Body) {})
}

// rewrite sets a record's status in both the label and the payload, or in the
// label alone if the payload is corrupt.
func (s *Step) rewrite(ctx context.Context, head record.Head, status release.Status, mark *record.Mark, edit func(*record.Body)) (record.Head, error) {
	body, err := s.body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return s.store.Relabel(ctx, head, status)
	} else if err != nil {
		return record.Head{}, err
	}
	body = body.Clone()
	body.Revision, body.Info.Status = head.Revision, status
	if mark != nil {
		hook.Note(head, body, mark.Hooks)
	}
	edit(body)
	return s.store.Update(ctx, head, body, mark)
}

// closeAbandoned closes a revision that nobody is working on any more. Its hooks are left as they are.
func (l *locking) closeAbandoned(ctx context.Context, head record.Head, reason string) error {
	mark := head.MarkOrEmpty()
	mark.Owner = l.owner
	if head.Status == release.StatusUninstalling && mark.Was == "" {
		mark.Was = release.StatusDeployed // Helm does not say what it found, and this is by far the likeliest.
	}
	if l.in.Asked != "" {
		reason += " (" + l.in.Asked + ")"
	}
	if err := l.restoreTTLs(ctx, head); err != nil {
		return err
	}
	_, err := l.rewrite(ctx, head, release.StatusFailed, &mark, func(body *record.Body) {
		body.Info.Description = failureDescription(mark.Operation, l.spec.Name, fmt.Sprintf("closed by run %s: %s", l.owner.Run, reason))
	})
	l.repaired = fmt.Sprintf("closed revision %d as failed: %s", head.Revision, reason)
	return err
}

// reconcileStatus mends a newest record whose label and payload disagree, as
// after someone has edited one of them by hand. The one that says it is over wins.
func (l *locking) reconcileStatus(ctx context.Context) error {
	newest := l.history.Newest()
	if newest.Revision == 0 {
		return nil
	}
	body, err := l.body(ctx, newest)
	if errors.Is(err, record.ErrCorrupt) || err == nil && body.Info.Status == newest.Status {
		return nil
	} else if err != nil {
		return err
	}
	status := newest.Status
	if newest.Open() || status == "" {
		status = body.Info.Status
	}
	l.history[len(l.history)-1], err = l.rewrite(ctx, newest, status, newest.Mark, func(*record.Body) {})
	return err
}

// purge deletes records, the newest last: until then it tells the next run what is going on.
func (s *Step) purge(ctx context.Context, history record.History) error {
	if len(history) == 0 {
		return nil
	}
	if err := kube.Each(len(history)-1, func(i int) error { return s.store.Delete(ctx, history[i]) }); err != nil {
		return err
	}
	return s.store.Delete(ctx, history.Newest())
}

const installComplete = "Install complete"

// failureDescription is worded as Helm's, which Body.Good relies on.
func failureDescription(operation record.Operation, name, cause string) string {
	subject := "Release"
	switch operation {
	case record.Upgrade:
		subject = "Upgrade"
	case record.Rollback:
		subject = "Rollback"
	}
	return fmt.Sprintf("%s %q failed: %s", subject, name, cause)
}
