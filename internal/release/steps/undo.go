package steps

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Forebear returns the earlier run that has shipped this run's input to the release, and has not seen it through: it was cut
// short, or the input was rejected. A CI job that is retried goes on with that run's work, and so must be able to undo it.
func Forebear(ctx context.Context, a *Attempt) (string, error) {
	run := a.drafter.Run.ID
	history, err := a.Store.History(ctx)
	takenUp := func(head record.Head) bool {
		mark := head.MarkOrEmpty()
		proven := (mark.Proof.Own || a.drafter.Spec.Soak == nil) && (mark.Proof.Wave || a.drafter.WaveSoak == nil)
		resumed := mark.Owner.Run == run && mark.Round == 0
		return mark.Run != "" && mark.Run != run && mark.Verb != protocol.VerbRollback && (mark.Proof.Rejection != "" || resumed || mark.Proof.Due && !proven)
	}
	if err != nil || !slices.ContainsFunc(history, takenUp) {
		return "", err
	}
	wanted, err := a.drafter.Input(ctx, protocol.Chart{})
	if err != nil {
		return "", err
	}
	if head := decide.LastOf(history, wanted.Input); takenUp(head) {
		return head.Mark.Run, nil
	}
	return "", nil
}

// Remembered is what a release's records say of a run's input.
type Remembered struct {
	decide.Change
	// Last is the mark of the revision that last had the input, and Refusal the error of a deploy that lifts nothing.
	Last    record.Mark
	Refusal error
}

// HasRejection reports whether any input of the release is rejected. It fetches no chart.
func HasRejection(ctx context.Context, a *Attempt) (bool, error) {
	history, err := a.Store.History(ctx)
	return slices.ContainsFunc(history, func(head record.Head) bool { return head.MarkOrEmpty().Proof.Rejection != "" }), err
}

// Remember reads the release's input. One that cannot be read yet, as it needs a dependency's Secret, counts as no change.
func Remember(ctx context.Context, a *Attempt) (Remembered, error) {
	history, err := a.Store.History(ctx)
	wanted, unread := a.drafter.Input(ctx, protocol.Chart{})
	if cmp.Or(err, unread) != nil {
		return Remembered{}, err
	}
	change := decide.ChangeOf(a.drafter.Spec.ID(), history, wanted.Input, a.drafter.WaveSoak != nil)
	return Remembered{change, decide.LastOf(history, wanted.Input).MarkOrEmpty(), decide.Rejected(history, wanted.Input)}, nil
}

func (a *Attempt) undoing(ctx context.Context, undo protocol.Undo) (record.History, decide.Undoing, error) {
	history, err := a.Store.History(ctx)
	return history, decide.Undo(history, append([]string{a.drafter.Run.ID}, undo.Forebears...)), err
}

// Shipped returns the change that undoing the run would take back.
func Shipped(ctx context.Context, a *Attempt, undo protocol.Undo) (decide.Change, error) {
	history, undoing, err := a.undoing(ctx, undo)
	if last, found := history.Find(undoing.Last); found {
		return decide.Change{Release: a.drafter.Spec.ID(), Digest: last.MarkOrEmpty().Digest}, err
	}
	return decide.Change{}, err
}

// Reject records the rejection on what undoing the run would take back, unless that has one.
func Reject(ctx context.Context, a *Attempt, undo protocol.Undo, together string) error {
	history, undoing, err := a.undoing(ctx, undo)
	last, found := history.Find(undoing.Last)
	proof := last.MarkOrEmpty().Proof
	if err != nil || !found || proof.Rejection != "" {
		return err
	}
	proof.Rejection, proof.Together = undo.Rejection, together
	return a.setProof(ctx, last, proof)
}

// Undoable returns what undoing the run takes for the release, which has no name if that is nothing.
func Undoable(ctx context.Context, a *Attempt, undo protocol.Undo) (protocol.Undoable, error) {
	v := a.drafter.View
	history, undoing, err := a.undoing(ctx, undo)
	switch {
	case err != nil, undoing == decide.Undoing{}:
		return protocol.Undoable{}, err
	case undoing.Moved != "":
		return protocol.Undoable{Release: v.Spec.ID(), Stays: undoing.Moved, Moved: true}, nil
	}
	found := protocol.Undoable{Release: v.Spec.ID(), Target: protocol.Target{Expect: undoing.Last}}
	if found.Revision, err = v.LastGood(ctx, history.Before(undoing.First)); found.Revision == 0 {
		found.Stays = fmt.Sprintf("it has no earlier good revision; to remove it: helmflow remediate %s --cluster %s --action uninstall", v.Spec.ID(), v.Entry)
	}
	target, _ := history.Find(found.Revision)
	proof := target.MarkOrEmpty().Proof
	found.Unproven = proof.Due && !proof.Own && !proof.Wave
	return found, err
}
