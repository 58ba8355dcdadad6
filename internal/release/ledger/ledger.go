// Package ledger is the record of what runs have done to one release, and the rules that rest on it: what is open or
// committed, what an undoing takes back, what is rejected, what may be deleted, and which run has come last.
// It is plain data and pure functions. Package lease stores it.
package ledger

import (
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Ledger is the part that decisions need. Older entries go to an archive.
type Ledger struct {
	// Entries are in the order in which they began.
	Entries    []Entry     `json:"entries,omitempty"`
	Rejections []Rejection `json:"rejections,omitempty"`
	// Left are objects that are still in the cluster, though the newest revision does not have them.
	Left []Object `json:"left,omitempty"`
	// Displaced says that a Secret beside the records holds what revisions have written over since the last success.
	Displaced bool `json:"displaced,omitempty"`
	// Claims are those that its StatefulSets have left at the last uninstall, which the stack Stack has made.
	Claims []Object `json:"claims,omitempty"`
	Stack  string   `json:"stack,omitempty"`
	// Had is the newest run that has had the release. Waits is the newest that is to change it, and has yet to.
	Had   precedence.Turn `json:"had,omitzero"`
	Waits precedence.Turn `json:"waits,omitzero"`
	// Taker is a run that takes the release over with no revision, and has yet to commit that.
	Taker string `json:"taker,omitempty"`
	// Windows and Receivers are those of the release's stack, for the commands that have no stack file.
	Windows   *api.Windows   `json:"windows,omitempty"`
	Receivers []api.Receiver `json:"receivers,omitempty"`
	// Omission has the variables of a deploy that has made no revision to hold them.
	Omission *Omission `json:"omission,omitempty"`

	// Stamp is the cluster's count of writes when the ledger was last written, or 0 if it never was.
	Stamp uint64 `json:"-"`
	// Holder is the run that has the release's lock, or has left it behind.
	Holder string `json:"-"`
	// Untidy says that a record before the newest still counts as deployed.
	Untidy bool `json:"-"`
}

// Entry is one revision, or one uninstall. It holds no value.
type Entry struct {
	// Revision and UID are those of the record. From is the revision before, and Source the one that it is a copy of.
	Revision int    `json:"revision"`
	UID      string `json:"uid,omitempty"`
	From     int    `json:"from,omitempty"`
	Source   int    `json:"source,omitempty"`
	// Verb is empty for a revision that another tool has made, or that an uninstall has reached before it had an entry.
	Verb protocol.Verb `json:"operation,omitempty"`
	At   time.Time     `json:"at,omitzero"`

	// Digest identifies the input. An uninstall has the digest Absent.
	Digest string            `json:"digest,omitempty"`
	Chart  string            `json:"chart,omitempty"`
	Images []string          `json:"images,omitempty"`
	Vars   map[string]string `json:"vars,omitempty"`
	Given  []string          `json:"given,omitempty"`

	// Stack and Environment are those that the release has had then.
	Stack       string `json:"stack,omitempty"`
	Environment string `json:"environment,omitempty"`
	// Note says what was done, for a Verb that makes no revision.
	Note string `json:"note,omitempty"`

	// Runs has the one that has begun it, and then those that have inherited it. Orders has approvals and overrides.
	Runs   []string    `json:"runs,omitempty"`
	Origin api.Origin  `json:"origin,omitzero"`
	Orders []api.Order `json:"orders,omitempty"`

	Outcome Outcome `json:"outcome,omitempty"`
	State   State   `json:"state,omitempty"`
	// Undoes says that it is a rollback which takes back all since its source.
	Undoes bool `json:"undoes,omitempty"`
	// Automatic is as in a mark.
	Automatic bool           `json:"automatic,omitempty"`
	Proof     protocol.Proof `json:"proof,omitzero"`
	// Remedy is what is to follow its rejection.
	Remedy protocol.Goal `json:"remedy,omitempty"`
	// Adopted has the keys of the objects that were there before it.
	Adopted []string `json:"adopted,omitempty"`
}

// Absent is the digest of the input that asks for a release not to be there.
const Absent = "absent"

// Outcome is how an entry's own work has ended.
type Outcome string

// The outcomes.
const (
	UnderWay Outcome = ""
	// Done includes the chart's tests, where they were asked for.
	Done   Outcome = "done"
	Failed Outcome = "failed"
	// FailedEarly has failed before it changed an object, though hooks may have run.
	FailedEarly Outcome = "failed early"
)

// State is what has become of an entry's run.
type State string

// The states.
const (
	// Committed is the state from the start, unless the run is provisional.
	Committed State = ""
	Open      State = "open"
	Undone    State = "undone"
	// Replaced was open when a later entry was committed. It has never passed.
	Replaced State = "replaced"
)

// Object names one of a release's objects.
type Object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	// Kept says that it stays for good. It is listed so that a revision which brings it back knows it.
	Kept bool `json:"kept,omitempty"`
	// UID is that of a StatefulSet's claim, or of what waits for its deletion.
	UID string `json:"uid,omitempty"`
	// Offered names the release that it stays for. It then waits for no deletion.
	Offered string `json:"for,omitempty"`
	// Finalized says that an operator must still be there when it is deleted.
	Finalized bool `json:"finalized,omitempty"`
}

// Party is a run as a ledger sees it.
type Party struct {
	precedence.Turn
	// Provisional says that its entries stay open until it has succeeded everywhere.
	Provisional bool
	// Remedies says that it only cleans up after a failure.
	Remedies bool
	// Stackless says that it is the deploy of one release, with no stack file and no soak.
	Stackless bool
	// Now is by the clock of the run's Temporal.
	Now time.Time
}

// Claim returns the entry's stack and environment.
func (e Entry) Claim() record.Claim { return record.Claim{Stack: e.Stack, Environment: e.Environment} }

// Good reports whether the entry has worked, and nothing has spoken against it since.
func (e Entry) Good() bool { return e.Outcome == Done && e.Proof.Rejection == "" && e.State != Undone }

// By reports whether a run has begun or inherited the entry.
func (e Entry) By(run string) bool { return slices.Contains(e.Runs, run) }

// LastRun returns the newest run that has begun or inherited the entry, if any has.
func (e Entry) LastRun() string {
	if len(e.Runs) == 0 {
		return ""
	}
	return e.Runs[len(e.Runs)-1]
}

func (e Entry) uninstalls() bool { return e.Verb == protocol.VerbUninstall }

func (e Entry) deploys() bool {
	return e.Verb == protocol.VerbInstall || e.Verb == protocol.VerbUpgrade
}

// Last returns the newest entry, or the zero Entry.
func (l *Ledger) Last() Entry {
	if len(l.Entries) == 0 {
		return Entry{}
	}
	return l.Entries[len(l.Entries)-1]
}

// Knows reports whether a record's revision has its entry.
func (l *Ledger) Knows(head record.Head) bool { return l.find(head) != nil }

// Of returns the entry of a record's revision, as it would be made if the ledger has none.
func (l *Ledger) Of(head record.Head) Entry {
	if found := l.find(head); found != nil {
		return *found
	}
	return entryOf(head)
}

func (l *Ledger) find(head record.Head) *Entry {
	for i, e := range l.Entries {
		if e.UID == string(head.Meta.UID) && !e.uninstalls() {
			return &l.Entries[i]
		}
	}
	return nil
}

// positionOf returns that of a revision's entry, or -1. After an uninstall the numbers begin anew, so it is the last.
func positionOf(entries []Entry, revision int) int {
	return lastWhere(entries, func(e Entry) bool { return e.Revision == revision && !e.uninstalls() })
}

func lastWhere(entries []Entry, is func(Entry) bool) int {
	for i, e := range slices.Backward(entries) {
		if is(e) {
			return i
		}
	}
	return -1
}

// Bad reports whether a revision has failed its tests or a soak, whatever its status.
func (l *Ledger) Bad(head record.Head) bool {
	return head.MarkOrEmpty().Tests == record.TestsFailed || l.Of(head).Proof.Rejection != ""
}
