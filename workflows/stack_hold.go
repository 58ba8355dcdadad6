package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxRefusals is how often the lock may turn a release away for a hold that its Stack does not find.
const maxRefusals = 3

// gate keeps a Stack's releases from starting during a freeze or outside a window. Each release's lock looks again, and sends it back here.
type gate struct {
	// heed is for the releases' locks. cleared says that they may start, and looking that it is being found out.
	heed             protocol.Heed
	cleared, looking bool
	// held is why the Stack waits, and turnedAway why it has ended instead.
	held, turnedAway string
	// consent is the rollout's answer to what the Stack has last asked.
	consent *protocol.Consent
}

func (s *stack) gated() bool { return !s.cleared && s.revised && !s.in.Exempt() }

// mayLaunch lets the checks for changes end first: they mostly settle the question, and a release that they find unchanged is never held.
func (s *stack) mayLaunch(ctx workflow.Context) bool {
	may := !s.gated() && !s.doubts()
	if !may && !s.looking && s.checks == 0 {
		s.looking = true
		workflow.Go(ctx, func(ctx workflow.Context) {
			if s.gated() {
				s.passGate(ctx)
			} else {
				s.seekConsent(ctx)
			}
			s.looking, s.held, s.changed = false, "", true
		})
	}
	return may
}

func (s *stack) allStarted() bool {
	return !slices.ContainsFunc(s.nodes, func(n node) bool { return n.stage == queued && n.Skip == nil })
}

func (s *stack) unstarted() []int {
	return slices.DeleteFunc(named(s.in.Nodes, ""), func(i int) bool { return s.nodes[i].stage != queued || s.nodes[i].Skip != nil })
}

func (s *stack) passGate(ctx workflow.Context) {
	for known := (protocol.Hold{}); ; {
		in := s.in.HoldInput(s.call(), func(i int) bool { return s.nodes[i].stage == queued })
		for _, i := range s.unstarted() {
			if n := &s.nodes[i]; n.refusals > 0 && known.Why == "" {
				in.Refused = append(in.Refused, n.ID)
			}
		}
		in.Known = known
		result, found := outwait(ctx, "", in, s.allStarted)
		if s.heed = result.Heed; !found {
			return
		} else if result.Why == "" {
			if s.cleared = true; known.Why != "" {
				s.wake(ctx)
			}
			return
		}
		for _, id := range result.Resumes {
			if i := s.byID[id]; s.nodes[i].stage == queued && s.nodes[i].unmet == 0 && s.hasRoom() {
				s.launch(ctx, i)
			}
		}
		if result.Ends(s.in.Restraint) {
			s.turnAway(ctx, api.ReasonHeld, heldBy(result.Hold))
			return
		}
		index(ctx, s.in.Run, api.PhaseWaiting)
		known, s.held, s.changed = result.Hold, heldBy(result.Hold), true
	}
}

// wake forgets what the Stack had found out before it waited.
func (s *stack) wake(ctx workflow.Context) {
	index(ctx, s.in.Run, api.PhaseProgressing)
	s.doubt()
	s.ended++
	for _, i := range s.unstarted() {
		n := &s.nodes[i]
		n.after, n.changed, n.refusals = s.ended, false, 0
	}
	s.announce(ctx)
}

func (s *stack) turnAway(ctx workflow.Context, reason api.Reason, why string) {
	releases := s.unstarted()
	for _, i := range releases {
		s.nodes[i].status.Reason = reason
	}
	s.turnedAway = why
	s.drop(ctx, releases, api.PhaseCancelled, why)
}

// requeued takes back a release that its lock has turned away, and reports whether it has.
func (s *stack) requeued(i int, status api.ReleaseStatus) bool {
	n := &s.nodes[i]
	if status.Reason != api.ReasonHeld || !s.revised || s.cancel != nil || n.lostTo != "" || n.refusals == maxRefusals {
		return false
	}
	n.refusals, n.status, n.other, s.cleared = n.refusals+1, n.Status(), protocol.Execution{}, false
	s.move(i, queued, false)
	s.news, s.toStart = append(s.news, i), append([]int{i}, s.toStart...)
	return true
}
