package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// closing is what follows a Stack's last release: its own soak, and what its rollout must know to undo it.
type closing struct {
	closes, closed bool
	// trial is the soak under way, soakNote what it has last told, and skipped the order to go on without it.
	trial    *trial
	soakNote string
	skipped  *api.Signal
	// soaked is how it has ended. It has no phase if it has passed, and no message either if there was none.
	soaked ending
	// rejects says that a failed soak had revisions which were made for it.
	rejects   bool
	forebears []string
}

func (s *stack) stalled() bool { return s.trial != nil && s.trial.stalled }

// concluded starts that work, and reports whether it is done.
func (s *stack) concluded(ctx workflow.Context) bool {
	if s.closes || s.in.Undo != nil || !s.in.Soaks && !s.in.Undoable {
		return s.closed || !s.closes
	}
	s.closes = true
	workflow.Go(ctx, func(ctx workflow.Context) {
		if s.in.Soaks && s.worst().Succeeded() {
			s.soaked = s.soak(ctx)
		}
		if s.in.Undoable && atFault(s.worst()) {
			in := s.batch(protocol.FindForebears.Name, func(n *node) bool { return n.status.Phase != api.PhaseBlocked })
			s.forebears, _ = execute(ctx, protocol.FindForebears, "", in) // Then only the run's own work is undone.
		}
		s.closed, s.changed = true, true
	})
	return false
}

// batch returns an activity's input for some of the releases that the run deploys. The first one's policy stands for all.
func (s *stack) batch(activity string, wanted func(*node) bool) protocol.CheckInput {
	in := protocol.CheckInput{Call: s.call()}
	for i, n := range slices.Backward(s.in.Nodes) {
		if n.Skip == nil && n.Operation == "" && wanted(&s.nodes[i]) {
			in.Releases, in.Call.Release.Policy = append(in.Releases, n.ID), s.in.Policies[n.Policy]
		}
	}
	slices.Reverse(in.Releases)
	in.Call.Step, in.Call.Run.Origin = activity, api.Origin{}
	in.Call = policies[activity].fill(in.Call)
	return in
}

func (s *stack) soak(ctx workflow.Context) ending {
	in := s.batch(protocol.FindUnverified.Name, func(n *node) bool { return n.status.Phase != api.PhaseSkipped })
	found, err := execute(ctx, protocol.FindUnverified, "", in)
	if end, _ := endingOf(err); err != nil || len(found.Subjects) == 0 {
		return end.blameless()
	}
	winner := func() (run string) {
		for _, subject := range found.Subjects {
			run = cmp.Or(run, s.nodes[s.byID[subject.Release]].lostTo)
		}
		return run
	}
	in.Call.Step = protocol.SoakStep
	s.trial = &trial{
		SoakInput: protocol.SoakInput{Call: in.Call, Trial: found},
		ordered:   func() bool { return s.cancel != nil || s.skipped != nil || winner() != "" },
		show:      func(note protocol.Note) { s.soakNote, s.changed = "soak: "+note.Message, true },
		ways:      "helmflow remediate " + s.in.Run.ID + " --action skip|rollback",
	}
	end, stopped := s.trial.run(ctx)
	s.trial, s.soakNote = nil, ""
	s.rejects = end.phase == api.PhaseFailed && slices.ContainsFunc(found.Subjects, func(s protocol.Subject) bool { return s.Verb != "" })
	switch {
	case !stopped:
		end.message = cmp.Or(end.message, "verified by a soak of "+found.For.String())
		return end
	case s.cancel != nil:
		return ending{phase: api.PhaseCancelled, message: "its soak was cancelled " + protocol.Asker(*s.cancel)}
	case s.skipped != nil:
		return ending{message: "its soak was skipped " + protocol.Asker(*s.skipped)}
	}
	return ending{phase: api.PhaseSuperseded, message: "its soak gave way to the newer run " + winner()}
}

// forSoak judges an order that names no release, while the Stack's own soak is under way.
func (s *stack) forSoak(sent namedSignal) (deed, error) {
	switch action := sent.signal.Action; {
	case sent.name == api.SignalCancel:
		return s.forAll(sent)
	case action == api.ActionUnblock:
		return deed{answer: "the soak goes on", do: func(workflow.Context) {
			if s.stalled() {
				s.trial.stalled = false
			}
		}}, nil
	case action == api.ActionSkip:
		return deed{answer: "the soak is skipped " + protocol.Asker(sent.signal), do: func(workflow.Context) { s.skipped = &sent.signal }}, nil
	}
	return deed{}, fmt.Errorf("a soak can be skipped or cancelled here; a rollback goes to the run %s", s.in.Run.ID)
}
