package grant

import (
	"cmp"
	"crypto/ed25519"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxOrders bounds those of one run.
const maxOrders = 200

// Order is one that has been admitted for a run.
type Order struct {
	api.Order
	Who policy.Who `json:"who"`
	// Request is the Recipient of its request, which no other has.
	Request string   `json:"request"`
	Marks   []string `json:"marks,omitempty"`
}

// With returns the run's grant with an order that has been admitted on its stacks, and that order as it goes on record.
// signers are all that the order's signer is.
func (g *Grant) With(p *policy.Policy, asked *Grant, signers []policy.Who, now time.Time) (*Grant, api.Order, error) {
	if at := slices.IndexFunc(g.Orders, func(o Order) bool { return o.Request == asked.Recipient }); at >= 0 {
		return g, g.Orders[at].Order, nil
	}
	order := Order{Who: asked.Who, Request: asked.Recipient, Marks: asked.Marks}
	order.Order = api.Order{Name: asked.Order.Name, At: now.UTC(), Signal: asked.Order.Signal, Verified: true}
	order.By, order.Reason = asked.Who.String(), protocol.Brief(order.Reason)
	switch approves := order.Name == api.SignalApprove; {
	case g.Input == nil || len(g.OrderKey) != ed25519.SeedSize:
		return nil, order.Order, fault.Refusedf("the order is for no run")
	case !p.Reaches(asked.Who, g.Account):
		return nil, order.Order, errOtherAccount
	case len(g.Orders) >= maxOrders:
		return nil, order.Order, fault.Refusedf("the run has had %d orders, and takes no more: start it again", maxOrders)
	case approves && g.demanded(p) > 0 && slices.ContainsFunc(signers, g.Who.Is):
		return nil, order.Order, fault.Refusedf("%s has started the run, and so cannot approve it", g.Who)
	case approves:
		order.By = asked.Who.Name // Its run counts the names.
	}
	if order.Name == api.SignalApprove && order.Wave != g.Wave {
		return g, order.Order, nil // It only vouches for the approver, to a wave that has no policy.
	}
	next := *g
	next.Orders = append(slices.Clip(g.Orders), order)
	return &next, order.Order, nil
}

// demanded returns how many people the policy wants to approve the run.
func (g *Grant) demanded(p *policy.Policy) int {
	if g.Input == nil || operationRights[g.Input.Operation] != policy.Deploy {
		return 0
	}
	return p.Approvers(g.Stacks)
}

// Admission returns the answer to its request.
func (g *Grant) Admission(p *policy.Policy) protocol.Admission {
	return protocol.Admission{Name: g.Who.String(), Bundle: g.Bundle, Work: g.Work, Approvers: g.demanded(p)}
}

// approvers returns how many must approve each change: as the policy says, or the run's own rollout.
func (g *Grant) approvers(p *policy.Policy) int {
	if g.NeedsApproval {
		return max(g.demanded(p), 1)
	}
	return g.demanded(p)
}

// standing returns the orders of a name whose senders still have the right to give them.
func (g *Grant) standing(p *policy.Policy, name string) []Order {
	return slices.DeleteFunc(slices.Clone(g.Orders), func(o Order) bool {
		return o.Name != name || p.Refusal(o.Who, orderRights[name], g.Stacks) != ""
	})
}

// approvals returns one for each person who has approved all of some marks, the newest first.
func (g *Grant) approvals(p *policy.Policy, marks []string) (found []Order) {
	for _, order := range slices.Backward(g.standing(p, api.SignalApprove)) {
		again := slices.ContainsFunc(found, func(other Order) bool { return other.Who.Is(order.Who) })
		own := g.demanded(p) > 0 && order.Who.Is(g.Who)
		if !again && !own && (protocol.Shown{Marks: order.Marks}).Covers(marks) {
			found = append(found, order)
		}
	}
	return found
}

// Approved returns an error while the run lacks approvals that it needs even to change nothing, whatever they have shown.
func (g *Grant) Approved(p *policy.Policy) error {
	if g.AlwaysAsks {
		return g.approvedBy(p, g.approvers(p))
	}
	return g.approvedBy(p, g.demanded(p))
}

func (g *Grant) approvedBy(p *policy.Policy, wants int) error {
	if has := len(g.approvals(p, nil)); has < wants {
		return fault.Refusedf("the policy wants %d to approve the run, and %d have", wants, has)
	}
	return nil
}

// ordered returns the force-remediates for a release, with one of some actions or with any.
func (g *Grant) ordered(p *policy.Policy, release api.Release, actions ...api.Action) []Order {
	return slices.DeleteFunc(g.standing(p, api.SignalRemediate), func(o Order) bool {
		action := cmp.Or(o.Action, api.ActionUnblock)
		ofAll := action == api.ActionUnblock || action == api.ActionRollback || len(g.Input.Nodes) == 1
		named := o.Release == release.ID() || o.Release == release.Name || o.Release == "" && ofAll
		return !named || o.Cluster != "" && o.Cluster != g.Cluster || len(actions) > 0 && !slices.Contains(actions, action)
	})
}

// onRecord returns the orders that a workflow wants on a revision, as far as they are true. One that only stops stays a claim.
func (g *Grant) onRecord(p *policy.Policy, claimed []api.Order) (orders []api.Order) {
	for _, order := range claimed {
		admitted := slices.IndexFunc(g.Orders, func(o Order) bool {
			return o.Name == order.Name && o.By == order.By && o.Reason == order.Reason && cmp.Or(o.Action, order.Action) == order.Action
		})
		switch {
		case protocol.OnlyStops(order.Name):
			order.By, order.Verified = protocol.Unverified(order.By), false
		case order.Name == api.OrderOverride && g.Input.Override != nil:
			order.Signal, order.Verified = *g.Input.Override, true
		case order.Name != api.SignalApprove && admitted >= 0:
			order.Verified = true
		default:
			continue
		}
		orders = append(orders, order)
	}
	for _, approval := range g.approvals(p, nil) {
		orders = append(orders, approval.Order)
	}
	return orders
}
