package protocol

import (
	"slices"

	"github.com/helmflow/helmflow/api"
)

// Vetted is what a cluster's ledgers say of a run's input, before any wave.
type Vetted struct {
	// Stamp is as in Run.
	Stamp uint64 `json:"stamp,omitempty"`
	// Open says that some release has an open entry, and Owes that the remedy of some rejection is unfinished.
	Open bool `json:"open,omitempty"`
	Owes bool `json:"owes,omitempty"`
	// Refusals has some of the releases that must not ship, first those that have failed on this very cluster.
	Refusals []Refusal `json:"refusals,omitempty"`
	// Mended names the newest of the rejected sets that the run no longer asks for in whole.
	Mended []string `json:"mended,omitempty"`
}

// LiftCopies takes each copy of a rejection out of the clusters' answers whose set is mended on any of them, or is
// known to be. The cluster then has that set among its mended ones.
func LiftCopies(answers []*Vetted, known []string) {
	mended := map[string]bool{}
	for _, answer := range append(slices.Clip(answers), &Vetted{Mended: known}) {
		for _, set := range answer.Mended {
			mended[set] = true
		}
	}
	for _, answer := range answers {
		answer.Refusals = slices.DeleteFunc(answer.Refusals, func(refusal Refusal) bool {
			lifted := refusal.Copy && mended[refusal.Set]
			if lifted && !slices.Contains(answer.Mended, refusal.Set) {
				answer.Mended = append(answer.Mended, refusal.Set)
			}
			return lifted
		})
	}
}

// Refusal is a rejection that stands against a release's input.
type Refusal struct {
	Release string `json:"release"`
	Message string `json:"message"`
	// Why is the rejection's own cause, and Set names it.
	Why string `json:"why"`
	Set string `json:"set,omitempty"`
	// Copy says that the set has failed on another cluster. Such a one is lifted if the set is mended anywhere.
	Copy bool `json:"copy,omitempty"`
}

// Scope says which entries of a ledger a run's verdict bears on. Those that it has begun or inherited, and that
// are open, always belong to it.
type Scope struct {
	Run string `json:"run"`
	// Committed adds the run's committed entries, and Open the open ones of earlier runs.
	Committed bool `json:"committed,omitempty"`
	Open      bool `json:"open,omitempty"`
	// Owed narrows it to the releases whose remedy somebody has begun.
	Owed bool `json:"owed,omitempty"`
}

// Condemnation is a run's word against its input.
type Condemnation struct {
	// Rejection is why. It is empty if the input may ship again.
	Rejection string `json:"rejection,omitempty"`
	// Repeats says that an earlier run has found that out, and Set is then the name that it has given.
	Repeats bool   `json:"repeats,omitempty"`
	Set     string `json:"set,omitempty"`
	// Copy says that neither a soak of this cluster has, nor a person who has seen it run there.
	Copy bool `json:"copy,omitempty"`
	// Asked says that a person has rejected it, and so also what the run had yet to try.
	Asked bool `json:"asked,omitempty"`
	// Culprit is the release whose own soak has, if nothing else speaks against the input. It is then all of the set.
	Culprit string `json:"culprit,omitempty"`
}

// Foresees reports whether the word also bears on what the run would have changed.
func (c Condemnation) Foresees() bool { return !c.Repeats && (c.Copy || c.Asked) }

// Undo turns a rollout's StackInput into that of the Stack which takes its work back.
type Undo struct {
	// Deploy is the Stack whose work it is.
	Deploy Execution `json:"deploy,omitzero"`
	// Phase and Message are how the cluster had ended.
	Phase   api.Phase `json:"phase"`
	Message string    `json:"message,omitempty"`
	Scope   Scope     `json:"scope,omitzero"`
	Condemnation
}

// UndoInput is the input of RecordRejection and FindUndoable.
type UndoInput struct {
	CheckInput
	Scope Scope `json:"scope"`
	Condemnation
	// Remedy is set if an undoing is to follow.
	Remedy Goal `json:"remedy,omitempty"`
}

// Undoable is a release that is to be taken back. It has a Target, unless it Stays for that reason.
type Undoable struct {
	Release string `json:"release"`
	Target
	// Uninstalls says that an uninstall is to be finished in place of a rollback.
	Uninstalls bool   `json:"uninstalls,omitempty"`
	Stays      string `json:"stays,omitempty"`
	// Moved says that the reason is a newer change, which may rely on what the release needs.
	Moved bool `json:"moved,omitempty"`
	// Unproven says that the target has never passed the soaks that the release has.
	Unproven bool `json:"unproven,omitempty"`
}

// Committed is the output of Commit.
type Committed struct {
	Remarks
	// Lost says why a release does not hold what the run has given it, if one does not.
	Lost string `json:"lost,omitempty"`
}

// Reserved is the output of Reserve.
type Reserved struct {
	// Stamp is as in Run.
	Stamp uint64 `json:"stamp,omitempty"`
}
