package workflows

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// findHold applies the real rule to the clock that skips.
func (s *script) findHold(in protocol.HoldInput) (protocol.HoldResult, error) {
	calendar, err := hold.Read(in.Call.Rules.Windows)
	return protocol.HoldResult{Hold: hold.Decide(s.Now(), calendar, nil)}, err
}

func (s *script) preview(in protocol.PreviewInput) (protocol.ClusterPreview, error) {
	seen := protocol.ClusterPreview{Marks: s.marks}
	if s.marks == nil {
		seen.Marks = []string{"one"}
	}
	for _, mark := range seen.Marks {
		seen.Changes = append(seen.Changes, api.Change{Release: "n/" + mark, Action: "upgrade"})
	}
	held, err := s.findHold(protocol.HoldInput{Call: in.Call})
	seen.Hold = held.Hold
	return seen, err
}

var office = &api.Windows{
	TimeZone: "Europe/Berlin", Allow: []api.Period{{Days: []string{"Mon", "Tue", "Wed", "Thu"}, From: "09:00", To: "16:00"}},
	Deny: []api.Period{{From: "2026-12-20", To: "2027-01-04", Reason: "year-end"}},
}

func scriptAt(t *testing.T, moment string) *script {
	start, err := time.Parse(time.RFC3339, moment)
	require.NoError(t, err)
	s := newScript()
	s.SetStartTime(start)
	return s
}

func TestAStackSleepsUntilItsWindowOpensAndThenFinishes(t *testing.T) {
	for name, c := range map[string]struct {
		start     string
		restraint protocol.Restraint
		cancel    time.Duration
		waits     time.Duration
		cause     string
	}{
		"inside, and past its end": {start: "2027-01-05T15:30:00+01:00"},
		"over night":               {start: "2027-01-05T16:00:00+01:00", waits: 17 * time.Hour},
		"into summer time":         {start: "2027-03-27T09:00:00+01:00", waits: 47 * time.Hour},
		"into winter time":         {start: "2027-10-30T09:00:00+02:00", waits: 49 * time.Hour},
		"deny wins":                {start: "2026-12-21T09:00:00+01:00", waits: 15 * 24 * time.Hour},
		"an override":              {start: "2026-12-21T09:00:00+01:00", restraint: protocol.Restraint{Override: &api.Signal{Reason: "hotfix"}}},
		"it may not wait":          {start: "2026-12-21T09:00:00+01:00", restraint: protocol.Restraint{NoWait: true}, cause: "closed (year-end) until Tue 2027-01-05 09:00 CET"},
		"a cancel ends the sleep":  {start: "2026-12-21T09:00:00+01:00", cancel: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			s := scriptAt(t, c.start)
			if c.cancel > 0 {
				s.signalAfter(c.cancel, api.SignalCancel, "")
			}
			begin, in := s.Now(), protocol.StackInput{Restraint: c.restraint, Windows: office, Nodes: []protocol.Node{{ID: "n/db"}, {ID: "n/api", Needs: []int{0}}}}
			result, started, err := s.stack(t, in, map[string]fate{"n/db": {10 * time.Hour, api.PhaseDeployed}, "n/api": {time.Minute, api.PhaseDeployed}})
			require.NoError(t, err)
			if c.cause != "" || c.cancel > 0 {
				require.Empty(t, started)
				require.Equal(t, api.PhaseCancelled, result.Phase)
				require.Contains(t, result.Cause, c.cause)
				require.Equal(t, c.cancel, s.Now().Sub(begin).Round(time.Minute))
				return
			}
			require.Equal(t, []time.Duration{c.waits, c.waits + 10*time.Hour}, []time.Duration{started["n/db"].Round(time.Minute), started["n/api"].Round(time.Minute)})
		})
	}
}

func TestAnApprovalHoldsForWhatWasShown(t *testing.T) {
	type event struct {
		hour          int
		name, payload string
	}
	const approve, reject, becomes = api.SignalApprove, api.SignalReject, "the cluster changes"
	for name, c := range map[string]struct {
		marks   []string
		skips   bool
		windows *api.Windows
		events  []event
		want    string
	}{
		"it would do more":           {events: []event{{1, becomes, "one two"}, {2, approve, ""}, {3, "approve-wave-1-showing-2", ""}}, want: "a deployed from 3h0m0s"},
		"a page that is out of date": {events: []event{{1, becomes, "two"}, {2, "approve-wave-1", ""}, {3, "approve-wave-1", ""}, {4, approve, ""}}, want: "a cancelled"},
		"by its own name":            {events: []event{{1, "approve-wave-1", ""}}, want: "a deployed from 1h0m0s"},
		"rejected by its own name":   {events: []event{{1, "reject-wave-1", ""}, {2, "approve-wave-1", ""}}, want: "a cancelled"},
		"it would do less":           {marks: []string{"one", "two"}, events: []event{{1, becomes, "two"}, {2, approve, ""}}, want: "a deployed from 2h0m0s"},
		"a late copy of the first":   {events: []event{{1, becomes, "two"}, {2, approve, `{"wave":1,"preview":1}`}, {3, approve, `{"wave":1,"preview":1}`}}, want: "a cancelled"},
		"nothing to do still asks":   {marks: []string{}, want: "a cancelled"},
		"unless the stack says so":   {marks: []string{}, skips: true, want: "a deployed from 0s"},
		"something to do asks then":  {skips: true, want: "a cancelled"},
		"a rejection is final":       {events: []event{{1, reject, ""}, {1, approve, `{"wave":1}`}}, want: "a cancelled"},
		"it waits for its window":    {windows: office, events: []event{{1, approve, ""}}, want: "a deployed from 13h0m0s"},
		"and is looked at again":     {windows: office, events: []event{{1, approve, ""}, {2, becomes, "two"}, {15, approve, `{"wave":1}`}}, want: "a deployed from 15h0m0s"},
		"and can be rejected still":  {windows: office, events: []event{{1, approve, ""}, {2, reject, ""}}, want: "a cancelled"},
	} {
		t.Run(name, func(t *testing.T) {
			s, in := scriptAt(t, "2027-01-05T20:00:00+01:00"), waves("? a")
			s.marks, in.SkipUnchanged, in.Windows = c.marks, c.skips, c.windows
			for _, e := range c.events {
				if e.name == becomes {
					s.RegisterDelayedCallback(func() { s.marks = strings.Fields(e.payload) }, time.Duration(e.hour)*time.Hour)
				} else {
					s.signalAfter(time.Duration(e.hour)*time.Hour, e.name, e.payload)
				}
			}
			_, clusters := s.rollout(t, in, nil)
			require.Equal(t, []string{c.want}, clusters)
		})
	}
}

func TestAClusterThatWaitsOverNightIsLookedAtAgain(t *testing.T) {
	for name, c := range map[string]struct {
		marks, answer, payload, want string
	}{
		"as it was shown":      {marks: "one", want: "deployed: a from 0s, b from 18h0m0s, c from 20h0m0s"},
		"approved again":       {marks: "two", answer: api.SignalApprove, payload: `{"preview": 2}`, want: "cancelled: a from 0s, b from 19h0m0s"},
		"the first approval":   {marks: "two", answer: api.SignalApprove, payload: `{"preview": 1}`, want: "cancelled: a from 0s"},
		"rejected":             {marks: "two", answer: api.SignalReject, want: "cancelled: a from 0s"},
		"its cluster is ended": {marks: "two", answer: api.SignalCancel, payload: `{"cluster": "b"}`, want: "cancelled: a from 0s"},
	} {
		t.Run(name, func(t *testing.T) {
			s, in := scriptAt(t, "2027-01-05T15:00:00+01:00"), waves("? a b c")
			in.Run.ID, in.Windows, in.Waves[0].MaxParallel = "run", office, 1
			s.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: in.Run.ID})
			require.NoError(t, s.SetMemoOnStart(map[string]any{protocol.MemoRun: protocol.Memo{Run: in.Run}}))
			for i := range in.Waves[0].Stacks {
				stack := &in.Waves[0].Stacks[i]
				stack.Operation, stack.Policies, stack.Nodes, stack.Cluster.ID = api.OperationDeploy, []api.Policy{{}}, []protocol.Node{{ID: "n/" + stack.Cluster.Name}}, stack.Cluster.Name
			}
			declare(s, protocol.FindWorker, findWorker)
			deploys := fate{2 * time.Hour, api.PhaseDeployed}
			started := s.fakeReleases(t, map[string]fate{"n/a": deploys, "n/b": deploys, "n/c": deploys})
			s.signalAfter(time.Second, api.SignalApprove, "")
			s.RegisterDelayedCallback(func() { s.marks = []string{c.marks} }, 5*time.Hour)
			if c.answer != "" {
				s.signalAfter(19*time.Hour, c.answer, c.payload)
			}
			s.ExecuteWorkflow(protocol.RolloutWorkflow, in)
			var result protocol.Result
			require.True(t, outcome.Of(s.GetWorkflowResult(&result), &result), s.GetWorkflowError())
			var starts []string
			for _, id := range slices.Sorted(maps.Keys(started)) {
				starts = append(starts, fmt.Sprint(id[2:], " from ", started[id].Round(time.Hour)))
			}
			require.Equal(t, c.want, string(result.Phase)+": "+strings.Join(starts, ", "))
		})
	}
}
