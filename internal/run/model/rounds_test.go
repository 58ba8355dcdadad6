package model

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestWhatSamplesComeTo(t *testing.T) {
	verdicts := map[byte]protocol.Verdict{
		'p': protocol.VerdictPass, 'f': protocol.VerdictFail, 'u': protocol.VerdictUnknown, 'r': protocol.VerdictRunning, 's': protocol.VerdictStarting,
	}
	// The soak takes two minutes. The check is sampled every 30 s and the health every 12 s; after their letters they pass.
	for name, c := range map[string]struct {
		check, health string
		job           bool
		failures      int
		outage, every time.Duration
		want          protocol.Verdict
		at            time.Duration
	}{
		"all passes":                               {want: protocol.VerdictPass, at: 120 * time.Second},
		"the first sample waits for its turn":      {check: "f", want: protocol.VerdictFail, at: 30 * time.Second},
		"so it does in a soak that is shorter":     {every: 5 * time.Minute, want: protocol.VerdictPass, at: 5 * time.Minute},
		"the last sample counts":                   {check: "pppf", want: protocol.VerdictFail, at: 120 * time.Second},
		"a failure is tolerated":                   {check: "pf", failures: 1, want: protocol.VerdictPass, at: 120 * time.Second},
		"a second one is not":                      {check: "fpf", failures: 1, want: protocol.VerdictFail, at: 90 * time.Second},
		"a soak never ends on a tolerated failure": {check: "pppf", failures: 1, want: protocol.VerdictPass, at: 150 * time.Second},
		"unknown samples in a row pause it":        {check: "uuuu", want: protocol.VerdictUnknown, at: 120 * time.Second},
		"unknown time is not served":               {check: "uu", want: protocol.VerdictPass, at: 186 * time.Second},
		"lost health fails":                        {health: "ppf", want: protocol.VerdictFail, at: 24 * time.Second},
		"new pods only stop the clock":             {health: "sssss", want: protocol.VerdictPass, at: 174 * time.Second},
		"an outage is not served":                  {outage: time.Hour, want: protocol.VerdictPass, at: time.Hour + 119*time.Second},
		"a job runs beside the clock":              {job: true, check: "rrr", want: protocol.VerdictPass, at: 120 * time.Second},
		"a job is waited for":                      {job: true, check: strings.Repeat("r", 15), want: protocol.VerdictPass, at: 180 * time.Second},
		"a failed job is final, tolerance or not":  {job: true, check: "rf", failures: 5, want: protocol.VerdictFail, at: 12 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			r := NewRounds(protocol.Trial{
				For: api.Duration(2 * time.Minute), Failures: c.failures, Unknowns: 4,
				Checks: []protocol.Pace{{Check: "c", Every: api.Duration(cmp.Or(c.every, 30*time.Second)), Once: c.job}},
			}, &protocol.SoakState{})
			next := func(letters *string, check string) protocol.Sample {
				verdict := verdicts[cmp.Or(*letters, "p")[0]]
				*letters = (*letters)[min(len(*letters), 1):]
				return protocol.Sample{Check: check, Verdict: verdict}
			}
			var now time.Duration
			for n := 0; r.Verdict == "" && n < 1000; n++ {
				round := r.Next()
				taken := protocol.Samples{Samples: []protocol.Sample{next(&c.health, "")}}
				if len(round.Checks) > 0 {
					taken.Samples = append(taken.Samples, next(&c.check, "c"))
				}
				took := time.Duration(round.Pause) + c.outage
				now, c.outage = now+took, 0
				r.Take(round, took, taken)
			}
			require.Equal(t, c.want, r.Verdict)
			require.Equal(t, c.at, now)
		})
	}
}

func TestASoakEndsOrPausesWhateverItsChecksSayByTurns(t *testing.T) {
	verdicts := rapid.SampledFrom([]protocol.Verdict{protocol.VerdictPass, protocol.VerdictUnknown})
	rapid.Check(t, func(t *rapid.T) {
		trial, turns := protocol.Trial{For: api.Duration(10 * time.Second), Unknowns: 4}, map[string][]protocol.Verdict{}
		for _, name := range []string{"", "a", "b"} {
			turns[name] = rapid.SliceOfN(verdicts, 1, 4).Draw(t, "turns")
			if every := api.Duration(rapid.IntRange(1, 4).Draw(t, "every")) * api.Duration(time.Second); name != "" {
				trial.Checks = append(trial.Checks, protocol.Pace{Check: name, Every: every})
			}
		}
		r, taken := NewRounds(trial, &protocol.SoakState{}), map[string]int{}
		for n := 0; r.Verdict == ""; n++ {
			require.Less(t, n, 500)
			round, samples := r.Next(), protocol.Samples{}
			for _, name := range append(round.Checks, "") {
				samples.Samples = append(samples.Samples, protocol.Sample{Check: name, Verdict: turns[name][taken[name]%len(turns[name])]})
				taken[name]++
			}
			r.Take(round, time.Duration(round.Pause), samples)
		}
	})
}
