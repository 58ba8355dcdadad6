package protocol

import (
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
)

// MaxReason bounds a person's name or reason, in characters.
const MaxReason = 200

// Brief fits such a text on one line.
func Brief(text string) string { return OneLine(text, MaxReason) }

// Freeze is what people see of one.
type Freeze struct {
	By     string    `json:"by,omitempty"`
	// Verified says that a policy has found who that is.
	Verified bool `json:"verified,omitempty"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Until is zero if it has no end.
	Until time.Time `json:"until,omitzero"`
	// Partial says that the release's namespace has no copy of it, so that it holds nobody who is confined to that. It is never stored.
	Partial bool `json:"partial,omitempty"`
}

// Lasts reports whether the freeze still holds at a time.
func (f Freeze) Lasts(at time.Time) bool { return f.Until.IsZero() || at.Before(f.Until) }

// Restraint is how a run stands to freezes and windows.
type Restraint struct {
	// NoWait ends the run where it would wait.
	NoWait bool `json:"noWait,omitempty"`
	// Override says who lets the run go through, and why.
	Override *api.Signal `json:"override,omitempty"`
}

// Exempt reports whether nothing holds the Stack.
func (in StackInput) Exempt() bool {
	return in.Override != nil || in.Undo != nil || in.Operation == api.OperationRollback || in.Operation == api.OperationRepair
}

// Hold is what keeps a change from being made now.
type Hold struct {
	// Why is empty if nothing does.
	Why string `json:"why,omitempty"`
	// Until is zero if it has no end.
	Until time.Time `json:"until,omitzero"`
	// Frozen says that a freeze has a part in it, and so that it may end early.
	Frozen bool `json:"frozen,omitempty"`
	// Release is one that the freeze covers, if it does not cover all that wait.
	Release string `json:"release,omitempty"`
}

// Ends reports whether a run with that restraint is cancelled by the hold, where another would wait.
func (h Hold) Ends(r Restraint) bool { return h.Why != "" && (h.Until.IsZero() || r.NoWait) }

// Heed is what the lock's step must look at before it lets a release change.
type Heed struct {
	// Near says that a look at all the stack's namespaces has found no freeze over the run. A new one would lie beside
	// the release, unless its namespace is yet to be made.
	Near bool `json:"near,omitempty"`
	// Besides is as in StackInput.
	Besides []string `json:"besides,omitempty"`
}

// HoldInput is the input of FindHold.
type HoldInput struct {
	// Call is complete but for its release.
	Call Call `json:"job"`
	// Nodes have their operation, and no needs. Refused names those that the lock has turned away.
	Nodes    []Node   `json:"releases"`
	Refused  []string `json:"refused,omitempty"`
	Besides  []string `json:"besides,omitempty"`
	Redeploy bool     `json:"redeploy,omitempty"`
	// Known has the activity wait until the hold is another.
	Known Hold `json:"known,omitzero"`
}

// HoldResult is the output of FindHold. It has no Hold if none of the releases that would be held changes.
type HoldResult struct {
	Hold
	Heed Heed `json:"heed"`
	// Resumes names the releases whose revision an earlier run has begun. They are finished all the same.
	Resumes []string `json:"resumes,omitempty"`
}

// Release returns the node's names.
func (n Node) Release() api.Release {
	status := n.Status()
	return api.Release{Name: status.Name, Namespace: status.Namespace, StorageNamespace: n.Storage}
}

// PreviewInput is the input of Preview.
type PreviewInput struct {
	Call Call `json:"job"`
	// Stack is the memo that the cluster's Stack will have, unless it overrides: what such a one loses to newer runs depends on the time.
	Stack *Memo `json:"stack,omitempty"`
	// Except names the releases that an order has taken out of the run.
	Except   []string `json:"except,omitempty"`
	Besides  []string `json:"besides,omitempty"`
	Redeploy bool     `json:"redeploy,omitempty"`
	// Passes asks for those of the ClusterPreview. Refused names the releases that the lock has turned away.
	Passes  bool     `json:"passes,omitempty"`
	Refused []string `json:"refused,omitempty"`
	Shown
	// Approves is set by a worker that has a policy. A change gets its pass only if that is true of its marks.
	Approves func(marks []string) bool `json:"-"`
}

// Shown is what an approver has seen of one cluster.
type Shown struct {
	// Listed bounds a preview's changes, and with them its marks.
	Listed int      `json:"listed"`
	Marks  []string `json:"marks,omitempty"`
	// Stale says that they have to be found true once more.
	Stale bool `json:"stale,omitempty"`
}

// AllMarks begins a mark that stands for all of a cluster's.
const AllMarks = "*"

// Covers reports whether all that a preview has marked has been shown. Doing less needs no new approval.
func (s Shown) Covers(marks []string) bool {
	shown := make(map[string]bool, len(s.Marks))
	for _, mark := range s.Marks {
		shown[mark] = true
	}
	return !slices.ContainsFunc(marks, func(mark string) bool { return !shown[mark] })
}

// Consent answers a Stack that would do something that was not shown.
type Consent struct {
	// Refusal is empty if the Marks are approved, by the Order.
	Refusal string    `json:"refusal,omitempty"`
	Marks   []string  `json:"marks,omitempty"`
	Order   api.Order `json:"order,omitzero"`
}

// ClusterPreview is what a run would do on one cluster. It holds no value.
type ClusterPreview struct {
	// Changes has the destructive ones first, and More counts the others.
	Changes []api.Change `json:"changes,omitempty"`
	More    int          `json:"more,omitempty"`
	// Marks stand for all of them, with what a Change does not show. Where they are many, one stands for all.
	Marks []string `json:"marks,omitempty"`
	Hold  Hold     `json:"hold,omitzero"`
	// Passes has, by release, what its lock is to find for the change to be the one that was planned.
	Passes map[string]string `json:"passes,omitempty"`
}

// ActionUnknown is that of a change which cannot be foreseen.
const ActionUnknown = "unknown"

// Destructive reports whether a change uninstalls a release, recreates an object, or deletes something that holds data.
func Destructive(c api.Change) bool {
	return len(c.Destroys)+len(c.Recreates) > 0 || c.Action == string(AnswerUninstall)
}

// SortChanges puts first what an approver must not miss.
func SortChanges(changes []api.Change) {
	rank := func(c api.Change) int {
		return slices.Index([]bool{
			len(c.Destroys) > 0, Destructive(c), c.Fails != "", c.Unshown != "", c.Action == ActionUnknown, c.Action == string(AnswerUpgrade), c.Action == string(AnswerRepair), true,
		}, true)
	}
	slices.SortStableFunc(changes, func(a, b api.Change) int { return rank(a) - rank(b) })
}
