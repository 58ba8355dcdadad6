package grant

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

var runStart = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

// deploying returns the grant of the run "mine", which deploys shop/app and takes failures back.
func deploying(t *testing.T, approvals ...policy.Approval) (*Grant, *policy.Policy) {
	t.Helper()
	p := &policy.Policy{Identities: []policy.Identity{{Name: "dev", May: []policy.Right{policy.Deploy}}}, Approvals: approvals}
	input := &protocol.StackInput{
		Operation: api.OperationDeploy, Nodes: []protocol.Node{{ID: "shop/app"}}, Besides: []string{"shop-data"},
		Policies: []api.Policy{{OnUpgradeFailure: api.FailureRollback}},
	}
	request := protocol.Request{Run: protocol.Run{ID: "mine", Stack: "shop"}, Input: input, Undoes: true}
	g, err := Admit(p, request, []policy.Who{p.Identities[0].Who("")}, []string{"shop"})
	require.NoError(t, err)
	g.Started = runStart
	return g, p
}

// madeBy returns a release whose revision 2 the first of some runs has made, and the others have inherited.
func madeBy(started time.Time, runs ...string) (record.History, *ledger.Ledger) {
	mark := &record.Mark{}
	mark.Owner.Run, mark.Owner.RunStarted = runs[0], started
	entry := ledger.Entry{Revision: 2, Verb: protocol.VerbUpgrade, Runs: runs}
	return record.History{{Revision: 2, Mark: mark}}, &ledger.Ledger{Entries: []ledger.Entry{entry}}
}

func factsOf(history record.History, books *ledger.Ledger) Facts {
	return Facts{
		Records: func() (record.History, *ledger.Ledger, error) { return history, books, nil },
		Undoable: func(protocol.Scope) (protocol.Undoable, error) {
			return protocol.Undoable{Target: protocol.Target{Revision: 1}}, nil
		},
	}
}

func lockStep(goal protocol.Goal, target protocol.Target) *protocol.LockStep {
	return &protocol.LockStep{Call: protocol.Call{}.For("shop/app"), Goal: goal, Target: target}
}

func TestOnlyARetryOfTheRunsOwnRevisionPassesAFreeze(t *testing.T) {
	g, p := deploying(t)
	everywhere := &protocol.Heed{Besides: []string{"shop-data"}}
	for name, c := range map[string]struct {
		facts         Facts
		claimed, want *protocol.Heed
	}{
		"its own":              {facts: factsOf(madeBy(runStart, "mine"))},
		"inherited":            {facts: factsOf(madeBy(runStart, "other", "mine")), want: everywhere},
		"of a namesake":        {facts: factsOf(madeBy(runStart.Add(-time.Hour), "mine")), want: everywhere},
		"with a narrowed look": {facts: factsOf(madeBy(runStart, "other")), claimed: &protocol.Heed{Near: true}, want: everywhere},
	} {
		step := lockStep(protocol.GoalDeploy, protocol.Target{Expect: 2})
		step.Heed = c.claimed
		require.NoError(t, g.Lock(p, step, c.facts), name)
		require.Equal(t, c.want, step.Heed, name)
	}
}

func TestAFailurePolicyTakesBackOthersWorkOnlyInAnApprovedUndoing(t *testing.T) {
	own, others := factsOf(madeBy(runStart, "mine")), factsOf(madeBy(runStart, "other"))
	undoing := protocol.Target{Revision: 1, Undoes: protocol.Scope{Run: "mine", Open: true}}
	unapproved := []policy.Approval{{Count: 1}}
	for name, c := range map[string]struct {
		approvals []policy.Approval
		facts     Facts
		target    protocol.Target
		want      error
	}{
		"its own failure":          {approvals: unapproved, facts: own},
		"another's failure":        {facts: others, want: errUnordered},
		"what is open":             {facts: others, target: undoing},
		"what is open, unapproved": {approvals: unapproved, facts: others, target: undoing, want: errUnordered},
		"what is committed": {
			facts: own, target: protocol.Target{Revision: 1, Undoes: protocol.Scope{Run: "mine", Committed: true}}, want: errUnordered,
		},
	} {
		g, p := deploying(t, c.approvals...)
		require.Equal(t, c.want, g.Lock(p, lockStep(protocol.GoalRollback, c.target), c.facts), name)
	}
}

func TestARequestServesOneUninstallAndOneRun(t *testing.T) {
	g, p := deploying(t)
	uninstall := protocol.Decision{Work: protocol.WorkClaim, Verb: protocol.VerbUninstall, Begins: true}
	history, books := madeBy(runStart, "other")
	require.NoError(t, g.Spent(p, "shop/app", uninstall, history, books))
	books.Entries = append(books.Entries, ledger.Entry{Verb: protocol.VerbUninstall, Outcome: ledger.Done, Runs: []string{"mine"}})
	require.ErrorContains(t, g.Spent(p, "shop/app", uninstall, history, books), "carried out already")

	history, books = madeBy(runStart.Add(-time.Hour), "mine")
	require.ErrorContains(t, g.Spent(p, "shop/app", uninstall, history, books), "an earlier run has had the ID")
}

func TestAnIncidentIsNotedOnlyInTheRequestsNamespaces(t *testing.T) {
	g, p := deploying(t)
	g.Receivers = []api.Receiver{{}}
	posts := []protocol.Post{{Homes: []string{"bank", "shop-data"}}, {Homes: []string{"bank"}}}
	require.NoError(t, ClaimOf(&protocol.TrackInput{Audience: protocol.Audience{Posts: posts}}).Narrow(g, p))
	require.Equal(t, []protocol.Post{{Homes: []string{"shop-data"}}, {Homes: []string{"shop"}}}, posts)
}
