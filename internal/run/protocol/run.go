package protocol

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

// Run describes the run that a workflow is part of.
type Run struct {
	ID          string     `json:"id,omitempty"`
	Stack       string     `json:"stack,omitempty"`
	Environment string     `json:"environment,omitempty"`
	Origin      api.Origin `json:"origin,omitzero"`
	// StartedAt is by Temporal's clock. The topmost workflow fills it in.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// Stamp is the cluster's count of writes at the run's first look, which orders the runs of different Temporals.
	Stamp uint64 `json:"stamp,omitempty"`
	// Grant names what each cluster that has a policy has admitted. Guarded says that some cluster has one.
	Grant   string `json:"grant,omitempty"`
	Guarded bool   `json:"guarded,omitempty"`
	// Indexed says that Attributes are registered, and IndexedMore that MoreAttributes are.
	Indexed     bool `json:"indexed,omitempty"`
	IndexedMore bool `json:"indexedMore,omitempty"`
}

// Cluster is where a stack goes.
type Cluster struct {
	Name string `json:"name,omitempty"`
	// ID stands for the cluster in workflow IDs.
	ID    string `json:"id,omitempty"`
	Queue string `json:"queue,omitempty"`
	// Context is the kubeconfig's context in local mode. A shared worker has only one cluster.
	Context string `json:"context,omitempty"`
	// Login is equal for contexts that go to one server with the same credentials. The address alone would not do: some gateways choose the cluster by those.
	Login string `json:"login,omitempty"`
}

// NoContext names a cluster that local mode reaches with no kubeconfig context.
const NoContext = "(no context)"

var plainWord = regexp.MustCompile(`^[\w@%+:./][\w@%+=:,./-]*$`)

// Address names a release on the cluster in words of a shell, which any command takes on any machine. It gives a context
// by its flag, since a context's name may also be one that a stack file has for another cluster.
func (c Cluster) Address(release api.Release) string {
	address := release.RecordNamespace() + "/" + release.Name
	switch {
	case c.Context != "":
		return address + " --kube-context " + ShellWord(c.Context)
	case c.Name != "" && c.Name != NoContext:
		return ShellWord(c.Name + ":" + address)
	}
	return address
}

// ShellWord quotes a text for a shell, if it needs that.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Same reports whether the other is known to be this cluster.
func (c Cluster) Same(other Cluster) bool {
	return c.ID == other.ID || c.Login != "" && c.Login == other.Login
}

// Memo lets a list of workflows tell runs apart without their histories.
type Memo struct {
	// Version is that of the workflow's input. Earlier formats than 3 have none.
	Version   int           `json:"version,omitempty"`
	Run       Run           `json:"run"`
	Operation api.Operation `json:"operation"`
	Cluster   Cluster       `json:"cluster,omitzero"`
	// Bundles are those that the workflow needs while it is open.
	Bundles []string `json:"bundles,omitempty"`
	// Work is the StackInput's.
	Work string `json:"work,omitempty"`
	// Input is equal for runs that were asked to do the same.
	Input string `json:"input,omitempty"`
	// About is for a run that has no stack of its own.
	About About `json:"about,omitzero"`
}

// Stack returns the stack and the environment that the run is listed under.
func (m Memo) Stack() (stack, environment string) {
	return cmp.Or(m.Run.Stack, m.About.Stack), cmp.Or(m.Run.Environment, m.About.Environment)
}

// StackInput is the input of the Stack workflow.
type StackInput struct {
	Version   int           `json:"version"`
	Run       Run           `json:"run"`
	Operation api.Operation `json:"operation"`
	Cluster   Cluster       `json:"cluster"`
	// Bundle holds the releases' charts and values.
	Bundle string `json:"bundle,omitempty"`
	// Work is equal for bundles that differ only in credentials. Empty means Bundle.
	Work  string `json:"work,omitempty"`
	Nodes []Node `json:"releases"`
	// Policies holds each distinct policy once.
	Policies []api.Policy `json:"policies"`
	// Concurrency bounds the open releases, waiting ones included. Zero bounds only those at work.
	Concurrency int  `json:"concurrency,omitempty"`
	Redeploy    bool `json:"redeploy,omitempty"`
	// Asked says who asked for a repair, a rollback or an uninstall, and for what.
	Asked api.Signal `json:"asked,omitzero"`
	// Soaks says that the bundle's stack has a soak.
	Soaks bool `json:"soaks,omitempty"`
	// Undoable says that the run commits its work only once it has succeeded everywhere. Whole is as in Rules.
	Undoable bool `json:"undoable,omitempty"`
	Whole    bool `json:"whole,omitempty"`
	// So are Adopters and Purges.
	Adopters bool `json:"adopters,omitempty"`
	Purges   bool `json:"purges,omitempty"`
	// Besides are the namespaces of the releases that are not selected, where a freeze may lie too.
	Besides []string     `json:"besides,omitempty"`
	Windows *api.Windows `json:"windows,omitempty"`
	Restraint
	// Selection and Audience are set in the topmost workflow only.
	Selection api.Selection `json:"selection,omitzero"`
	Audience  *Audience     `json:"audience,omitempty"`
	FromRollout
	Restart
}

// FromRollout is what a rollout tells one of its Stacks.
type FromRollout struct {
	// Notes is how often it wants to hear what the Stack is at. It is 0 for a Stack that has no rollout.
	Notes int `json:"notes,omitempty"`
	// Paused says why nothing may start, and Cancel who has stopped the run. Orders to the Stack change both.
	Paused string      `json:"paused,omitempty"`
	Cancel *api.Signal `json:"cancel,omitempty"`
	// Forgone are the orders that have ended releases before the Stack's turn.
	Forgone []Forgone `json:"forgone,omitempty"`
	// Shown is what the approver of the Stack's wave has seen. Orders are the approvals, for the Stack's revisions.
	Shown  *Shown      `json:"shown,omitempty"`
	Orders []api.Order `json:"orders,omitempty"`
	// Mended is as in Rules, and Stamp as in Run.
	Mended []string `json:"mendedSets,omitempty"`
	Stamp  uint64   `json:"stamp,omitempty"`
	// Undo says that this Stack is to take the run's work back.
	Undo *Undo `json:"undo,omitempty"`
}

// Memo returns that of the Stack's workflow, or of one of its releases'.
func (in StackInput) Memo(operation api.Operation) Memo {
	memo := Memo{Version: Version, Run: in.Run, Operation: operation, Cluster: in.Cluster, Work: in.Work}
	if in.Bundle != "" {
		memo.Bundles = []string{in.Bundle}
	}
	return memo
}

// Rules returns how the Stack stands to the ledgers.
func (in StackInput) Rules() Rules {
	deploys := in.Operation == api.OperationDeploy
	return Rules{
		Provisional: in.Undoable, Whole: in.Whole, Mended: in.Mended, Windows: in.Windows, Adopters: in.Adopters, Purges: in.Purges,
		Deploys: in.Run.Stack != "" && deploys && in.Undo == nil, HeedsRecord: in.Run.Stack == "", Upgrades: in.Run.Stack == "" && deploys,
	}
}

// Selected returns the releases that the Stack is to work on.
func (in StackInput) Selected() (releases []string) {
	for _, node := range in.Nodes {
		if node.Skip == nil {
			releases = append(releases, node.ID)
		}
	}
	return releases
}

// Node is one release of a stack.
type Node struct {
	ID      string `json:"id"`
	Storage string `json:"storage,omitempty"`
	// Needs and Policy are positions in the input's lists.
	Needs  []int `json:"needs,omitempty"`
	Policy int   `json:"policy,omitempty"`
	// Operation replaces the stack's for this release.
	Operation api.Operation `json:"operation,omitempty"`
	// Skip leaves the release alone, and says why.
	Skip *string `json:"skip,omitempty"`
	// Packed says that the chart lies in the bundle, so that there is none to fetch.
	Packed bool `json:"packed,omitempty"`
	Target
}

// Status returns the status of a release that has not started.
func (n Node) Status() api.ReleaseStatus {
	namespace, name, _ := strings.Cut(n.ID, "/")
	return api.ReleaseStatus{Namespace: namespace, Name: name, Phase: api.PhaseWaiting}
}

// Target narrows a rollback.
type Target struct {
	// Revision is the one to go back to. Zero means the last good one.
	Revision int `json:"revision,omitempty"`
	// Expect, if set, must still be the newest revision.
	Expect int `json:"expect,omitempty"`
	// Undoes is set if it takes a run back. That must still be so when its turn has come.
	Undoes Scope `json:"undoes,omitzero"`
}

// Result is what a Stack or a Rollout ends with.
type Result struct {
	Phase   api.Phase `json:"phase"`
	Summary string    `json:"summary"`
	// Releases has a line for each release, or for the hundred most worth a look.
	Releases []string `json:"releases,omitempty"`
	// Cause is that of a Stack's worst outcome, and Rejects says that it condemns the input.
	Cause   string `json:"cause,omitempty"`
	Rejects bool   `json:"rejects,omitempty"`
	// Culprit is as in Condemnation.
	Culprit string `json:"culprit,omitempty"`
	// Untried says that all its failures have come before any input was tried, as with a refused login.
	Untried bool `json:"untried,omitempty"`
	// Touched says that it may have begun or inherited an entry, and Undone that an undoing has done all that it can.
	Touched bool `json:"touched,omitempty"`
	Undone  bool `json:"undone,omitempty"`
	// Troubles and More are as in News.
	Troubles []Trouble `json:"troubles,omitempty"`
	More     int       `json:"more,omitempty"`
	// Changed has some of the releases that it has changed, and Terms its variables and approvals in words.
	Changed     []Trouble `json:"changed,omitempty"`
	MoreChanged int       `json:"moreChanged,omitempty"`
	Terms       string    `json:"terms,omitempty"`
	// Undelivered has some of the releases and clusters that an order has kept from getting their input.
	Undelivered     []Trouble `json:"undelivered,omitempty"`
	MoreUndelivered int       `json:"moreUndelivered,omitempty"`
}

// CheckInput asks which of some releases need no work.
type CheckInput struct {
	// Call is complete but for its release.
	Call     Call     `json:"job"`
	Releases []string `json:"releases"`
	// Stopped tells Reserve that an approver, a hold or a pause is waited for. Only then does it leave a trace of
	// what is not installed.
	Stopped bool `json:"stopped,omitempty"`
	// Redeploy tells Reserve that all releases will change.
	Redeploy bool `json:"redeploy,omitempty"`
	// Exempt tells Commit that no freeze or window holds the run, and Confirms that it is only to look for what is lost.
	Exempt   bool `json:"exempt,omitempty"`
	Confirms bool `json:"confirms,omitempty"`
	// Freezes asks FindUnchanged to look for freezes too. Besides is the Stack's.
	Freezes bool     `json:"freezes,omitempty"`
	Besides []string `json:"besides,omitempty"`
}

// Common returns the call.
func (in CheckInput) Common() Call { return in.Call }

// CheckResult lists the releases that are unchanged.
type CheckResult struct {
	Unchanged []api.ReleaseStatus `json:"unchanged,omitempty"`
	// Changed lists those that certainly need work. Of the rest the check could not tell.
	Changed []string `json:"changed,omitempty"`
	// Unfrozen says that none of the stack's namespaces has a freeze.
	Unfrozen bool `json:"unfrozen,omitempty"`
	// Stamp is as in Run.
	Stamp uint64 `json:"stamp,omitempty"`
}

// Announcement is the input of Announce.
type Announcement struct {
	// Call has only the run.
	Call Call `json:"job,omitzero"`
	// Since is the start of the run, which for a rollout's Stack may be long ago. RunAge is how long.
	Since  time.Time    `json:"since,omitzero"`
	RunAge api.Duration `json:"runAge,omitempty"`
}

// Overtaken lists releases that a newer run has selected.
type Overtaken struct {
	By       string   `json:"by,omitempty"`
	Releases []string `json:"releases,omitempty"`
	// Contested lists those that an older run, which is still open, has selected.
	Contested []string `json:"contested,omitempty"`
}

// Execution names one run of a workflow.
type Execution struct {
	WorkflowID string `json:"workflowId"`
	RunID      string `json:"runId"`
}

// HolderInput asks about the workflow that has a release's ID.
type HolderInput struct {
	Call       Call          `json:"job"`
	Operation  api.Operation `json:"operation"`
	WorkflowID string        `json:"workflowId"`
	// Work is the StackInput's.
	Work string `json:"work,omitempty"`
	Heed *Heed  `json:"heed,omitempty"`
}

// Holder is the workflow that has a release's ID. Its RunID is empty if it has ended.
type Holder struct {
	Execution
	Run string `json:"run,omitempty"`
	// Newer says that the holder's run wins over the one that asked.
	Newer bool `json:"newer,omitempty"`
}

// Yield asks a release's workflow to give way to a newer run.
type Yield struct {
	To string `json:"to"`
	// Early asks only of a release that has no revision under way.
	Early bool `json:"early,omitempty"`
	// Paused asks in the name of a pause, and not of a run. The release's Stack starts it again.
	Paused bool `json:"paused,omitempty"`
	// Now asks it even in the middle of a hook or an apply.
	Now bool `json:"now,omitempty"`
}

// Asker says who sent a signal and why, as in "by ada: wrong image".
func Asker(signal api.Signal) string {
	return "by " + cmp.Or(signal.By, "an operator") + Labelled(": ", signal.Reason)
}
