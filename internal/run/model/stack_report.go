package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// smallStack is the most releases whose notes and children fit one history for certain.
const smallStack = 100

// A large Stack keeps longDetail characters of its open releases and of the first MaxRows of each outcome, and else shortDetail.
const longDetail, shortDetail = 1000, 100

// Large reports whether the Stack may have to continue as new.
func (s *Stack) Large() bool { return len(s.Nodes) > smallStack }

// set changes a release's status. Followers get all of it, but for what an undoing finds nothing to do on.
func (s *Stack) set(c *Child, status api.ReleaseStatus) {
	s.fold(protocol.Journal{Releases: []api.ReleaseStatus{s.brief(status)}})
	if s.Undo == nil || c.Undo != nil {
		s.tell(protocol.Journal{Releases: []api.ReleaseStatus{status}})
	}
}

// brief bounds a status, so that all of a Stack's fit one payload.
func (s *Stack) brief(status api.ReleaseStatus) api.ReleaseStatus {
	status.HookOutput = nil
	if !s.Large() {
		return status
	}
	limit := longDetail
	if status.Phase.Final() {
		s.Detailed[status.Phase]++
	}
	if s.Detailed[status.Phase] > MaxRows {
		limit = shortDetail
	}
	status.Message = protocol.Excerpt(status.Message, limit)
	if len(status.Warnings) > 0 {
		status.Warnings = []string{protocol.Excerpt(strings.Join(status.Warnings, "\n"), limit)}
	}
	return status
}

// report tells followers, the rollout and the audience what has changed.
func (s *Stack) report() {
	phase, why := s.Phase(), s.heldReason()
	var standing protocol.Standing
	switch {
	case s.Result != nil:
	case s.Stage == StageSoaking:
		standing, why = protocol.StandingSoaking, "soak: "+s.Soak.Note(s.Run.ID).Message
		if phase == api.PhasePaused {
			standing = protocol.StandingSoakPaused
		}
	case phase == api.PhasePaused:
		standing = protocol.StandingPaused
	case why != "":
		standing = protocol.StandingHeld
	}
	s.publish(protocol.Headline{Standing: standing, Message: protocol.Joined("; ", why, s.Notice), Undoes: s.Undo != nil})
	if s.Notes > 0 && (s.Stage == StageReleasing || s.Stage == StageSoaking) {
		note := protocol.ClusterNote{Cluster: s.name, Standing: standing, Message: clause(cmp.Or(why, s.cause()), causeText)}
		note.Failure = clause(s.failure(), causeText)
		note.Rejects, note.Culprit, note.Works = note.Failure != "" && s.rejects(), s.culprit(), s.works()
		s.tellRollout(note)
	}
	s.notifyOfPause(s.Run, standing.Paused(), s.Paused, func() ([]protocol.Trouble, int) {
		return protocol.FewTroubles(s.troubles(api.PhasePaused))
	})
}

// tellRollout gives the cluster's row its cause. Beyond the notes that the rollout wants, it tells only of holds,
// turns and a failure.
func (s *Stack) tellRollout(note protocol.ClusterNote) {
	turned := note.Standing != s.Noted.Standing || (note.Failure == "") != (s.Noted.Failure == "") || note.Rejects != s.Noted.Rejects
	wanted := s.NotesSent < s.Notes || note.Standing == protocol.StandingHeld
	if turned || note.Works && !s.Noted.Works || wanted && note.Message != s.Noted.Message {
		s.Noted = note
		s.NotesSent++
		s.send(protocol.ClusterSignal.To(s.parent, note))
	}
}

// Phase tells an open Stack that is at work from one that waits, for a person or for something else.
func (s *Stack) Phase() api.Phase {
	phase := api.PhaseWaiting
	looks := s.Gate.State == GateLooking || s.Gate.State == GateComparing
	switch {
	case s.Paused != "" || s.Soak.Stage == SoakPaused:
		phase = api.PhasePaused
	case s.Stage != StageReleasing || s.Announcing || len(s.Checks.Out) > 0 || looks:
		return api.PhaseProgressing
	}
	for i := range s.Releases {
		phase = protocol.Busiest(phase, s.Releases[i].Phase)
	}
	return phase
}

// Stopping returns the phase that an open Stack is on its way to, if it will not deliver its input.
func (s *Stack) Stopping() api.Phase {
	if s.Cancel != nil {
		return api.PhaseCancelled
	}
	return ""
}

// cause is what the release that is worst off says, if any has not succeeded or hangs.
func (s *Stack) cause() (cause string) {
	worst := api.PhaseDeployed
	for i := range s.Releases {
		status := &s.Releases[i]
		if status.Message != "" && protocol.Worst(worst, status.Phase) != worst {
			worst, cause = status.Phase, status.ID()+": "+status.Message
		}
	}
	return cause
}

// worst returns the phase of a Stack whose releases have all ended.
func (s *Stack) worst() api.Phase {
	phase := s.Outcome.Phase
	for i := range s.Releases {
		phase = protocol.Worst(phase, cmp.Or(s.Releases[i].Cause, s.Releases[i].Phase))
	}
	return cmp.Or(phase, api.PhaseUnchanged)
}

// Tally counts the releases by phase, as in "3 deployed, 1 waiting".
func (s *Stack) Tally() string {
	counts := map[api.Phase]int{}
	for i := range s.Releases {
		counts[s.Releases[i].Phase]++
	}
	var parts []string
	// The successes come first, and of each kind the worst.
	worstFirst := slices.Clone(protocol.Phases)
	slices.Reverse(worstFirst)
	for _, phase := range slices.Concat(filter(worstFirst, api.Phase.Succeeded), slices.DeleteFunc(worstFirst, api.Phase.Succeeded)) {
		if counts[phase] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[phase], phase))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "no releases")
}

// WorthALook returns the releases that a table has room for.
func (s *Stack) WorthALook() []*Child {
	return mostWorthALook(s.Children, func(c *Child) api.Phase { return c.Status.Phase })
}

// WaitsFor names a few of the releases that one needs and that have not ended.
func (c *Child) WaitsFor() string {
	const shown = 3
	unmet := idsOf(filter(c.needs, func(need *Child) bool { return !need.Status.Phase.Final() }))
	if len(unmet) > shown {
		return fmt.Sprintf("waiting for %s and %d more", strings.Join(unmet[:shown], ", "), len(unmet)-shown)
	}
	return protocol.Labelled("waiting for ", strings.Join(unmet, ", "))
}

// Detail is what a table says of a release.
func (s *Stack) Detail(c *Child) string {
	text := cmp.Or(c.Status.Message, strings.Join(c.Status.Warnings, "\n"))
	switch {
	case c.State == ChildQueued:
		return cmp.Or(c.WaitsFor(), s.Paused, s.heldReason(), "waiting for its turn")
	case c.State == ChildRunning && !c.Deadline.IsZero():
		return protocol.Joined(": ", "until "+c.Deadline.UTC().Format(ClockTime), text)
	case c.Status.Phase.Succeeded() && c.Status.Chart != "":
		return protocol.Joined("; ", fmt.Sprintf("%s, revision %d", c.Status.Chart, c.Status.Revision), text)
	}
	return text
}

func (s *Stack) troubles(phase api.Phase) (all []protocol.Trouble) {
	for _, c := range s.Children {
		if c.Status.Phase == phase {
			trouble := protocol.Trouble{Cluster: s.name, Release: c.node.ID, State: string(phase), Message: clause(c.Status.Message, causeText)}
			if s.Cluster.Context != "" {
				trouble.Address = s.Cluster.Address(c.node.Release()) //workflowcheck:ignore Matching a pattern is deterministic.
			}
			all = append(all, trouble)
		}
	}
	return all
}

func (s *Stack) result() protocol.Result {
	result := protocol.Result{Phase: s.worst(), Summary: s.Tally(), Rejects: s.rejects(), Culprit: s.culprit(), Touched: s.touched()}
	result.Cause = clause(cmp.Or(s.Outcome.Message, s.cause()), causeText)
	result.Untried = atFault(result.Phase) && s.failure() == "" && s.Outcome.Phase != api.PhaseFailed
	var troubles []protocol.Trouble
	for _, phase := range slices.Backward(protocol.Phases) {
		if Counts(phase) || phase == result.Phase && !phase.Succeeded() {
			troubles = append(troubles, s.troubles(phase)...)
		}
	}
	result.Troubles, result.More = protocol.FewTroubles(troubles)
	result.Changed, result.MoreChanged = protocol.FewTroubles(s.changed())
	result.Undelivered, result.MoreUndelivered = protocol.FewTroubles(s.undelivered())
	result.Terms = termsOf(s.Selection, nil)
	if s.Undo != nil {
		result = s.undone()
	}
	for _, c := range s.WorthALook() {
		line := fmt.Sprint(c.node.ID, " ", c.Status.Phase)
		result.Releases = append(result.Releases, protocol.Joined(": ", line, protocol.OneLine(c.Status.Message, 300)))
	}
	return result
}
