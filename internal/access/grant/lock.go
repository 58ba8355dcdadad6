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
	"github.com/helmflow/helmflow/internal/run/protocol"
)

var errUnordered = fault.Refusedf("nobody with the right has asked for that")

// Facts tell of a release. They are asked only where a step wants more than its request, so an ordinary one reads nothing.
type Facts struct {
	// Ledger is in step with the records.
	Ledger   func() (*ledger.Ledger, error)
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
	unheld := step.Heed == nil && !g.Input.Exempt()
	if !unheld && step.Expect == node.Expect && (g.Input.Redeploy || !step.Redeploy) {
		return nil
	}
	books, err := facts.Ledger()
	if err != nil {
		return err
	}
	again := len(g.ordered(p, step.Release, api.ActionRetry, api.ActionUnblock)) > 0
	own := slices.IndexFunc(books.Entries, func(e ledger.Entry) bool { return e.Revision == step.Expect && e.By(g.Run.ID) })
	switch {
	case own < 0:
		step.Expect = node.Expect
	case again || !books.Entries[own].Good():
		return nil // It follows a failure of its own or an order, and leaves alone whatever has come since.
	}
	step.Redeploy = g.Input.Redeploy
	if unheld && !again {
		step.Heed = &protocol.Heed{Besides: g.Input.Besides}
	}
	return nil
}

// remedy is Lock for what takes a failure back. That goes on where the run's starter has left the policy.
func (g *Grant) remedy(p *policy.Policy, step *protocol.LockStep, facts Facts) error {
	books, err := facts.Ledger()
	if err != nil {
		return err
	}
	release, _ := g.release(step.Release.ID())
	deploys, own := g.deploys() == nil, books.Last().By(g.Run.ID)
	owed := deploys && books.Owed() == step.Goal
	switch step.Goal {
	case protocol.GoalUninstall:
		byPolicy := books.Base() == 0 && (owed || deploys && own && release.OnInstallFailure == api.FailureUninstall)
		if !byPolicy && len(g.ordered(p, release, api.ActionUninstall)) == 0 {
			return errUnordered
		}
		return nil
	case protocol.GoalRollback:
		byPolicy := owed || deploys && (g.Undoes || release.OnUpgradeFailure == api.FailureRollback)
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

// Spent refuses a revision beyond those that the request, its retries and its orders account for.
func (g *Grant) Spent(p *policy.Policy, id string, decision protocol.Decision, books *ledger.Ledger) error {
	release, _ := g.release(id)
	back := decision.Verb == protocol.VerbRollback
	left := 1 + release.Retries + len(g.ordered(p, release))
	if back && g.deploys() == nil {
		left++ // The release's own rollback may fail, and the run's undoing follow.
	}
	for _, e := range books.Entries {
		if len(e.Runs) > 0 && e.Runs[0] == g.Run.ID && e.Verb != protocol.VerbUninstall && (e.Verb == protocol.VerbRollback) == back {
			left--
		}
	}
	if left <= 0 {
		return fault.Refusedf("the run's request has been carried out already")
	}
	return nil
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
