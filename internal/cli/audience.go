package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// homeTime bounds the wait of a command for a slow cluster to say who is to be told of it.
const homeTime = 15 * time.Second

func (s *session) notify(receivers []api.Receiver, about *protocol.About) control.Notify {
	notify := control.Notify{Receivers: receivers, About: about, Resends: s.local}
	if !s.local {
		notify.Page = s.ui() // A local link holds a secret, and ends with the command.
	}
	return notify
}

// audience is who is told of some releases, which are all if it names none.
type audience struct {
	control.Notify
	releases []string
}

// audiences returns who is to be told of a change to some releases, for each stack that has one of them. Those are the
// receivers of the stack file at hand, if it is that stack's, and else those that its last deploy has left in the cluster.
func (a *app) audiences(ctx context.Context, s *session, stack *control.Stack) (all []audience) {
	for _, finding := range a.homes(ctx, s, stack) {
		home := finding.Home
		if home == nil {
			continue
		}
		sameStack := func(other audience) bool {
			return other.About.Stack == home.Stack && other.About.Environment == home.Environment
		}
		if at := slices.IndexFunc(all, sameStack); at >= 0 {
			all[at].releases = append(all[at].releases, finding.ID())
			continue
		}
		resolved := nearby(ctx, stackfile.Options{Environment: home.Environment, Notifies: true, NotifiesIfItCan: true})
		if resolved != nil && resolved.Name == home.Stack {
			home.Receivers = resolved.Notify
			a.warnOf(resolved)
		}
		all = append(all, audience{s.notify(home.Receivers, &home.About), []string{finding.ID()}})
	}
	return all
}

// homes asks whose the releases are, and warns if that stays unknown.
func (a *app) homes(ctx context.Context, s *session, stack *control.Stack) []protocol.Finding {
	findings := stack.Homes
	if findings == nil {
		findings, _ = s.askSoon(ctx, stack, protocol.QuestionHome)
	}
	if (len(findings) < len(stack.Releases) || slices.ContainsFunc(findings, protocol.Finding.Failed)) && ctx.Err() == nil {
		a.sayf("Warning: the cluster has not said who is to be told of this, so a notification may be missing")
	}
	return findings
}

func (s *session) askSoon(ctx context.Context, stack *control.Stack, question protocol.Question) ([]protocol.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, homeTime)
	defer cancel()
	return s.Inspect(ctx, stack.Names(), question)
}

// takenBack returns the commit that a rollback or an uninstall of one located release takes back.
func takenBack(request *control.Request, stack *control.Stack) string {
	release := stack.Homes[0]
	if request.Asked.Action == api.ActionUninstall {
		return ledger.TakenBack(release.Past, -1)
	}
	return ledger.TakenBack(release.Past, stack.Rollbacks[release.ID()].Revision)
}

// addAudience has a run with no stack file tell the receivers of its releases' stack. With takesBack, the commit whose
// revision it ends gets a status that says so.
func (a *app) addAudience(ctx context.Context, s *session, request *control.Request, takesBack bool) {
	about, stack := request.About, request.Stacks()[0]
	for _, notify := range a.audiences(ctx, s, stack) {
		if takesBack && about == nil {
			notify.About.Commit = takenBack(request, stack)
		}
		if about == nil || about.Stack == notify.About.Stack {
			request.Notify = notify.Notify
			request.About = cmp.Or(about, notify.About)
		}
	}
}
