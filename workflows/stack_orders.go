package workflows

import (
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// namedSignal is a signal on its way to one release.
type namedSignal struct {
	name   string
	signal api.Signal
}

func (s *stack) listen(root, ctx workflow.Context) {
	onCancel(root, ctx, func(signal api.Signal) { s.obey(ctx, namedSignal{api.SignalCancel, signal}) })
	for _, name := range []string{api.SignalCancel, api.SignalRemediate} {
		onSignal(ctx, name, func(signal api.Signal) { s.obey(ctx, namedSignal{name, signal}) }, s.ignore)
	}
	onInternal(ctx, protocol.OvertakeSignal, func(overtaken protocol.Overtaken) { s.overtake(ctx, overtaken) })
	onInternal(ctx, protocol.NoteSignal, func(note protocol.Note) {
		if i, ok := s.byID[note.Release]; ok && s.nodes[i].stage == running {
			s.move(i, running, note.Waits)
			s.report(i, note.Phase, note.Step, note.Message)
		}
	})
}

func (s *stack) ignore(why string) { s.notice, s.changed = "ignored a signal: "+why, true }

func (s *stack) obey(ctx workflow.Context, sent namedSignal) {
	if sent.signal.Release == "" && len(s.nodes) > 1 {
		s.obeyForAll(ctx, sent)
		return
	}
	var matches []int
	for i, n := range s.nodes {
		if sent.signal.Release == "" || sent.signal.Release == n.ID || sent.signal.Release == n.status.Name {
			matches = append(matches, i)
		}
	}
	switch {
	case len(matches) == 0:
		s.ignore(fmt.Sprintf("this run has no release %q", sent.signal.Release))
	case len(matches) > 1:
		s.ignore(fmt.Sprintf("several releases are called %q: write NAMESPACE/NAME", sent.signal.Release))
	case len(s.nodes) == 1 && sent.name == api.SignalCancel:
		s.obeyForAll(ctx, sent)
	default:
		s.deliver(ctx, matches[0], sent)
	}
}

func (s *stack) obeyForAll(ctx workflow.Context, sent namedSignal) {
	var unstarted []int
	switch {
	case sent.name == api.SignalRemediate && sent.signal.Action != api.ActionUnblock:
		s.ignore(fmt.Sprintf("the action %s needs a release", sent.signal.Action))
		return
	case sent.name == api.SignalCancel && s.cancel != nil:
		return
	case sent.name == api.SignalCancel:
		s.cancel, s.notice, s.changed = &sent.signal, "cancelled "+protocol.Asker(sent.signal), true
		remember(ctx, api.PhaseCancelled) // Keeps new commands from attaching.
	}
	for i, n := range s.nodes {
		switch {
		case sent.name == api.SignalCancel && n.stage <= behind:
			unstarted = append(unstarted, i)
		case n.stage != queued && n.stage != done:
			s.deliver(ctx, i, sent)
		}
	}
	s.drop(ctx, unstarted, api.PhaseCancelled, s.notice)
}

func (s *stack) deliver(ctx workflow.Context, i int, sent namedSignal) {
	n := &s.nodes[i]
	switch {
	case n.stage == starting:
		n.held = append(n.held, sent)
	case n.stage == running:
		workflow.SignalExternalWorkflow(ctx, n.other.WorkflowID, n.other.RunID, sent.name, sent.signal)
	case n.stage == done:
		s.ignore(fmt.Sprintf("%s has already ended %s", n.ID, n.status.Phase))
	case sent.name == api.SignalCancel:
		s.end(ctx, i, api.PhaseCancelled, "cancelled "+protocol.Asker(sent.signal))
	case sent.signal.Action == api.ActionSkip:
		s.end(ctx, i, api.PhaseSkipped, "skipped "+protocol.Asker(sent.signal))
	case sent.name == api.SignalRemediate && sent.signal.Action == api.ActionUnblock && n.stage == behind:
		workflow.SignalExternalWorkflow(ctx, n.other.WorkflowID, n.other.RunID, protocol.YieldSignal, protocol.Yield{To: s.in.Run.ID, Now: true})
	default:
		s.ignore(fmt.Sprintf("%s has not started, so there is nothing to %s", n.ID, sent.signal.Action))
	}
}

func (s *stack) deliverHeld(ctx workflow.Context, i int) {
	held := s.nodes[i].held
	s.nodes[i].held = nil
	for _, sent := range held {
		s.deliver(ctx, i, sent)
	}
}
