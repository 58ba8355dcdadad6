package protocol

import (
	"github.com/helmflow/helmflow/api"
)

// Verb is what is done to one revision. Its values are Helm's words, as in the names of hook events.
type Verb string

// The operations on a revision.
const (
	VerbInstall   Verb = "install"
	VerbUpgrade   Verb = "upgrade"
	VerbRollback  Verb = "rollback"
	VerbUninstall Verb = "delete"
	// VerbTest runs the tests of a revision that was finished before.
	VerbTest Verb = "test"
)

// DecisionStep is the input of the steps that carry out a decision before there is a record.
type DecisionStep struct {
	Call
	Chart    Chart    `json:"chart,omitzero"`
	Decision Decision `json:"plan"`
	Asked    string   `json:"asked,omitempty"`
}

// Ref names the record that a workflow owns. Without a UID it names the one
// that an interrupted step may have written.
type Ref struct {
	Number int    `json:"number"`
	UID    string `json:"uid,omitempty"`
}

// Revision is a record that a workflow owns, and what is left to do for it.
type Revision struct {
	Remarks
	Ref
	Verb  Verb   `json:"operation"`
	Chart string `json:"chart"`
	Pre   Event  `json:"pre,omitzero"`
	Post  Event  `json:"post,omitzero"`
	Test  Event  `json:"test,omitzero"`
	// Applied says that a former owner got as far as the hooks of Post, and Deployed as far as Test.
	Applied  bool `json:"applied,omitempty"`
	Deployed bool `json:"deployed,omitempty"`
	// Resumed says that a former owner may have applied some of it.
	Resumed bool `json:"resumed,omitempty"`
}

// Event is the hooks of one hook event.
type Event struct {
	Name  string `json:"name"`
	Hooks []Hook `json:"hooks"`
	// CleanUp says that there is something to clean up after them.
	CleanUp bool `json:"settle,omitempty"`
}

// Hook is one hook of an event, in running order.
type Hook struct {
	Title string `json:"title"`
	Done  bool   `json:"done,omitempty"`
}

// RevisionStep is the input of the steps that work on an owned record.
type RevisionStep struct {
	Call
	Revision Ref `json:"revision"`
}

// HookStep is the input of RunHook, and of CleanUpHooks, which ignores Position.
type HookStep struct {
	RevisionStep
	Event    string `json:"event"`
	Position int    `json:"position"`
}

// HookResult is the output of RunHook.
type HookResult struct {
	Remarks
	// Unrecorded says that a webhook kept the hook's success off the record.
	Unrecorded bool `json:"unrecorded,omitempty"`
}

// ApplyStep is the input of Apply.
type ApplyStep struct {
	RevisionStep
	// Moment is how long the step may wait for what it has applied, which spares a quick rollout the step Wait.
	Moment api.Duration `json:"moment,omitempty"`
}

// ApplyResult is the output of Apply.
type ApplyResult struct {
	Remarks
	// Awaited is the number of objects that take time to become ready.
	Awaited int `json:"awaited"`
	// Leaves says that some of what was dropped is to be deleted only once the run has succeeded.
	Leaves bool `json:"leaves,omitempty"`
	// Ready says that they became so within the moment, and Waited how much of it was used.
	Ready  bool         `json:"ready,omitempty"`
	Waited api.Duration `json:"waited,omitempty"`
}

// StatusStep is the input of RecordStatus.
type StatusStep struct {
	RevisionStep
	// Failure is nil on success.
	Failure *string `json:"failure,omitempty"`
	// Reach is "nothing" or "all" if it is known how much of a failed revision was applied.
	Reach string `json:"reach,omitempty"`
	// Tested says that the outcome is that of the chart's tests.
	Tested bool `json:"tested,omitempty"`
	// Leaves is the ApplyResult's.
	Leaves bool `json:"leaves,omitempty"`
	// Last says that no step follows, so that the lock may be given up at once.
	Last bool `json:"last,omitempty"`
}

// StatusResult is the output of RecordStatus and of Purge.
type StatusResult struct {
	Remarks
	Unlocked bool `json:"unlocked,omitempty"`
}

// The known values of StatusStep.Reach.
const (
	ReachNothing = "nothing"
	ReachAll     = "all"
	ReachSome    = ""
)

// Correction is the output of CorrectDrift.
type Correction struct {
	Remarks
	Message string `json:"message"`
}
