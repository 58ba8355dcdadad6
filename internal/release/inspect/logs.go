package inspect

import (
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/logs"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// logs returns what is kept, and what a hook that still runs has printed so far.
func (s *Inspection) logs(ctx context.Context, terms protocol.Terms) (protocol.Finding, error) {
	finding, history, holder, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	if s.lock.Free(holder) {
		finding.LockedBy = ""
	}
	// In this order, a hook that ends in between is found in one of the two.
	running, err := s.runningLogs(ctx, history.Newest())
	if err != nil {
		return finding, err
	}
	kept, err := s.Logs().Load(ctx)
	for _, log := range logs.Join(kept, running) {
		log.Lines = slices.DeleteFunc(log.Lines, func(line protocol.LogLine) bool { return line.Time.Before(terms.Seen[log.ID]) })
		if terms.Of == "" || log.Run == terms.Of {
			finding.Logs = append(finding.Logs, log)
		}
	}
	return finding, err
}

// runningLogs also covers a hook that a cancelled run has left to finish.
func (s *Inspection) runningLogs(ctx context.Context, head record.Head) (all []protocol.Log, _ error) {
	if head.Mark == nil || len(head.Mark.Hooks) == 0 {
		return nil, nil
	}
	body, err := s.Body(ctx, head)
	if err != nil {
		return nil, err
	}
	pre, post := hook.Events(head.Mark.Verb)
	for _, event := range []release.HookEvent{pre, post, release.HookTest} {
		for _, h := range hook.Of(head, body, event) {
			if head.Mark.Hooks[h.Key()].Phase == release.HookPhaseRunning {
				all = append(all, s.HookLogs(ctx, s.LogReader(head), body, h)...)
			}
		}
	}
	return all, nil
}
