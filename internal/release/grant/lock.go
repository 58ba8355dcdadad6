package grant

import (
	"cmp"
	"crypto/hmac"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

var errUnordered = fault.Refusedf("nobody with the right has asked for that")

// Facts tell of a release. They are asked only where a step wants more than its request, so an ordinary one reads nothing.
type Facts struct {
	// Records returns them with a ledger that is in step.
	Records  func() (record.History, *ledger.Ledger, error)
	Undoable func(protocol.Scope) (protocol.Undoable, error)
}

// goal returns what the request asks of a release.
func (g *Grant) goal(node protocol.Node) protocol.Goal {
	switch operation := g.Input.Operation; {
	case operation == api.OperationRepair:
		return protocol.RepairGoal(g.Input.Asked.Action)
	case operation == api.OperationRollback:
		return protocol.GoalRollback
	case operation == api.OperationUninstall, node.Operation == api.OperationUninstall:
		return protocol.GoalUninstall
	}
	return protocol.GoalDeploy
}

// Lock narrows the step that decides what happens to a release.
func (g *Grant) Lock(p *policy.Policy, step *protocol.LockStep, facts Facts) error {
	node, found := g.node(step.Release.ID())
	if !found || node.Skip != nil {
		return ErrNone
	}
	asked, orders := g.Input.Asked, g.ordered(p, step.Release)
	repairs := g.Input.Operation == api.OperationRepair
	if len(orders) > 0 {
		asked = orders[len(orders)-1].Signal
	}
	replaces := g.ordered(p, step.Release, api.ActionRetry, api.ActionStopHooks)
	step.Force = step.Force && (repairs || len(orders) > 0)
	step.ReplaceHooks = step.ReplaceHooks && (len(replaces) > 0 || repairs && g.Input.Asked.Action != api.ActionUnblock)
	if step.Asked != "" {
		step.Asked = "asked " + protocol.Asker(asked)
	}
	if !g.Restarted {
		step.Continues = nil
	}
	if step.Goal == g.goal(node) && !step.Remedies && !step.Rules.Remedies {
		return g.asAsked(p, step, node, facts)
	}
	return g.remedy(p, step, facts)
}

// asAsked is Lock for the request's own goal, at the first attempt or at a later one.
func (g *Grant) asAsked(p *policy.Policy, step *protocol.LockStep, node protocol.Node, facts Facts) error {
	if err := cmp.Or(g.Stands(p), g.Approved(p)); err != nil {
		return err
	}
	if g.approvers(p) > 0 {
		step.Approved = cmp.Or(step.Approved, new(string))
	}
	step.Revision, step.Undoes, step.IfBroken = node.Revision, node.Undoes, false
	heed, unheld := &protocol.Heed{Besides: g.Input.Besides}, step.Heed == nil && !g.Input.Exempt()
	if step.Heed != nil {
		step.Heed = heed // Where a freeze may lie is not for a workflow to say.
	}
	if !unheld && step.Expect == node.Expect && (g.Input.Redeploy || !step.Redeploy) {
		return nil
	}
	history, books, err := facts.Records()
	if err != nil {
		return err
	}
	// What follows a failure of its own, or an order, leaves alone whatever has come since.
	again := len(g.ordered(p, step.Release, api.ActionRetry, api.ActionUnblock)) > 0
	expected, _ := history.Find(step.Expect)
	had, failed := g.hasHad(books, step.Expect), !books.Of(expected).Good()
	if !had {
		step.Expect = node.Expect
	}
	if !had || !failed && !again {
		step.Redeploy = g.Input.Redeploy
	}
	if unheld && !again && (!had || !failed || !g.owns(expected)) {
		step.Heed = heed
	}
	return nil
}

// hasHad reports whether the run has begun or inherited a revision.
func (g *Grant) hasHad(books *ledger.Ledger, revision int) bool {
	return slices.ContainsFunc(books.Entries, func(e ledger.Entry) bool { return e.Revision == revision && e.By(g.Run.ID) })
}

// owns reports whether the run has worked on a revision under the lock. A ledger does not tell that: a run inherits
// an entry by a mere verdict, and its signer has chosen its ID.
func (g *Grant) owns(head record.Head) bool {
	owner := head.MarkOrEmpty().Owner
	return owner.Run == g.Run.ID && owner.RunStarted.Equal(g.Started)
}

// remedy is Lock for what takes a failure back. That goes on where the run's starter has left the policy.
func (g *Grant) remedy(p *policy.Policy, step *protocol.LockStep, facts Facts) error {
	history, books, err := facts.Records()
	if err != nil {
		return err
	}
	release, _ := g.release(step.Release.ID())
	own := g.owns(history.Newest())
	// It takes back the work of others only once it has the approvals that the policy demands, or where that is owed already.
	deploys := g.deploys() == nil && (own || g.approvedBy(p, g.demanded(p)) == nil)
	owed := g.deploys() == nil && books.Owed() == step.Goal
	switch step.Goal {
	case protocol.GoalUninstall:
		byPolicy := books.Base() == 0 && (owed || deploys && own && release.OnInstallFailure == api.FailureUninstall)
		if !byPolicy && len(g.ordered(p, release, api.ActionUninstall)) == 0 {
			return errUnordered
		}
		return nil
	case protocol.GoalRollback:
		undoes := step.Undoes.Run != "" && !g.scope(step.Undoes).Committed
		follows := release.OnUpgradeFailure == api.FailureRollback && (books.Last().By(g.Run.ID) || g.hasHad(books, step.Expect))
		byPolicy := owed || deploys && (g.Undoes && undoes || follows && (undoes || step.Undoes.Run == ""))
		if !byPolicy && len(g.ordered(p, release, api.ActionRollback)) == 0 {
			return errUnordered
		}
		return g.undo(step, facts)
	}
	return errUnordered
}

// undo lets a rollback go only to the last good revision, and only from a bad one or from what its run may take back.
func (g *Grant) undo(step *protocol.LockStep, facts Facts) error {
	if step.Undoes.Run == "" {
		step.Revision, step.IfBroken = 0, true
		return nil
	}
	step.Undoes = g.scope(step.Undoes)
	found, err := facts.Undoable(step.Undoes)
	if err != nil {
		return err
	}
	if found.Revision == 0 || found.Revision != step.Revision {
		return fault.Supersededf("%s", redact.Own(cmp.Or(found.Stays, "it has changed since its undoing was planned")))
	}
	return nil
}

// Spent refuses a revision or an uninstall beyond those that the request, its retries and its orders account for.
// It also refuses a run that bears the ID of an earlier one, whose work would count as its own.
func (g *Grant) Spent(p *policy.Policy, id string, decision protocol.Decision, history record.History, books *ledger.Ledger) error {
	if slices.ContainsFunc(history, func(head record.Head) bool { return head.MarkOrEmpty().Owner.Run == g.Run.ID && !g.owns(head) }) {
		return fault.Refusedf("an earlier run has had the ID %.200q", g.Run.ID)
	}
	release, _ := g.release(id)
	back, uninstalls := decision.Verb == protocol.VerbRollback, decision.Verb == protocol.VerbUninstall && decision.Begins
	if decision.Work != protocol.WorkCreate && !uninstalls {
		return nil
	}
	left := 1 + len(g.ordered(p, release))
	if !uninstalls {
		left += release.Retries
	}
	if back && g.deploys() == nil {
		left++ // The release's own rollback may fail, and the run's undoing follow.
	}
	for _, e := range books.Entries {
		alike := e.Verb != protocol.VerbUninstall && (e.Verb == protocol.VerbRollback) == back
		if uninstalls {
			alike = e.Verb == protocol.VerbUninstall && e.Outcome == ledger.Done
		}
		if alike && len(e.Runs) > 0 && e.Runs[0] == g.Run.ID {
			left--
		}
	}
	if left <= 0 {
		return fault.Refusedf("the run's request has been carried out already")
	}
	return nil
}

// Subject returns a revision on trial as its ledger has it. A verdict rejects only what is open, or the run's own.
func (g *Grant) Subject(claimed protocol.Subject, history record.History, books *ledger.Ledger) protocol.Subject {
	entry, _ := books.Unverified(history.Newest())
	rejects := claimed.Verb != "" && (entry.State == ledger.Open || g.owns(history.Newest()))
	claimed.Verb = ""
	if rejects {
		claimed.Verb = entry.Verb
	}
	return claimed
}

// Sealed returns a chart as one that has been resolved for a release of this run.
func (g *Grant) Sealed(id string, chart protocol.Chart) protocol.Chart {
	chart.Seal = ""
	if chart.Digest != "" {
		chart.Seal = g.Seal(id, chart)
	}
	return chart
}

// pin has a chart resolved anew, unless a worker has done that.
func (g *Grant) pin(step *protocol.LockStep) error {
	if step.Chart != g.Sealed(step.Release.ID(), step.Chart) {
		step.Chart = protocol.Chart{}
	}
	return nil
}

// SealOf stands for a decision that the lock has made for one workflow execution.
func (g *Grant) SealOf(id, execution string, d protocol.Decision) string {
	return g.Seal(id, execution, d.Work, d.Verb, d.Revision, d.Source, d.Undoes, d.Automatic, d.Outlasting, d.Begins, d.Chart)
}

// Decided refuses a step that does not carry out such a decision, with one of some kinds of work.
func (g *Grant) Decided(step *protocol.DecisionStep, execution string, works ...protocol.Work) error {
	seal := g.SealOf(step.Release.ID(), execution, step.Decision)
	if !hmac.Equal([]byte(seal), []byte(step.Decision.Seal)) || !slices.Contains(works, step.Decision.Work) {
		return errUnordered
	}
	step.Chart = step.Decision.Chart
	return nil
}
