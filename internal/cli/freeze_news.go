package cli

import (
	"context"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// freezeNews names no release if the command has changed nothing.
func freezeNews(question protocol.Question, freeze protocol.Freeze, findings []protocol.Finding) protocol.News {
	news, answer := protocol.News{Event: api.EventFrozen, Summary: "is frozen"}, protocol.AnswerFrozen
	news.Cause = hold.In(time.UTC).Describe(freeze)
	if question == protocol.QuestionUnfreeze {
		news, answer = protocol.News{Event: api.EventUnfrozen, Summary: "is no longer frozen"}, protocol.AnswerUnfrozen
		news.Cause = "freed " + protocol.Asker(api.Signal{By: freeze.By, Reason: freeze.Reason})
	}
	for _, finding := range findings {
		if finding.Answer == answer {
			news.Changed = append(news.Changed, protocol.Trouble{Cluster: finding.Cluster, Release: finding.ID(), State: string(answer)})
		}
	}
	return news
}

// announceFreeze tells each stack's receivers of its own releases. The freeze stands, whatever becomes of that.
func (a *app) announceFreeze(ctx context.Context, s *session, resolved *stackfile.Resolved, stacks []*control.Stack, news protocol.News) {
	audiences := []audience{{Notify: s.notify(resolved.Notify, &protocol.About{Stack: resolved.Name, Environment: resolved.Environment})}}
	if resolved.Name == "" && len(news.Changed) > 0 {
		audiences = a.audiences(ctx, s, stacks[0])
	}
	for _, to := range audiences {
		own := news
		own.Changed, own.More = protocol.FewTroubles(slices.DeleteFunc(slices.Clone(news.Changed), func(t protocol.Trouble) bool {
			return to.releases != nil && !slices.Contains(to.releases, t.Release)
		}))
		if len(own.Changed) == 0 || len(to.Receivers) == 0 {
			continue
		}
		if id, err := s.Announce(ctx, stacks, to.Notify, ci.Origin(), own); err != nil {
			a.sayf("Warning: nobody is notified: %v", err)
		} else {
			a.awaitNotifications(ctx, s, id, to.Receivers)
		}
	}
}
