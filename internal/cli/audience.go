package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// homeTime bounds the wait of a command for a cluster to say who is to be told of it.
const homeTime = 3 * time.Second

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
	soon, cancel := context.WithTimeout(ctx, homeTime)
	defer cancel()
	findings, _ := s.Inspect(soon, stack.Names(), protocol.QuestionHome) // The command itself says what is wrong with the cluster.
	for _, finding := range findings {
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

// addAudience has a run with no stack file tell the receivers of its releases' stack. With takesBack, the commit that has
// deployed them last gets a status that says so.
func (a *app) addAudience(ctx context.Context, s *session, request *control.Request, takesBack bool) {
	about := request.About
	for _, notify := range a.audiences(ctx, s, request.Stacks()[0]) {
		if !takesBack {
			notify.About.Commit = ""
		}
		if about == nil || about.Stack == notify.About.Stack {
			request.Notify = notify.Notify
			request.About = cmp.Or(about, notify.About)
		}
	}
}
