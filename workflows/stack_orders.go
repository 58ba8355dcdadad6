package workflows

import (
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/protocol"
)

// letter is a signal on its way to one release.
type letter struct {
	name   string
	signal api.Signal
}

func (s *stack) listen(root, ctx workflow.Context) {
	onCancel(root, ctx, func(signal api.Signal) { s.obey(ctx, letter{api.SignalCancel, signal}) })
	for _, name := range []string{api.SignalCancel, api.SignalRemediate} {
		onSignal(ctx, name, func(signal api.Signal) { s.obey(ctx, letter{name, signal}) }, s.ignore)
	}
	onInternal(ctx, protocol.OvertakeSignal, func(overtaken protocol.Overtaken) { s.overtake(ctx, overtaken) })
	onInternal(ctx, protocol.NoteSignal, func(note protocol.Note) {
		if i, ok := s.byID[note.Release]; ok && s.nodes[i].stage == running {
			s.move(i, running, note.Waits())
			s.report(i, note.Phase, note.Step, note.Message)
		}
	})
}

func (s *stack) ignore(why string) { s.notice, s.changed = "ignored a signal: "+why, true }

func (s *stack) obey(ctx workflow.Context, l letter) {
	if l.signal.Release == "" && len(s.nodes) > 1 {
		s.obeyForAll(ctx, l)
		return
	}
	var matches []int
	for i, n := range s.nodes {
		if l.signal.Release == "" || l.signal.Release == n.ID || l.signal.Release == n.status.Name {
			matches = append(matches, i)
		}
	}
	switch {
	case len(matches) == 0:
		s.ignore(fmt.Sprintf("this run has no release %q", l.signal.Release))
	case len(matches) > 1:
		s.ignore(fmt.Sprintf("several releases are called %q: write NAMESPACE/NAME", l.signal.Release))
	case len(s.nodes) == 1 && l.name == api.SignalCancel:
		s.obeyForAll(ctx, l)
	default:
		s.deliver(ctx, matches[0], l)
	}
}

func (s *stack) obeyForAll(ctx workflow.Context, l letter) {
	var unstarted []int
	switch {
	case l.name == api.SignalRemediate && l.signal.Action != api.ActionUnblock:
		s.ignore(fmt.Sprintf("the action %s needs a release", l.signal.Action))
		return
	case l.name == api.SignalCancel && s.cancel != nil:
		return
	case l.name == api.SignalCancel:
		s.cancel, s.notice, s.changed = &l.signal, "cancelled "+protocol.Asker(l.signal), true
		remember(ctx, api.PhaseCancelled) // Keeps new commands from attaching.
	}
	for i, n := range s.nodes {
		switch {
		case l.name == api.SignalCancel && n.stage <= behind:
			unstarted = append(unstarted, i)
		case n.stage != queued && n.stage != done:
			s.deliver(ctx, i, l)
		}
	}
	s.drop(ctx, unstarted, api.PhaseCancelled, s.notice)
}

func (s *stack) deliver(ctx workflow.Context, i int, l letter) {
	n := &s.nodes[i]
	switch {
	case n.stage == starting:
		n.mail = append(n.mail, l)
	case n.stage == running:
		workflow.SignalExternalWorkflow(ctx, n.other.WorkflowID, n.other.RunID, l.name, l.signal)
	case n.stage == done:
		s.ignore(fmt.Sprintf("%s has already ended %s", n.ID, n.status.Phase))
	case l.name == api.SignalCancel:
		s.end(ctx, i, api.PhaseCancelled, "cancelled "+protocol.Asker(l.signal))
	case l.signal.Action == api.ActionSkip:
		s.end(ctx, i, api.PhaseSkipped, "skipped "+protocol.Asker(l.signal))
	case l.signal.Action == api.ActionUnblock && n.stage == behind:
		workflow.SignalExternalWorkflow(ctx, n.other.WorkflowID, n.other.RunID, protocol.YieldSignal, protocol.Yield{To: s.in.Run.ID, Now: true})
	default:
		s.ignore(fmt.Sprintf("%s has not started, so there is nothing to %s", n.ID, l.signal.Action))
	}
}

func (s *stack) deliverMail(ctx workflow.Context, i int) {
	mail := s.nodes[i].mail
	s.nodes[i].mail = nil
	for _, l := range mail {
		s.deliver(ctx, i, l)
	}
}
