package workflows

import (
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// smallStack is the most releases whose notes and children fit one history for certain.
	smallStack = 100
	// historyLength is where a large stack or rollout continues as new.
	historyLength = 8000
)

func (s *stack) large() bool { return len(s.nodes) > smallStack }

func (s *stack) due(ctx workflow.Context) bool {
	return s.large() && workflow.GetInfo(ctx).GetCurrentHistoryLength() > historyLength
}

// continueAsNew waits for no release: the next run rejoins the open ones.
func (s *stack) continueAsNew(ctx workflow.Context) error {
	s.herald.flush(ctx)
	s.desk.close(ctx)
	s.publish(ctx, false)
	state := &protocol.StackState{Cancel: s.cancel}
	if s.cleared {
		state.Cleared = &s.heed
	}
	var phases strings.Builder
	for i, n := range s.nodes {
		phases.WriteString(protocol.CodeOf(n.status))
		if n.stage == running {
			state.Open = append(state.Open, protocol.OpenChild{Node: i, RunID: n.other.RunID, Waiting: n.idle})
		}
	}
	state.Phases = phases.String()
	rememberStart(ctx, s.in.Run)
	in := s.in
	in.Carried = state
	return workflow.NewContinueAsNewError(ctx, protocol.StackWorkflow, in)
}

func (s *stack) restore() {
	state := s.in.Carried
	if state == nil {
		return
	}
	if s.cancel, s.cleared = state.Cancel, state.Cleared != nil; s.cleared {
		s.heed = *state.Cleared
	}
	for i := range s.nodes {
		phase, cause := state.Ended(i)
		if phase == "" {
			continue
		}
		s.nodes[i].status.Phase, s.nodes[i].status.Cause = phase, cause
		s.move(i, done, false)
		for _, d := range s.dependents[i] {
			s.nodes[d].unmet--
		}
	}
	for _, child := range state.Open {
		n := &s.nodes[child.Node]
		n.other = protocol.Execution{WorkflowID: protocol.ReleaseWorkflowID(s.in.Cluster.ID, n.ID), RunID: child.RunID}
		n.status.Phase = api.PhaseProgressing
		s.move(child.Node, running, child.Waiting)
	}
}

// rejoin waits for the children of the run before this one, whose results no longer arrive as events.
func (s *stack) rejoin(ctx workflow.Context) {
	for _, child := range s.in.Carried.Open {
		n := &s.nodes[child.Node]
		if s.cancel != nil {
			s.deliver(ctx, child.Node, namedSignal{api.SignalCancel, *s.cancel})
		}
		workflow.Go(ctx, func(ctx workflow.Context) {
			status, _ := execute(ctx, protocol.AwaitRelease, "wait for "+n.ID, n.other) // An empty status tells of the error.
			s.childEnded(ctx, child.Node, status)
		})
	}
}
