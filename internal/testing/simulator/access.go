package simulator

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"reflect"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// What follows stands in for the commands that sign, and for the guard of package activities. The rules are those of package grant.

const starter = "starter"

// admit gives the clusters their policy, and the run its grant on each.
func (w *world) admit(in protocol.RolloutInput) {
	identity := policy.Identity{Name: starter, May: []policy.Right{policy.Deploy, policy.Approve, policy.Override}}
	w.policy = &policy.Policy{Identities: []policy.Identity{identity}, Approvals: []policy.Approval{{Count: w.Access.Approvals}}}
	for _, wave := range in.Waves {
		for _, stack := range wave.Stacks {
			stack.Restraint, stack.Windows, stack.Nodes = in.Restraint, in.Windows, slices.Clone(stack.Nodes)
			stack.Policies = []api.Policy{{}, {OnUpgradeFailure: api.FailureRollback}}
			if w.soaksItself(stack.Nodes[0].ID) {
				stack.Nodes[0].Policy = 1
			}
			request := protocol.Request{
				Cluster: stack.Cluster.Name, Run: in.Run, Input: &stack, OrderKey: make([]byte, ed25519.SeedSize),
				Wave: wave.Number, NeedsApproval: wave.NeedsApproval, Undoes: w.undoesByPolicy(),
			}
			granted, err := grant.Admit(w.policy, request, []policy.Who{identity.Who("")}, []string{in.Run.Stack})
			w.require(err == nil, "the run is not admitted: %v", err)
			granted.Started, w.clusters[request.Cluster].grant = w.party.RunStarted, granted
		}
	}
	if w.Access.RemovedAt > 0 {
		w.at(at(w.Access.RemovedAt), 0, func() { w.policy.Identities, w.removed = w.policy.Identities[1:], true })
	}
	for _, forged := range w.Access.Forged {
		w.at(at(forged.At), 0, func() { w.forge(forged) })
	}
}

// sign returns an order as its workflow takes it, and reports false if the command sends none.
func (w *world) sign(o order) (api.Order, bool) {
	plain := api.Order{Name: o.Name, At: w.now, Signal: o.Signal}
	switch {
	case w.Access == nil:
		return plain, true
	case o.Sender == unsigned || protocol.OnlyStops(o.Name):
		return model.Unsigned(protocol.Run{Guarded: true}, plain), true
	case o.Name == api.SignalApprove && (w.question == nil || cmp.Or(o.Wave, w.question.Wave) != w.question.Wave):
		return plain, false
	case o.Name == api.SignalApprove:
		plain.Wave, plain.Preview = w.question.Wave, cmp.Or(o.Preview, w.question.Preview)
	}
	identity := policy.Identity{Name: o.By, May: []policy.Right{policy.Operate, policy.Approve}}
	who := identity.Who("")
	switch o.Sender {
	case mayOnlyDeploy:
		identity.May = []policy.Right{policy.Deploy}
	case ofAnotherStack:
		identity.Stacks = []string{"bank"}
	case theStartersJob:
		who.Actor = starter
	}
	w.policy.Identities = append(w.policy.Identities, identity)
	var admitted api.Order
	for i := range w.places() {
		c := w.clusters[clusterName(i)]
		if c == nil {
			continue
		}
		named := cmp.Or(plain.Wave, c.wave) == c.wave && cmp.Or(o.Cluster, c.name) == c.name
		if named || o.Action == api.ActionSkip {
			admitted = w.admitOrder(c, plain, o.Sender, who)
		}
	}
	admitted.By = o.By
	return admitted, admitted.Verified
}

// admitOrder returns no order if the cluster refuses it.
func (w *world) admitOrder(c *cluster, plain api.Order, from sender, who policy.Who) (admitted api.Order) {
	request := protocol.Request{Order: &plain}
	if plain.Name == api.SignalApprove {
		request.Marks = w.preview(c, protocol.PreviewInput{}).Marks
	}
	ownApproval := from == theStartersJob && plain.Name == api.SignalApprove && w.Access.Approvals > 0
	entitled := from != mayOnlyDeploy && from != ofAnotherStack && !ownApproval
	if entitled {
		c.entitled = append(c.entitled, entitledOrder{plain, request.Marks})
	}
	for try := range 2 { // Whoever sends an order twice is still one person.
		request.Recipient = fmt.Sprint(plain.By, try)
		asked, err := grant.Admit(w.policy, request, []policy.Who{who}, c.grant.Stacks)
		next := c.grant
		if err == nil {
			next, admitted, err = c.grant.With(w.policy, asked, []policy.Who{who}, w.now)
		}
		if err != nil {
			w.require(!entitled, "%s refuses the order of %s, who has the right: %v", c.name, plain.By, err)
			return api.Order{}
		}
		c.grant = next
		if from != sendsTwice {
			break
		}
	}
	return admitted
}

// narrowed returns the input of an honest workflow's activity as the guard leaves it.
func (w *world) narrowed(c *cluster, input any) any {
	if c.grant == nil {
		return input
	}
	pointer := reflect.New(reflect.TypeOf(input))
	pointer.Elem().Set(reflect.ValueOf(input))
	claim := grant.ClaimOf(pointer.Interface())
	w.require(claim.Grant != "", "a %T names no grant", input)
	err := claim.Narrow(c.grant, w.policy)
	w.require(err == nil, "%s refuses an honest %T: %v", c.name, input, err)
	return pointer.Elem().Interface()
}

// guardLock narrows a lock's step in place, or refuses it.
func (w *world) guardLock(c *cluster, step *protocol.LockStep) error {
	id := step.Release.ID()
	s := c.site.releases[id]
	facts := grant.Facts{
		Records:  func() (record.History, *ledger.Ledger, error) { return s.history, s.read(w.party), nil },
		Undoable: func(scope protocol.Scope) (protocol.Undoable, error) { return s.undoable(id, scope, w.party), nil },
	}
	if err := grant.ClaimOf(step).Narrow(c.grant, w.policy); err != nil {
		return err
	}
	return c.grant.Lock(w.policy, step, facts)
}

func (w *world) spent(c *cluster, id string, verb protocol.Verb) error {
	s := c.site.releases[id]
	return c.grant.Spent(w.policy, id, protocol.Decision{Work: protocol.WorkCreate, Verb: verb}, s.history, s.read(w.party))
}

// mayLock passes the release's own step through the guard, and ends the release if that refuses.
func (r *release) mayLock() bool {
	if r.cluster.grant == nil {
		return true
	}
	step := protocol.LockStep{Goal: r.goal(), Redeploy: r.in.Redeploy, Heed: r.in.Heeds(), Approved: r.in.Approved}
	if r.undoes {
		step = protocol.LockStep{Goal: protocol.GoalRollback, Target: r.in.Target}
	}
	step.Call = protocol.Call{Release: r.in.Release, Run: r.in.Run, Rules: r.in.Rules, Orders: r.in.Orders}
	err := r.guardLock(r.cluster, &step)
	switch {
	case err == nil:
		r.in.Target, r.in.Redeploy, r.in.Exempt, r.in.Approved = step.Target, step.Redeploy, step.Heed == nil, step.Approved
	case r.undoes && r.interfered && fault.Classify(err).Class == fault.ClassSuperseded:
		r.end(api.PhaseSuperseded, "", "somebody has changed it")
	default:
		r.require(r.removed && !r.undoes, "%s refuses the honest %s of %s: %v", r.cluster.name, step.Goal, r.in.ID(), err)
		r.end(api.PhaseFailed, api.ReasonAccess, err.Error())
	}
	return err == nil
}

func (s *work) goal() protocol.Goal {
	if s.version == Absent {
		return protocol.GoalUninstall
	}
	return protocol.GoalDeploy
}

// guardChange is called before the release begins the revision or the uninstall that its run is for.
func (r *release) guardChange() {
	if r.cluster.grant == nil {
		return
	}
	r.changeWasAsked(r.cluster, r.in.ID())
	if r.version != Absent {
		err := r.spent(r.cluster, r.in.ID(), r.history.NextVerb())
		r.require(err == nil, "%s refuses an honest revision of %s: %v", r.cluster.name, r.in.ID(), err)
	}
}

// guardRollback is called before the release begins one. That of an undoing has passed mayLock.
func (r *release) guardRollback(remedies bool) {
	c, id := r.cluster, r.in.ID()
	if c.grant == nil {
		return
	}
	err := r.spent(c, id, protocol.VerbRollback)
	if remedies {
		call := protocol.Call{Release: r.in.Release, Run: r.in.Run, Rules: r.in.Rules}
		err = cmp.Or(r.guardLock(c, &protocol.LockStep{Call: call, Goal: protocol.GoalRollback, IfBroken: true, Remedies: true}), err)
	}
	r.require(err == nil, "%s refuses an honest rollback of %s: %v", c.name, id, err)
	r.rollbackWasAsked(c, id)
}
