package steps

import (
	"cmp"
	"context"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// awaitRequired waits, with no lock, for the releases that a new revision requires. Anything else goes on.
func (l *locking) awaitRequired(ctx context.Context) error {
	wait := l.wait.Within(l.Spec.Timeout)
	for first := true; l.in.Goal == protocol.GoalDeploy && len(l.Spec.Requires) > 0; first = false {
		late := wait.Left(time.Second) <= 0
		unmet, err := l.Unmet(ctx, l.engine.Driver)
		switch {
		case err != nil, unmet == "", first && l.makesNoRevision(ctx):
			if err == nil && !first {
				l.drafter.Discovery.Renew() // It may have brought kinds.
			}
			return err
		case late:
			return fault.Failf(api.ReasonRequires, "it requires %s; deploy that, and then this again", unmet)
		}
		wait.Report("waiting for " + l.Mask(unmet))
		if err := kube.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return nil
}

// makesNoRevision is false for an input that cannot be read: the required release may be what brings it.
func (l *locking) makesNoRevision(ctx context.Context) bool {
	if cmp.Or(l.prepare(ctx), l.readHistory(ctx)) != nil {
		return false
	}
	situation := l.situation()
	diagnosis := decide.Deploy(situation, l.wanted.Input)
	same, err := l.drafter.Matches(ctx, l.wanted, situation.History, diagnosis)
	return err == nil && same || diagnosis.Standing == decide.Resumable || diagnosis.Standing == decide.Overtaken
}
