package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (s *stack) listen(root, ctx workflow.Context) {
	s.desk = desk{
		names: []string{api.SignalCancel, api.SignalRemediate, api.SignalPause, api.SignalResume}, judge: s.judge,
		isName: func(word string) bool { return word == s.in.Cluster.Name || len(named(s.in.Nodes, word)) > 0 },
		show:   func(_ workflow.Context, notice string) { s.notice, s.changed = notice, true },
	}
	s.desk.write = func(ctx workflow.Context, order protocol.Entered) {
		entry := s.journaled
		entry.Order, s.changed = &order, true
		journal(ctx, escape(protocol.Deed(order.Order)), entry)
	}
	s.desk.open(root, ctx)
	onInternal(ctx, protocol.OrderSignal, func(order api.Order) {
		if s.revised {
			s.desk.enter(ctx, order, false)
		}
	})
	onInternal(ctx, protocol.ConsentSignal, func(consent protocol.Consent) { s.consent = &consent })
	onInternal(ctx, protocol.OvertakeSignal, func(overtaken protocol.Overtaken) { s.overtake(ctx, overtaken) })
	onInternal(ctx, protocol.NoteSignal, func(note protocol.Note) {
		if i, ok := s.byID[note.Release]; ok && s.nodes[i].stage == running {
			s.move(i, running, note.Waits)
			s.report(i, note.Phase, note.Step, note.Message)
			s.nodes[i].deadline = note.Deadline
		} else if note.Release == "" && s.trial != nil && !s.trial.stalled {
			s.trial.show(note)
		}
	})
}

// named returns the releases that an order's name stands for: all if it is empty.
func named(nodes []protocol.Node, name string) (matches []int) {
	for i, n := range nodes {
		if name == "" || name == n.ID || name == n.Status().Name {
			matches = append(matches, i)
		}
	}
	return matches
}

func noRelease(name string) error { return fmt.Errorf("this run has no release %q", name) }

func severalReleases(name string) error {
	return fmt.Errorf("several releases are called %q: write NAMESPACE/NAME", name)
}

func needsRelease(action api.Action) error {
	return fmt.Errorf("the action %s needs a release", action)
}

func notStarted(id string, action api.Action) error {
	return fmt.Errorf("%s has not started, so there is nothing to %s", id, action)
}

func (s *stack) judge(_ workflow.Context, sent namedSignal, strict bool) (deed, error) {
	if err := onlyOn(s.in.Cluster, sent.signal); strict && err != nil {
		return deed{}, err
	}
	switch matches := named(s.in.Nodes, sent.signal.Release); {
	case sent.name == api.SignalPause, sent.name == api.SignalResume:
		return s.hold(sent)
	case s.trial != nil && sent.signal.Release == "":
		return s.forSoak(sent)
	case sent.signal.Release == "" && len(matches) > 1, len(s.nodes) == 1 && len(matches) == 1 && sent.name == api.SignalCancel:
		return s.forAll(sent)
	case len(matches) == 0:
		return deed{}, noRelease(sent.signal.Release)
	case len(matches) > 1:
		return deed{}, severalReleases(sent.signal.Release)
	default:
		if strict {
			sent.signal.Release = s.nodes[matches[0]].ID // A release replies to an order that names it.
		}
		return s.forOne(matches[0], sent, strict)
	}
}

// hold pauses or resumes.
func (s *stack) hold(sent namedSignal) (deed, error) {
	why := "paused " + protocol.Asker(sent.signal)
	stalled := slices.DeleteFunc(named(s.in.Nodes, ""), func(i int) bool {
		return s.nodes[i].status.Phase != api.PhasePaused || s.nodes[i].status.Step != protocol.SoakStep
	})
	switch {
	case !s.revised:
		return deed{}, errors.New("an older worker has begun this run, which therefore cannot be paused")
	case sent.name == api.SignalPause && s.in.Paused != "":
		return deed{answer: s.in.Paused}, nil
	case sent.name == api.SignalPause:
		return deed{answer: why + "; what has started finishes", do: func(workflow.Context) { s.in.Paused = why }}, nil
	case s.in.Paused == "" && len(stalled) == 0 && !s.stalled():
		return deed{answer: "nothing is paused here; a release that has paused after a failure takes force-remediate"}, nil
	}
	return deed{answer: "resumed " + protocol.Asker(sent.signal), do: func(ctx workflow.Context) {
		s.doubt()
		if s.in.Paused = ""; s.stalled() {
			s.trial.stalled = false
		}
		for _, i := range stalled {
			s.deliver(ctx, i, sent)
		}
	}}, nil
}

func (s *stack) forAll(sent namedSignal) (deed, error) {
	cancels, cancelled := sent.name == api.SignalCancel, "cancelled "+protocol.Asker(sent.signal)
	switch {
	case !cancels && sent.signal.Action != api.ActionUnblock:
		return deed{}, needsRelease(sent.signal.Action)
	case cancels && s.cancel != nil:
		return deed{answer: "cancelled " + protocol.Asker(*s.cancel)}, nil
	case cancels:
		return deed{answer: cancelled, do: func(ctx workflow.Context) {
			s.cancel, s.notice, s.changed = &sent.signal, cancelled, true
			remember(ctx, api.PhaseCancelled) // Keeps new commands from attaching.
			var unstarted []int
			for i, n := range s.nodes {
				if n.stage <= behind {
					unstarted = append(unstarted, i)
				} else if n.stage != done {
					s.deliver(ctx, i, sent)
				}
			}
			s.drop(ctx, unstarted, api.PhaseCancelled, cancelled)
		}}, nil
	}
	open := slices.DeleteFunc(named(s.in.Nodes, ""), func(i int) bool { return s.nodes[i].stage == queued || s.nodes[i].stage == done })
	return deed{answer: fmt.Sprintf("unblock goes to the %d releases under way", len(open)), do: func(ctx workflow.Context) {
		for _, i := range open {
			s.deliver(ctx, i, sent)
		}
	}}, nil
}

func (s *stack) forOne(i int, sent namedSignal, strict bool) (deed, error) {
	n, cancels, action := &s.nodes[i], sent.name == api.SignalCancel, sent.signal.Action
	relay := func(do func(workflow.Context)) (deed, error) {
		return deed{do: do, answer: "the order goes to " + n.ID, relayed: true}, nil
	}
	end := func(phase api.Phase) (deed, error) {
		message := string(phase) + " " + protocol.Asker(sent.signal)
		return deed{answer: n.ID + " is " + message, do: func(ctx workflow.Context) { s.end(ctx, i, phase, message) }}, nil
	}
	switch ended := fmt.Sprintf("%s has already ended %s", n.ID, n.status.Phase); {
	case n.stage == starting:
		return relay(func(workflow.Context) { n.held = append(n.held, sent) })
	case n.stage == running:
		return relay(func(ctx workflow.Context) {
			workflow.SignalExternalWorkflow(ctx, n.other.WorkflowID, n.other.RunID, sent.name, relaying(sent.signal))
		})
	case n.stage == done && strict && cancels:
		return deed{answer: ended}, nil
	case n.stage == done:
		return deed{}, errors.New(ended)
	case cancels:
		return end(api.PhaseCancelled)
	case action == api.ActionSkip:
		return end(api.PhaseSkipped)
	case action == api.ActionUnblock && n.stage == behind:
		return deed{answer: n.ID + " is taken from the run that has it", do: func(ctx workflow.Context) { s.displace(ctx, n.other) }}, nil
	case action == api.ActionUnblock && strict:
		return deed{answer: notStarted(n.ID, action).Error()}, nil
	}
	return deed{}, notStarted(n.ID, action)
}

// deliver carries out an order that has been taken before, for one release.
func (s *stack) deliver(ctx workflow.Context, i int, sent namedSignal) {
	switch deed, err := s.forOne(i, sent, s.revised); {
	case err == nil:
		deed.carryOut(ctx)
	case s.revised:
		s.desk.tell(ctx, protocol.Reply{Text: err.Error(), Refused: true}, true)
	default:
		s.desk.show(ctx, ignored+": "+err.Error())
	}
}

func (s *stack) deliverHeld(ctx workflow.Context, i int) {
	held := s.nodes[i].held
	s.nodes[i].held = nil
	for _, sent := range held {
		s.deliver(ctx, i, sent)
	}
}
