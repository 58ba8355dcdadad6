package workflows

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

// rounds is the rule of a soak: when to sample what, and what the samples come to. It is pure.
type rounds struct {
	protocol.Trial
	*protocol.SoakState
	paces []protocol.Pace
}

// round is one visit to the cluster, after a pause. The last one comes when the time has been served.
type round struct {
	pause  api.Duration
	checks []string
	last   bool
}

func newRounds(trial protocol.Trial, state *protocol.SoakState) rounds {
	health := protocol.Pace{Every: min(max(trial.For/10, minHealthPace), maxHealthPace)}
	r := rounds{trial, state, append([]protocol.Pace{health}, trial.Checks...)}
	for i := len(state.Lanes); i < len(r.paces); i++ {
		if r.Lanes = append(r.Lanes, protocol.Lane{}); i == 0 || r.paces[i].Once {
			r.Lanes[i].Waited = api.Duration(time.Hour) // Only these begin at once: any other sample would still describe the old version.
		}
	}
	for i := range r.paces {
		if r.paces[i].Once {
			r.paces[i].Every = health.Every
		}
	}
	return r
}

// blind reports whether the time that passes proves nothing.
func (r rounds) blind() bool {
	return slices.ContainsFunc(r.Lanes, func(l protocol.Lane) bool {
		return l.Last.Verdict == protocol.VerdictUnknown || l.Last.Verdict == protocol.VerdictStarting
	})
}

func (r rounds) next() round {
	next := round{pause: maxHealthPace}
	for i, lane := range r.Lanes {
		if !lane.Done || !r.paces[i].Once {
			next.pause = min(next.pause, max(r.paces[i].Every-lane.Waited, 0))
		}
	}
	if left := r.For - r.Served; left > 0 && !r.blind() {
		next.pause = min(next.pause, left)
	}
	next.last = r.Served+next.pause >= r.For
	for i, lane := range r.Lanes[1:] {
		pace := r.paces[i+1]
		// A check that has just failed keeps its pace, or it would use up what is tolerated at once.
		closes := next.last && !r.blind() && !lane.Done && lane.Last.Verdict != protocol.VerdictFail
		if (closes || lane.Waited+next.pause >= pace.Every) && (!lane.Done || !pace.Once) {
			next.checks = append(next.checks, pace.Check)
		}
	}
	return next
}

// take counts a round in, which has lasted that long with its pause. It reports whether any check has another verdict than before.
func (r rounds) take(round round, took time.Duration, taken protocol.Samples) (turned bool) {
	passed, wasBlind := min(api.Duration(took), round.pause+roundSlack), r.blind()
	r.Restarts = taken.Restarts
	for i := range r.Lanes {
		lane := &r.Lanes[i]
		at := slices.IndexFunc(taken.Samples, func(s protocol.Sample) bool { return s.Check == r.paces[i].Check })
		if lane.Waited += passed; at >= 0 {
			turned = turned || lane.Last.Verdict != taken.Samples[at].Verdict
			r.count(lane, r.paces[i].Once, taken.Samples[at], round.last)
		}
	}
	if !wasBlind && !r.blind() {
		r.Served += passed
	}
	if r.Verdict == "" && r.Served >= r.For && !slices.ContainsFunc(r.Lanes, func(l protocol.Lane) bool { return !l.Done }) {
		r.Verdict = protocol.VerdictPass
	}
	return turned
}

func (r rounds) count(lane *protocol.Lane, once bool, sample protocol.Sample, last bool) {
	unknowns := lane.Unknowns + 1
	*lane = protocol.Lane{Last: sample, Done: sample.Verdict == protocol.VerdictPass && (last || once)}
	switch sample.Verdict {
	case protocol.VerdictFail:
		if r.Failed++; (r.Failed > r.Failures || once) && r.Verdict != protocol.VerdictFail {
			r.Verdict, r.Cause = protocol.VerdictFail, sample
		}
	case protocol.VerdictUnknown:
		if lane.Unknowns = unknowns; unknowns >= r.Unknowns && r.Verdict == "" {
			r.Verdict, r.Cause = protocol.VerdictUnknown, sample
		}
	}
}

// resume follows a pause for unknown samples.
func (r rounds) resume() {
	r.Verdict, r.Cause = "", protocol.Sample{}
	for i := range r.Lanes {
		if r.Lanes[i].Unknowns > 0 {
			r.Lanes[i].Unknowns, r.Lanes[i].Waited = 0, r.paces[i].Every
		}
	}
}

// progress reads like "4m30s left, until 12:00:00 UTC; errors: pass (result 0.002)".
func (r rounds) progress(now time.Time) string {
	left := time.Duration(max(r.For-r.Served, 0))
	parts := []string{fmt.Sprintf("%s left, until %s", left.Round(time.Second), now.Add(left).UTC().Format(clockTime))}
	if r.blind() {
		parts[0] = left.Round(time.Second).String() + " left, once all is known"
	}
	for _, lane := range r.Lanes {
		if s := lane.Last; s.Text != "" {
			parts = append(parts, fmt.Sprintf("%s: %s (%s)", cmp.Or(s.Check, "health"), s.Verdict, s.Text))
		}
	}
	if r.Failed > 0 {
		parts = append(parts, fmt.Sprintf("%d of %d tolerated failures", r.Failed, r.Failures))
	}
	return strings.Join(parts, "; ")
}

// cause words why a soak has not passed.
func (r rounds) cause() string {
	switch s := r.Cause; {
	case r.Verdict == protocol.VerdictUnknown:
		return fmt.Sprintf("%s is unknown, %d times in a row: %s", cmp.Or(labelled("the check ", s.Check), "the health"), r.Unknowns, s.Text)
	case s.Check == "":
		return "the soak has failed: " + s.Text
	default:
		return fmt.Sprintf("the check %s has failed: %s", s.Check, s.Text)
	}
}

func labelled(label, text string) string {
	if text == "" {
		return ""
	}
	return label + text
}
