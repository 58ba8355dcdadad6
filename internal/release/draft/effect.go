package draft

import (
	"context"

	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Effect is what a run would do to a release, as far as a freeze or a window cares.
type Effect int

// The effects. Only EffectChanges is held.
const (
	// EffectNone also covers running tests, a soak, and a note in the record.
	EffectNone Effect = iota
	EffectResumes
	EffectChanges
)

// Effect tells what a deploy of the input would do, or with no input an uninstall.
func (d *Drafter) Effect(ctx context.Context, in *Input, situation decide.Situation) (Effect, error) {
	newest := situation.History.Newest()
	if in == nil {
		return effectOfUninstall(situation.History), nil
	}
	diagnosis := decide.Deploy(situation, in.Input)
	switch same, err := d.Matches(ctx, in, situation.History, diagnosis); {
	case diagnosis.Standing == decide.Resumable, same && newest.MarkOrEmpty().Tests == record.TestsDue:
		return EffectResumes, nil
	case err != nil, diagnosis.Standing == decide.Overtaken:
		return EffectNone, err
	case !same:
		return EffectChanges, nil
	}
	upkeep, err := d.Upkeep(ctx, situation.History)
	if upkeep.Correct {
		return EffectChanges, err
	}
	return EffectNone, err
}

func effectOfUninstall(history record.History) Effect {
	switch newest := history.Newest(); {
	case len(history.SinceUninstall()) == 0:
		return EffectNone
	case newest.Open() && newest.MarkOrEmpty().Verb == protocol.VerbUninstall:
		return EffectResumes
	}
	return EffectChanges
}
