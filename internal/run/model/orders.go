package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// OrderKind is one of the signals of package api, and what each workflow makes of it.
type OrderKind struct {
	Name, Help string
	// Fields are those that it heeds. Any other would be dropped, and the order taken more widely than it was meant.
	Fields []string
	// Stack and Rollout carry it out and return the answer, or refuse it and change nothing. Nil does not take it.
	Stack   func(*Stack, *Order) (string, error)
	Rollout func(*Rollout, *Order) (string, error)
}

var orderKinds = []OrderKind{{
	Name: api.SignalCancel, Help: "stops the whole run", Fields: []string{"release", "cluster", "reason", "by"},
	Stack: (*Stack).cancel, Rollout: (*Rollout).cancel,
}, {
	Name: api.SignalRemediate, Help: "takes over locks, cuts backoffs short and retries paused releases",
	Fields: []string{"release", "cluster", "action", "reason", "by"},
	Stack:  (*Stack).remediate, Rollout: (*Rollout).remediate,
}, {
	Name: api.SignalApprove, Help: "lets the waiting wave go on", Fields: []string{"wave", "preview", "reason", "by"},
	Rollout: (*Rollout).approve,
}, {
	Name: api.SignalReject, Help: "ends the run before the waiting wave", Fields: []string{"wave", "reason", "by"},
	Rollout: (*Rollout).reject,
}, {
	Name: api.SignalPause, Help: "lets started work finish, and starts no more", Fields: []string{"reason", "by"},
	Stack: (*Stack).pause, Rollout: (*Rollout).pause,
}, {
	Name: api.SignalResume, Help: "goes on after a pause, also a soak's", Fields: []string{"reason", "by"},
	Stack: (*Stack).resume, Rollout: (*Rollout).resume,
}}

// OrdersThat returns some of the kinds of order.
func OrdersThat(wanted func(OrderKind) bool) []OrderKind { return filter(orderKinds, wanted) }

func kindOf(o *Order) OrderKind {
	return OrdersThat(func(kind OrderKind) bool { return kind.Name == o.Name })[0]
}

const (
	// KeptOrders bounds those that a workflow shows, and that a release gives its revisions.
	KeptOrders = 10
	// maxAnswer bounds an answer on record, and maxNotice one that is shown.
	maxAnswer, maxNotice = 300, 1000
	// ClockTime is how a time of day reads.
	ClockTime = "15:04:05 UTC"
)

// Order is one that a run has taken.
type Order struct {
	protocol.Entered
	State OrderState
	// ParentNumber is the one under which the parent awaits the answer, or 0.
	ParentNumber int
	// Awaits names the children that have yet to answer.
	Awaits []string
	// ByHand says that no program has sent it, so its sender may have gone by a page that is out of date.
	ByHand bool
}

// OrderState is how far an order has come.
type OrderState string

// The states of an order.
const (
	// OrderQueued waits while a child is starting, since nothing can be passed on to that one yet.
	OrderQueued   OrderState = "queued"
	OrderPassedOn OrderState = "passed on"
	OrderSettled  OrderState = "settled"
)

// Take is the event of an order. One that could not be read comes refused already.
func (c *Core) Take(order api.Order) *Order {
	c.Taken++
	o := &Order{Entered: protocol.Entered{Order: order, Number: c.Taken}, State: OrderQueued}
	c.Unsettled = append(c.Unsettled, o)
	return o
}

// Unsigned returns an order that has come with no receipt, as a run takes it. Under a policy, it may only stop the run.
func Unsigned(run protocol.Run, order api.Order) api.Order {
	if !run.Guarded {
		return order
	}
	order.By = protocol.Unverified(cmp.Or(order.By, "an operator"))
	if !order.Refused && !protocol.OnlyStops(order.Name) {
		const unsigned = "no access: the cluster's policy wants %s to be signed: send it with the helmflow command"
		order.Answer, order.Refused = fmt.Sprintf(unsigned, order.Name), true
	}
	return order
}

// TakeRelayed is the event of an order that the parent has passed on.
func (c *Core) TakeRelayed(relay protocol.Entered) {
	o := c.Take(relay.Order)
	o.Relayed, o.ParentNumber = true, relay.Number
}

// forThePage is the number under which a Stack tells its Rollout of an order that has not come through that.
const forThePage = -1

// Replied is the event of a child's answer. Of several children, the first that does not refuse speaks for all.
func (c *Core) Replied(reply protocol.Entered) {
	if reply.Number == forThePage {
		reply.Cluster = reply.From
		c.Below = append(c.Below[max(len(c.Below)+1-KeptOrders, 0):], reply)
		return
	}
	if reply.Number == 0 {
		reply.Release = reply.From
		c.settle(c.Take(reply.Order))
		return
	}
	for _, o := range c.Unsettled {
		if o.Number == reply.Number && o.State == OrderPassedOn {
			o.Answer, o.Refused = reply.Answer, reply.Refused
			o.Awaits = slices.DeleteFunc(o.Awaits, func(child string) bool { return child == reply.From })
			if !o.Refused || len(o.Awaits) == 0 {
				c.settle(o)
			}
		}
	}
}

func (c *Core) hasQueuedOrders() bool {
	return slices.ContainsFunc(c.Unsettled, func(o *Order) bool { return o.State == OrderQueued })
}

// judgeQueued gives each queued order its answer, or passes it on, unless it is put off. Only a cancel passes such a one.
func (c *Core) judgeQueued(judge func(*Order) (string, error), putOff func(*Order) bool) {
	waits := false
	for _, o := range c.Unsettled {
		waits = waits || o.State == OrderQueued && c.Result == nil && putOff(o)
		if o.State != OrderQueued || waits && o.Name != api.SignalCancel {
			continue
		}
		switch {
		case o.Refused:
		case c.Result != nil:
			o.answer(tooLate(o, "the run has already ended"))
		default:
			o.answer(judge(o))
		}
		if len(o.Awaits) == 0 {
			c.settle(o)
		} else {
			o.State = OrderPassedOn
			c.enter(o)
		}
	}
}

// forget settles the orders that wait only for a child which has ended.
func (c *Core) forget(child string) {
	for _, o := range c.Unsettled {
		o.Awaits = slices.DeleteFunc(o.Awaits, func(other string) bool { return other == child })
		if o.State != OrderPassedOn || len(o.Awaits) > 0 {
			continue
		}
		if !o.Refused {
			o.answer(tooLate(o, o.Release+" has already ended"))
		}
		c.settle(o)
	}
}

func (o *Order) answer(text string, refusal error) {
	o.Answer, o.Refused = text, refusal != nil
	if refusal != nil {
		o.Answer = refusal.Error()
	}
}

// tooLate answers an order for something that has ended. That is all that a cancel wants.
func tooLate(o *Order, ended string) (string, error) {
	if o.Name == api.SignalCancel {
		return ended, nil
	}
	return "", errors.New(ended)
}

func (c *Core) settle(o *Order) {
	o.State, o.Awaits = OrderSettled, nil
	c.Unsettled = filter(c.Unsettled, func(other *Order) bool { return other != o })
	c.enter(o)
	if o.ParentNumber != 0 {
		c.send(protocol.AnswerSignal.To(c.parent, protocol.Entered{Order: o.Order, Number: o.ParentNumber, From: c.name}))
	} else if !o.Relayed {
		c.send(protocol.AnswerSignal.To(c.parent, protocol.Entered{Order: OnRecord(o.Order), Number: forThePage, From: c.name}))
	}
}

func (c *Core) enter(o *Order) {
	c.Notice, c.NoticeAt = Notice(o.Order, c.Now), c.Now
	entry := o.Entered
	entry.Order = OnRecord(entry.Order)
	c.record(protocol.Journal{Order: &entry})
}

// OnRecord returns an order as it is kept.
func OnRecord(order api.Order) api.Order {
	order.Answer = protocol.OneLine(order.Answer, maxAnswer)
	if order.Name != api.SignalRemediate {
		order.Action = ""
	}
	return order
}

// Notice is where the sender of a signal finds its answer.
func Notice(order api.Order, now time.Time) string {
	lead := "took an order"
	if order.Refused {
		lead = "ignored a signal"
	}
	return fmt.Sprintf("%s at %s: %s", lead, now.UTC().Format(ClockTime), protocol.OneLine(order.Answer, maxNotice))
}

// OnlyOn refuses an order that names another cluster than the workflow's own.
func OnlyOn(cluster protocol.Cluster, signal api.Signal) error {
	if signal.Cluster != "" && signal.Cluster != cluster.Name {
		return fmt.Errorf("it is for the cluster %q, and this workflow works on %q", signal.Cluster, cluster.Name)
	}
	return nil
}

// named returns the IDs of the releases that an order's name stands for: all if it is empty.
func named(nodes []protocol.Node, name string) (ids []string) {
	for _, node := range nodes {
		if name == "" || name == node.ID || name == node.Status().Name {
			ids = append(ids, node.ID)
		}
	}
	return ids
}

// theOne returns the release that an order is for, of all that its name stands for.
func theOne(o *Order, ids []string) (string, error) {
	switch {
	case len(ids) == 0:
		return "", fmt.Errorf("this run has no release %q", o.Release)
	case !slices.ContainsFunc(ids, func(id string) bool { return id != ids[0] }):
		return ids[0], nil
	case o.Release == "":
		return "", fmt.Errorf("the action %s needs a release", o.Action)
	}
	return "", fmt.Errorf("several releases are called %q: write NAMESPACE/NAME", o.Release)
}

// beforeItsStart judges an order for a release that has not started. It has a phase if the order ends the release.
func beforeItsStart(o *Order, id string) (ending Ending, answer string, _ error) {
	nothing := fmt.Sprintf("%s has not started, so there is nothing to %s", id, o.Action)
	switch {
	case o.Name == api.SignalCancel:
		ending.Phase = api.PhaseCancelled
	case o.Action == api.ActionSkip:
		ending.Phase = api.PhaseSkipped
	case o.Action == api.ActionUnblock:
		return ending, nothing, nil
	default:
		return ending, "", errors.New(nothing)
	}
	ending.Message = string(ending.Phase) + " " + protocol.Asker(o.Signal)
	return ending, id + " is " + ending.Message, nil
}

func cancelledBy(signal api.Signal) string { return "cancelled " + protocol.Asker(signal) }

// cancelOrder is what a parent passes on when it stops its children.
func (c *Core) cancelOrder(signal api.Signal) api.Order {
	signal.Release, signal.Cluster = "", ""
	return api.Order{Name: api.SignalCancel, At: c.Now, Signal: signal}
}
