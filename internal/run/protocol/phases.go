package protocol

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/dag"
)

// phaseCodes stand for FinalPhases in a StackState. A capital is a release that was blocked by that phase, and a dot one that is not done.
const phaseCodes = "dunsfrcpi"

// FinalPhases are those that a release can end with by itself.
var FinalPhases = [len(phaseCodes)]api.Phase{
	api.PhaseDeployed, api.PhaseUnchanged, api.PhaseUninstalled, api.PhaseSkipped, api.PhaseFailed,
	api.PhaseRolledBack, api.PhaseCancelled, api.PhaseSuperseded, api.PhaseInterrupted,
}

// CodeOf returns a release's character in StackState.Phases.
func CodeOf(status api.ReleaseStatus) string {
	for i, phase := range FinalPhases {
		switch phase {
		case status.Phase:
			return phaseCodes[i : i+1]
		case status.Cause:
			return strings.ToUpper(phaseCodes[i : i+1])
		}
	}
	return "."
}

// Ended returns how a release has ended, and no phase if it has not.
func (s StackState) Ended(release int) (phase, cause api.Phase) {
	code := s.Phases[release : release+1]
	switch position := strings.Index(phaseCodes, strings.ToLower(code)); {
	case position < 0:
		return "", ""
	case code != strings.ToLower(code):
		return api.PhaseBlocked, FinalPhases[position]
	default:
		return FinalPhases[position], ""
	}
}

// BlockedBy is the message of a release whose dependency has ended badly.
func BlockedBy(id string, phase api.Phase) string {
	return fmt.Sprintf("needs %s, which ended %s", id, phase)
}

// Forgone is an order that ends a release on clusters whose Stacks have not started.
type Forgone struct {
	Clusters []string  `json:"clusters"`
	Release  string    `json:"release"`
	Phase    api.Phase `json:"phase"`
	Message  string    `json:"message"`
	At       time.Time `json:"at"`
}

// Forgo notes the order in the form in which a Stack carries its own progress over: any worker honours that.
// It returns the releases that end by it.
func (in *StackInput) Forgo(order Forgone) (ended []api.ReleaseStatus) {
	release := slices.IndexFunc(in.Nodes, func(n Node) bool { return n.ID == order.Release })
	if release < 0 {
		return nil
	}
	codes := strings.Split(strings.Repeat(".", len(in.Nodes)), "")
	if in.Carried != nil {
		codes = strings.Split(in.Carried.Phases, "")
	}
	needs := make([][]int, len(in.Nodes))
	for i, n := range in.Nodes {
		needs[i] = n.Needs
	}
	for todo, dependents := []int{release}, dag.Reverse(needs); len(todo) > 0; todo = todo[1:] {
		if codes[todo[0]] != "." {
			continue
		}
		status := in.Nodes[todo[0]].Status()
		status.Cluster, status.Phase, status.Message, status.FinishedAt = in.Cluster.Name, order.Phase, order.Message, order.At
		if todo[0] != release {
			status.Phase, status.Cause, status.Message = api.PhaseBlocked, order.Phase, BlockedBy(order.Release, order.Phase)
		}
		if codes[todo[0]], ended = CodeOf(status), append(ended, status); !order.Phase.Succeeded() {
			todo = append(todo, dependents[todo[0]]...)
		}
	}
	in.Carried = &StackState{Phases: strings.Join(codes, "")}
	return ended
}
