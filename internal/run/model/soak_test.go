package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestASoakRemovesItsJobsHoweverItEnds(t *testing.T) {
	superseded := Ending{Phase: api.PhaseSuperseded}
	judged := func(k *Soak, recorded Ending) {
		k.sampled(protocol.SoakState{Verdict: protocol.VerdictPass}, Ending{})
		k.Task().Job().End(recorded)
	}
	for name, c := range map[string]struct {
		end  func(*Soak)
		want api.Phase
	}{
		"it passes":                   {func(k *Soak) { judged(k, Ending{}) }, ""},
		"its verdict comes too late":  {func(k *Soak) { judged(k, superseded) }, api.PhaseSuperseded},
		"a sample finds it overtaken": {func(k *Soak) { k.Task().Job().End(superseded) }, api.PhaseSuperseded},
		"it is cancelled":             {func(k *Soak) { k.Stop(Ending{Phase: api.PhaseCancelled}) }, api.PhaseCancelled},
		"nobody ends its pause": {func(k *Soak) {
			k.sampled(protocol.SoakState{Verdict: protocol.VerdictUnknown}, Ending{})
			k.Advance(time.Now())
			k.Advance(k.Until)
		}, api.PhaseInterrupted},
	} {
		k := NewSoak(protocol.Call{}, protocol.Trial{Checks: []protocol.Pace{{Check: "journey", Once: true}}})
		c.end(&k)
		job := k.Task().Job()
		require.Equal(t, protocol.RemoveJobs.Name, job.Name, name)
		job.End(Ending{Phase: api.PhaseFailed})
		require.Equal(t, SoakEnded, k.Stage, name)
		require.Equal(t, c.want, k.Outcome.Phase, name)
	}
}
