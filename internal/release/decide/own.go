package decide

import (
	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Ownership is what a run does about which stack has a release.
type Ownership int

// The answers.
const (
	// Stays: the claim on record stands, or is only written with the next revision.
	Stays Ownership = iota
	// Claims: the run takes a release that has no owner. It says so on record at once, or it could not be told from a rival.
	Claims
	// Moves: the run takes the release from another stack or environment.
	Moves
)

// Own keeps two stacks from taking a release from each other in turns. Only a deploy can take one over.
// A run without a stack may work on any release, and leaves its owner as it is.
func Own(owner, asker record.Claim, goal protocol.Goal, takeOwnership bool) (Ownership, error) {
	deploys := goal == protocol.GoalDeploy
	switch {
	case asker.Stack == "", owner.Stack == asker.Stack && owner.Environment == asker.Environment:
		return Stays, nil
	case owner.Stack == "" && deploys && takeOwnership:
		return Claims, nil
	case owner.Stack == "":
		return Stays, nil
	case owner.Stack == asker.Stack && owner.Environment == "", deploys && takeOwnership:
		return Moves, nil
	case deploys:
		return Stays, fault.Failf(api.ReasonOwner, "the release belongs to the stack %s, not to %s; remove it from one of them, and set takeOwnership to move it here", owner, asker)
	}
	return Stays, fault.Failf(api.ReasonOwner, "the release belongs to the stack %s, not to %s, and is left alone; only its own stack may %s it", owner, asker, goal)
}
