package model

import (
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Advance is the life of a Stack. It goes as far as the events so far allow.
func (s *Stack) Advance(now time.Time) {
	s.Now = now
	if len(s.in(ChildStarting)) == 0 {
		s.judgeQueued(s.judge, func(*Order) bool { return false })
	}
	if s.Stage == StageReleasing {
		s.schedule()
		if s.allDone() && !s.Announcing {
			s.leaveReleases()
		}
	}
	if s.Stage == StageSoaking {
		s.watchSoak()
	}
	if s.Stage == StageCommitting && s.Cancel != nil {
		s.Stage, s.Outcome = StageEnding, uncommitted(*s.Cancel)
	}
	if s.Stage == StageEnding && s.Result == nil {
		s.Result = new(s.result())
		s.notify(LastNews(s.Run, *s.Result))
	}
	s.report()
}

// Tasks returns what the Stack waits for.
func (s *Stack) Tasks() []Task {
	switch s.Stage {
	case StageFindingUndoable:
		return append(s.releaseTasks(), newTask(protocol.FindUndoable.Name, s.findUndoable))
	case StageReleasing:
		return slices.Concat(s.releaseTasks(), s.gateTasks(), s.reserveTasks())
	case StageFindingUnverified:
		return []Task{newTask(protocol.FindUnverified.Name, s.findUnverified)}
	case StageSoaking:
		return []Task{s.Soak.Task()}
	case StageCommitting:
		return []Task{newTask(protocol.Commit.Name, s.commit)}
	}
	return nil
}

// Stage is how far a Stack or a Rollout has come.
type Stage string

// The stages of a Stack, in their order. Only one that undoes its cluster begins with the first, and only one that
// has no rollout commits.
const (
	StageFindingUndoable   Stage = "finding what to undo"
	StageReleasing         Stage = "releasing"
	StageFindingUnverified Stage = "finding what to soak"
	StageSoaking           Stage = "soaking"
	StageCommitting        Stage = "committing"
	StageEnding            Stage = "ending"
)

// Stack is one cluster's DAG. It is its workflow's input, also after a continue-as-new.
type Stack struct {
	protocol.StackInput
	StackState `json:"state,omitzero"`
}

// StackState is all that a Stack has learned since its start.
type StackState struct {
	Core
	Stage    Stage
	Children []*Child
	// Announcing says that the Stack does not know yet which other runs want its releases.
	Announcing bool
	Checks     Checks
	Gate       Gate
	Soak       Soak
	// Outcome is how the soak, the commit, or the search for what to undo, has ended.
	Outcome Ending
	// Rejected is the cause of a release's failed soak that is still being recorded or remedied.
	Rejected string `json:",omitempty"`
	// RejectedIn is that release.
	RejectedIn string `json:",omitempty"`
	// Detailed counts the releases whose messages a large Stack keeps at length, by phase.
	Detailed map[api.Phase]int
	// Noted is what the rollout has last been told, and NotesSent how often.
	Noted     protocol.ClusterNote
	NotesSent int
	// Reset says that somebody has reset the workflow. A replay cannot know that, so it decides nothing here.
	Reset bool `json:"-"`

	// sorted has the children so that each follows all that it needs.
	sorted []*Child
}

// Open makes a Stack ready for events, at its start or after it has been through JSON.
func (s *Stack) Open(now time.Time) {
	s.Now, s.name, s.notifier = now, s.Cluster.Name, notifierOf(s.Run, s.Audience)
	if s.Notes > 0 {
		s.parent.WorkflowID = s.Run.ID
	}
	s.link()
	if s.Stage != "" {
		return
	}
	s.Stage, s.Announcing = StageReleasing, true
	if s.Undo != nil {
		s.Stage, s.Announcing = StageFindingUndoable, false
	}
	if s.Notes == 0 || s.Restarted {
		s.begin(s.Run, s.Operation, s.Restraint, s.Audience, s.Restarted)
	}
	s.doubtApproval()
	s.recall()
	for _, order := range s.Forgone {
		s.forgo(order)
	}
	if s.Cancel != nil {
		s.dropCancelled()
	}
}

// leaveReleases goes on to what follows a success. That is a start, and so waits in a pause.
func (s *Stack) leaveReleases() {
	next := StageEnding
	switch {
	case s.Undo != nil || !s.worst().Succeeded():
	case s.Soaks:
		next = StageFindingUnverified
	case s.Undoable && s.Notes == 0 && s.touched():
		next = StageCommitting
	}
	if next == StageEnding || s.Paused == "" || s.Cancel != nil {
		s.Stage = next
	}
}

func (s *Stack) judge(o *Order) (string, error) {
	if err := OnlyOn(s.Cluster, o.Signal); err != nil {
		return "", err
	}
	return kindOf(o).Stack(s, o)
}

// IsName reports whether a word names the Stack's cluster or one of its releases.
func (s *Stack) IsName(word string) bool {
	return word == s.Cluster.Name || len(named(s.Nodes, word)) > 0
}

// call returns what every activity of the Stack is told.
func (s *Stack) call() protocol.Call {
	call := protocol.Call{Bundle: s.Bundle, Cluster: s.Cluster.Name, Context: s.Cluster.Context, Run: s.Run}
	call.Run.Stamp, call.Rules = s.Stamp, s.Rules()
	return call
}

// batchCall is for an activity that covers many releases. The first policy stands for all.
func (s *Stack) batchCall() protocol.Call {
	call := s.call()
	call.Run.Origin = api.Origin{}
	if len(s.Policies) > 0 {
		call.Release.Policy = s.Policies[0]
	}
	return call
}

// batch asks about some of the releases that the run works on.
func (s *Stack) batch(wanted func(*Child) bool) protocol.CheckInput {
	children := filter(s.Children, func(c *Child) bool { return c.node.Skip == nil && wanted(c) })
	return protocol.CheckInput{Call: s.batchCall(), Releases: idsOf(children)}
}
