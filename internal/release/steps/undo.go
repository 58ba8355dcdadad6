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

// Undoable returns what undoing the run takes for the release, which has no name if that is nothing. It records the rejection first,
// so that no run ships the input again while the undoing is under way, or after it has been cut short.
func Undoable(ctx context.Context, a *Attempt, undo protocol.Undo) (protocol.Undoable, error) {
	v := a.drafter.View
	history, err := a.Store.History(ctx)
	undoing := decide.Undo(history, append([]string{v.Run.ID}, undo.Forebears...))
	switch {
	case err != nil, undoing == decide.Undoing{}:
		return protocol.Undoable{}, err
	case undoing.Moved != "":
		return protocol.Undoable{Release: v.Spec.ID(), Stays: undoing.Moved, Moved: true}, nil
	}
	last, _ := history.Find(undoing.Last)
	proof := last.MarkOrEmpty().Proof
	proof.Rejection = cmp.Or(proof.Rejection, undo.Rejection)
	if err := a.setProof(ctx, last, proof); err != nil {
		return protocol.Undoable{}, err
	}
	found := protocol.Undoable{Release: v.Spec.ID(), Target: protocol.Target{Expect: undoing.Last}}
	if found.Revision, err = v.LastGood(ctx, history.Before(undoing.First)); found.Revision == 0 {
		found.Stays = fmt.Sprintf("it has no earlier good revision; to remove it: helmflow remediate %s --action uninstall", v.Spec.ID())
	}
	return found, err
}
