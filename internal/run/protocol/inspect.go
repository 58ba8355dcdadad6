package protocol

import (
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

// Question is what an inspection asks about each release.
type Question string

// The questions. None but QuestionCorrect changes a release, and only QuestionPurge, QuestionFreeze and QuestionUnfreeze write anything else.
const (
	// QuestionStatus asks for the release's history.
	QuestionStatus Question = "status"
	// QuestionNotes asks for that and the newest revision's notes.
	QuestionNotes Question = "notes"
	// QuestionInput asks whether the newest revision has the release's input. If not, the answer is repair for an open revision, and else upgrade.
	QuestionInput Question = "input"
	// QuestionResolve asks what the release's chart resolves to.
	QuestionResolve Question = "resolve"
	// QuestionRender asks for the revision that a deploy would record.
	QuestionRender  Question = "render"
	QuestionPlan    Question = "plan"
	QuestionDrift   Question = "drift"
	QuestionCorrect Question = "correct"
	// QuestionList asks what the newest revision runs, and QuestionVersions also which versions the chart's source has.
	QuestionList     Question = "list"
	QuestionVersions Question = "versions"
	// QuestionCompare asks in what the release differs from its newest revision. Without a chart, it has the
	// revision's. With one, the answer also says what that resolves to.
	QuestionCompare Question = "compare"
	// QuestionLogs asks what its hooks, tests and failed pods have printed.
	QuestionLogs Question = "logs"
	// QuestionRollback is QuestionPlan for a rollback.
	QuestionRollback Question = "rollback"
	// QuestionUndo asks what taking the run Terms.Of back would need, and QuestionVet what stands against the input.
	QuestionUndo Question = "undo"
	QuestionVet  Question = "vet"
	// QuestionPreview asks, of a run that a policy has admitted, what its approver is to see. It has one answer.
	QuestionPreview Question = "preview"
	// QuestionCarry is asked of no release. It is answered with a bundle that holds the charts in place of their credentials.
	QuestionCarry Question = "carry"
	// QuestionOwned is asked of no release, and answered for each that the stack owns and does not list.
	QuestionOwned Question = "owned"
	// QuestionInstalled is like it, for all that are installed. QuestionKnown adds those that only a ledger knows, and
	// for a stack has those that it has ever had. A finding with no name is of a namespace that has a freeze.
	QuestionInstalled Question = "installed"
	QuestionKnown     Question = "known"
	// QuestionHistory asks what has changed within Terms.Period, and QuestionDiff what Terms.Revision has.
	QuestionHistory Question = "history"
	QuestionDiff    Question = "diff"
	// QuestionHome asks whose the release is, and who is to hear of its changes.
	QuestionHome Question = "home"
	// QuestionFind is QuestionHome for a name that may have the namespace of the release's objects, or that of its records.
	// The finding has both.
	QuestionFind Question = "find"
	// QuestionAbandoned asks which claims and namespaces a destroy leaves, and QuestionPurge deletes them.
	QuestionAbandoned Question = "abandoned"
	QuestionPurge     Question = "purge"
	// QuestionOmit puts on record the variables by which the releases are absent or ignored. It has no findings.
	QuestionOmit Question = "omit"
	// QuestionFreeze and QuestionUnfreeze are answered with how each release stands afterwards.
	QuestionFreeze   Question = "freeze"
	QuestionUnfreeze Question = "unfreeze"
)

// Patience returns how long the question is retried in an outage, or zero if it is for as long as Inspect says.
func (q Question) Patience() time.Duration {
	switch q {
	case QuestionHome, QuestionFind:
		return 2 * time.Second // A command's own work is still to come.
	case QuestionKnown, QuestionHistory, QuestionDiff, QuestionOmit:
		return brief.Limit
	}
	return 0
}

// FormatRecorded marks, for QuestionCompare, a layer without content. It stands for what the revision has at its
// TargetPath, or without one for all of the revision's values.
const FormatRecorded api.ValuesFormat = "recorded"

// InspectInput is the input of the Inspect workflow and of its activity.
type InspectInput struct {
	Version  int      `json:"version"`
	Question Question `json:"question"`
	// Call is complete but for its release.
	Call Call `json:"job"`
	// From is the position in the bundle of the first release to look at.
	From int `json:"from,omitempty"`
	// Recipient is the public key that the answers are sealed to.
	Recipient string `json:"recipient"`
	Terms
}

// GoesBeyondItsReleases reports whether the question, of a stack or of none, is about a whole cluster or namespace.
func (in InspectInput) GoesBeyondItsReleases(stack string) bool {
	lists := in.Question == QuestionInstalled || in.Question == QuestionKnown && stack == ""
	return lists || in.Selection == WholeCluster || strings.HasSuffix(in.Selection, "/"+AnyRelease)
}

// Terms narrow a question.
type Terms struct {
	// Rollbacks are by release.
	Rollbacks map[string]Target `json:"rollbacks,omitempty"`
	// Redeploy is that of the run which QuestionPreview is about.
	Redeploy bool `json:"redeploy,omitempty"`
	// IfFrozen asks to carry charts only if a freeze may hold the run.
	IfFrozen bool `json:"ifFrozen,omitempty"`
	// Of is the run to undo, or to carry charts for, or whose logs are wanted if not all are. Seen has, by Log.ID, the time before which lines are left out.
	Of       string               `json:"of,omitempty"`
	Seen     map[string]time.Time `json:"seen,omitempty"`
	Period   Period               `json:"period,omitzero"`
	Revision int                  `json:"revision,omitempty"`
	// Freeze is the one to set, or says who lifts one. Selection names the chosen releases, and is empty for the whole stack.
	Freeze    *Freeze `json:"freeze,omitempty"`
	Selection string  `json:"selection,omitempty"`
	// Namespace narrows QuestionInstalled and QuestionKnown to the releases that have their objects or their records there.
	Namespace string `json:"namespace,omitempty"`
	// Besides is as in StackInput.
	Besides []string `json:"besides,omitempty"`
}

// WholeCluster is the Selection of a freeze that covers every release in its namespaces, also a new one.
const WholeCluster = "the whole cluster"

// AnyRelease is the name that stands for all of a namespace's releases, also a new one. NAMESPACE/* is also a Selection.
const AnyRelease = "*"

// InspectPage holds the sealed Findings of as many releases as fit a payload.
type InspectPage struct {
	Sealed []byte `json:"sealed"`
	// Next is the From of the next page, or zero after the last.
	Next int `json:"next,omitempty"`
	// Bundle answers QuestionCarry.
	Bundle string `json:"bundle,omitempty"`
}

// UploadInput is the input of the Upload workflow and of its activity. An
// empty one asks for the workers' public key.
type UploadInput struct {
	Version int    `json:"version"`
	Upload  string `json:"upload,omitempty"`
	Index   int    `json:"index,omitempty"`
	Sealed  []byte `json:"sealed,omitempty"`
	// Last says that this chunk completes the bundle.
	Last bool `json:"last,omitempty"`
	// Run is the one that the bundle is kept for, if it is for one.
	Run string `json:"run,omitempty"`
	// Request is signed and sealed. It comes with each chunk, and stands in for Upload and Run.
	Request []byte `json:"request,omitempty"`
}

// UploadResult answers an UploadInput.
type UploadResult struct {
	Recipient string `json:"recipient,omitempty"`
	// Driver comes with Recipient, and is the kind of the objects that the workers keep records in.
	Driver string `json:"driver,omitempty"`
	// Namespace comes with it too, and is Temporal's.
	Namespace string `json:"namespace,omitempty"`
	Bundle    string `json:"bundle,omitempty"`
	// Work is as in StackInput.
	Work string `json:"work,omitempty"`
	// Guarded comes with Recipient, and says that the workers have a policy.
	Guarded bool `json:"guarded,omitempty"`
	// Admission is sealed, and answers a Request's last chunk.
	Admission []byte `json:"admission,omitempty"`
}

// DriftInput is the input of the Drift workflow and of its activity.
type DriftInput struct {
	Version int `json:"version"`
	// Call is complete but for its release.
	Call Call `json:"job"`
	// Releases hold only names and drift settings: the records say the rest.
	Releases []api.Release `json:"releases"`
	Audience *Audience     `json:"audience,omitempty"`
}

// DriftResult has a line for each release that drifted or could not be checked.
type DriftResult struct {
	Checked  int      `json:"checked"`
	Releases []string `json:"releases,omitempty"`
	// Troubles, More and Unsure are as in News.
	Troubles []Trouble `json:"troubles,omitempty"`
	More     int       `json:"more,omitempty"`
	Unsure   bool      `json:"unsure,omitempty"`
}

// Finding is what an inspection found of one release. Its JSON is what "plan", "drift" and
// "status" print.
type Finding struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster,omitempty"`
	// Answer is what a deploy would do, or what a drift check found.
	Answer Answer `json:"action,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Error says why there is no answer. Unreachable says that an outage is why.
	Error       string `json:"error,omitempty"`
	Unreachable bool   `json:"unreachable,omitempty"`
	// Unrendered says that a template missed something, which a dependency may yet bring.
	Unrendered bool `json:"unrendered,omitempty"`

	// Fails says why a deploy would fail, and BlockedBy names a release that it would wait for in vain.
	Fails     []string `json:"fails,omitempty"`
	BlockedBy string   `json:"blockedBy,omitempty"`
	// MayFail says why it would, unless something that comes first clears the way.
	MayFail []string `json:"mayFail,omitempty"`
	// Doubts are refusals that a dependency may yet do away with. A whole stack's plan has none left.
	Doubts []string `json:"doubts,omitempty"`

	// Revision and DeployedChart are those of the newest record.
	Revision      int    `json:"revision,omitempty"`
	DeployedChart string `json:"deployedChart,omitempty"`
	Chart         string `json:"chart,omitempty"`
	ChartVersion  string `json:"chartVersion,omitempty"`
	ChartDigest   string `json:"chartDigest,omitempty"`
	// PassedOver has the tags that a release keeps in place of ChartVersion, by the version that it has deployed.
	PassedOver map[string]string `json:"passedOver,omitempty"`
	// Dependencies are those that the chart was completed with.
	Dependencies []api.Dependency `json:"dependencies,omitempty"`

	// ChangedValues are the paths of the values that an upgrade changes.
	ChangedValues []string `json:"changedValues,omitempty"`
	// Images and Vars are those that change.
	Images []api.Shift `json:"images,omitempty"`
	Vars   []api.Shift `json:"vars,omitempty"`
	// Differs answers QuestionCompare. It is empty if nothing does.
	Differs Difference `json:"differs,omitempty"`
	// Source is the revision that a rollback goes back to.
	Source int `json:"sourceRevision,omitempty"`

	// Removed says that a release which has no Listing was uninstalled on request, by no variables that are on record.
	Removed bool `json:"removed,omitempty"`
	// NoNamespace says that it has no place for a record.
	NoNamespace bool `json:"noNamespace,omitempty"`
	// LastGiven has the variables that the asking stack has last had for it, whether it is installed or not.
	LastGiven api.Provenance `json:"lastGiven,omitzero"`
	// Freeze is the one that holds the release longest.
	Freeze *Freeze `json:"freeze,omitempty"`
	// Input is the digest of what a plan was made from. It never leaves the worker.
	Input string `json:"-"`

	Listing  *Listing  `json:"listing,omitempty"`
	Versions *Versions `json:"versions,omitempty"`
	Undoable *Undoable `json:"undoable,omitempty"`
	// Vetted answers QuestionVet, for all releases.
	Vetted *Vetted `json:"vetted,omitempty"`
	Preview *ClusterPreview `json:"preview,omitempty"`
	Logs   []Log   `json:"logs,omitempty"`
	Past   []Past  `json:"past,omitempty"`
	Home   *Home   `json:"home,omitempty"`

	Objects  []ObjectChange `json:"objects,omitempty"`
	Hooks    []string       `json:"hooks,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
	// Samples has one of each check, as the cluster is now.
	Samples []Sample `json:"samples,omitempty"`

	History          []RevisionInfo `json:"history,omitempty"`
	LockedBy         string         `json:"lockedBy,omitempty"`
	LockRenewed      time.Time      `json:"lockRenewed,omitzero"`
	Stack            string         `json:"stack,omitempty"`
	Needs            []string       `json:"needs,omitempty"`
	StorageNamespace string         `json:"storageNamespace,omitempty"`
	Notes            string         `json:"notes,omitempty"`
	// Record is the JSON of a Helm release, for QuestionRender.
	Record []byte `json:"record,omitempty"`
}

// ID is the release's NAMESPACE/NAME.
func (f Finding) ID() string { return f.Namespace + "/" + f.Name }

// Failed reports whether the question got no answer. The JSON that scripts read says so by "error" alone.
func (f Finding) Failed() bool { return f.Error != "" }

// Answer is what a Finding comes to, in a word.
type Answer string

// The answers of a plan, those of a drift check, and those about a freeze. AnswerUnfrozen is for a release that was frozen until now.
const (
	AnswerNothing   Answer = "nothing"
	AnswerInstall   Answer = "install"
	AnswerUpgrade   Answer = "upgrade"
	AnswerUninstall Answer = "uninstall"
	AnswerRollback  Answer = "rollback"
	// AnswerRepair resumes or replaces a revision left open, corrects drift or runs tests.
	AnswerRepair Answer = "repair"
	// AnswerUnverified needs something that a dependency has yet to deploy.
	AnswerUnverified Answer = "unverified"
	// AnswerOrphan belongs to the stack, which no longer lists it.
	AnswerOrphan Answer = "orphan"

	AnswerInSync    Answer = "in-sync"
	AnswerDrifted   Answer = "drifted"
	AnswerCorrected Answer = "corrected"
	// AnswerSkipped is not deployed, or is being deployed right now.
	AnswerSkipped Answer = "skipped"

	AnswerFrozen   Answer = "frozen"
	AnswerUnfrozen Answer = "unfrozen"
)

// Difference is the first part of an input that is not as a revision has it.
type Difference string

// The differences. DiffersInValues comes with ChangedValues. DiffersInRest is for patches, images, the version of
// Helm, and a chart's dependencies that are not on record: the input's digest does not tell them apart.
const (
	DiffersInChart  Difference = "chart"
	DiffersInValues Difference = "values"
	DiffersInRest   Difference = "rest"
)

// ObjectChange is how one object differs.
type ObjectChange struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Change is create, update, recreate, move, keep or delete in a plan, and changed or missing in a drift check.
	Change string `json:"change"`
	// Destructive marks a recreation, and the deletion of a PersistentVolumeClaim, a Namespace or a CRD.
	Destructive bool `json:"destructive,omitempty"`
	// Note says more of it. PodsStop is for a recreation, and To names the release that it moves to.
	Note     string `json:"note,omitempty"`
	PodsStop bool   `json:"podsStop,omitempty"`
	To       string `json:"to,omitempty"`
	// Unowned says that it belongs to no release, and so may be made by several.
	Unowned bool `json:"unowned,omitempty"`
	// Diff is a unified diff of YAML, with secrets masked.
	Diff   string        `json:"diff,omitempty"`
	Fields []FieldChange `json:"fields,omitempty"`
}

// The values of ObjectChange.Change.
const (
	ChangeCreate   = "create"
	ChangeUpdate   = "update"
	ChangeDelete   = "delete"
	ChangeRecreate = "recreate"
	ChangeMove     = "move"
	ChangeKeep     = "keep"
	ChangeChanged  = "changed"
	ChangeMissing  = "missing"
)

// FieldChange is one field that has drifted.
type FieldChange struct {
	// Path is a JSON pointer, fit for drift.ignore.
	Path string `json:"path"`
	// By is the field manager that last wrote it, if that is known.
	By string `json:"by,omitempty"`
}

// RevisionInfo is one line of a release's history.
type RevisionInfo struct {
	Revision    int       `json:"revision"`
	Status      string    `json:"status"`
	Chart       string    `json:"chart,omitempty"`
	Updated     time.Time `json:"updated,omitzero"`
	Description string    `json:"description,omitempty"`
	Run         string    `json:"run,omitempty"`
	// Orders are those that have led to the revision, or have reached it.
	Orders []api.Order `json:"orders,omitempty"`
}

// AnswerUnrecorded answers QuestionHistory for a release that has none, in any period.
const AnswerUnrecorded Answer = "unrecorded"
