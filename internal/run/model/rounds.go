package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// The objects' health is looked at ten times in a soak, within these bounds.
	minHealthPace, maxHealthPace = api.Duration(time.Second), api.Duration(30 * time.Second)
	// roundSlack is how much of a round's own time counts. What takes longer has met an outage, in which nothing was seen.
	roundSlack = api.Duration(time.Second)
)

// Rounds is the rule of a soak: when to sample what, and what the samples come to.
type Rounds struct {
	protocol.Trial
	*protocol.SoakState
	// Paces has that of the health first, and then those of the checks.
	Paces []protocol.Pace
}

// Round is one visit to the cluster, after a pause. The last one comes when the time has been served.
type Round struct {
	Pause  api.Duration
	Checks []string
	last   bool
}

// NewRounds goes on from a state, which it changes.
func NewRounds(trial protocol.Trial, state *protocol.SoakState) Rounds {
	health := protocol.Pace{Every: min(max(trial.For/10, minHealthPace), maxHealthPace)}
	r := Rounds{trial, state, append([]protocol.Pace{health}, trial.Checks...)}
	for i := len(state.Lanes); i < len(r.Paces); i++ {
		r.Lanes = append(r.Lanes, protocol.Lane{})
		if i == 0 || r.Paces[i].Once {
			r.Lanes[i].Waited = api.Duration(time.Hour) // Only these begin at once: any other sample would still describe the old version.
		}
	}
	for i := range r.Paces {
		if r.Paces[i].Once {
			r.Paces[i].Every = health.Every
		}
	}
	return r
}

// blind reports whether the time that passes proves nothing.
func (r Rounds) blind() bool {
	return slices.ContainsFunc(r.Lanes, func(l protocol.Lane) bool {
		return l.Last.Verdict == protocol.VerdictUnknown || l.Last.Verdict == protocol.VerdictStarting
	})
}

// Next returns the round to take.
func (r Rounds) Next() Round {
	next := Round{Pause: maxHealthPace}
	for i, lane := range r.Lanes {
		if !lane.Done || !r.Paces[i].Once {
			next.Pause = min(next.Pause, max(r.Paces[i].Every-lane.Waited, 0))
		}
	}
	if left := r.For - r.Served; left > 0 && !r.blind() {
		next.Pause = min(next.Pause, left)
	}
	next.last = r.Served+next.Pause >= r.For
	for i, lane := range r.Lanes[1:] {
		pace := r.Paces[i+1]
		// A check that has just failed keeps its pace, or it would use up what is tolerated at once. So does one that has had no sample.
		closes := next.last && !r.blind() && !lane.Done && lane.Last.Verdict != protocol.VerdictFail && lane.Last.Verdict != ""
		if (closes || lane.Waited+next.Pause >= pace.Every) && (!lane.Done || !pace.Once) {
			next.Checks = append(next.Checks, pace.Check)
		}
	}
	return next
}

// Take counts a round in, which has lasted that long with its pause. It reports whether any check has another verdict than before.
func (r Rounds) Take(round Round, took time.Duration, taken protocol.Samples) (turned bool) {
	passed, wasBlind := min(api.Duration(took), round.Pause+roundSlack), r.blind()
	r.Seen = taken.Seen
	for i := range r.Lanes {
		lane := &r.Lanes[i]
		at := slices.IndexFunc(taken.Samples, func(s protocol.Sample) bool { return s.Check == r.Paces[i].Check })
		lane.Waited += passed
		if at >= 0 {
			turned = turned || lane.Last.Verdict != taken.Samples[at].Verdict
			r.count(lane, r.Paces[i].Once, taken.Samples[at], round.last)
		}
	}
	if !wasBlind && !r.blind() {
		r.Served += passed
		// One good sample between unknown ones proves no stretch of time, and so must not put the pause off.
		for i := range r.Lanes {
			r.Lanes[i].Unknowns, r.Lanes[i].ByTurns = 0, false
		}
	}
	if r.Verdict == "" && r.Served >= r.For && !slices.ContainsFunc(r.Lanes, func(l protocol.Lane) bool { return !l.Done }) {
		r.Verdict = protocol.VerdictPass
	}
	return turned
}

func (r Rounds) count(lane *protocol.Lane, once bool, sample protocol.Sample, last bool) {
	lane.Last, lane.Waited, lane.Done = sample, 0, sample.Verdict == protocol.VerdictPass && (last || once)
	lane.ByTurns = lane.Unknowns > 0 && (lane.ByTurns || sample.Verdict != protocol.VerdictUnknown)
	switch sample.Verdict {
	case protocol.VerdictFail:
		r.Failed++
		if (r.Failed > r.Failures || once || sample.Check == "") && r.Verdict != protocol.VerdictFail {
			r.Verdict, r.Cause = protocol.VerdictFail, sample
		}
	case protocol.VerdictUnknown:
		lane.Unknowns++
		if lane.Unknowns >= r.Unknowns && r.Verdict == "" {
			r.Verdict, r.Cause = protocol.VerdictUnknown, sample
		}
	}
}

// resume follows a pause for unknown samples.
func (r Rounds) resume() {
	r.Verdict, r.Cause = "", protocol.Sample{}
	for i := range r.Lanes {
		if r.Lanes[i].Unknowns > 0 {
			r.Lanes[i].Unknowns, r.Lanes[i].Waited = 0, r.Paces[i].Every
		}
	}
}

// Progress reads like "4m30s left, until 12:00:00 UTC; errors: pass (result 0.002)".
func (r Rounds) Progress(now time.Time) string {
	left := time.Duration(max(r.For-r.Served, 0))
	parts := []string{fmt.Sprintf("%s left, until %s", left.Round(time.Second), now.Add(left).UTC().Format(ClockTime))}
	if r.blind() {
		parts[0] = left.Round(time.Second).String() + " left, once all is known"
	}
	for _, lane := range r.Lanes {
		if s := lane.Last; s.Text != "" {
			parts = append(parts, fmt.Sprintf("%s: %s (%s)", cmp.Or(s.Check, "health"), s.Verdict, protocol.OneLine(s.Text, 400)))
		}
	}
	if r.Failed > 0 {
		parts = append(parts, fmt.Sprintf("%d of %d tolerated failures", r.Failed, r.Failures))
	}
	return strings.Join(parts, "; ")
}

// cause words why a soak has not passed.
func (r Rounds) cause() string {
	switch s := r.Cause; {
	case r.Verdict == protocol.VerdictUnknown:
		how := "in a row"
		if slices.ContainsFunc(r.Lanes, func(l protocol.Lane) bool { return l.Last.Check == s.Check && l.ByTurns }) {
			how = "with no time proven in between"
		}
		return fmt.Sprintf("%s is unknown, %d times %s: %s", cmp.Or(protocol.Labelled("the check ", s.Check), "the health"), r.Unknowns, how, s.Text)
	case s.Check == "":
		return "the soak has failed: " + s.Text
	default:
		return fmt.Sprintf("the check %s has failed: %s", s.Check, s.Text)
	}
}
