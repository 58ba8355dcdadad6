package workflows

import (
	"slices"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// relayedKey marks the payload of an order that a workflow passes on, and so has put on record already. No worker refuses metadata.
	relayedKey = "helmflow-relayed"
	// keptOrders bounds those that a workflow shows, and that a release gives its revisions.
	keptOrders = 10
	// maxAnswer bounds an answer on record.
	maxAnswer = 300
)

// ledger keeps a workflow's orders.
type ledger struct {
	// write puts an order into the run's status.
	write func(workflow.Context, protocol.Entered)
	// orders are the last few, from wherever they have come.
	orders []api.Order
	// open is the one that waits for the reply of the workflow that it was passed to.
	open    *protocol.Entered
	entered int
}

func relaying(signal api.Signal) converter.RawValue {
	payload, _ := converter.GetDefaultDataConverter().ToPayload(signal) // It has only texts and numbers.
	payload.Metadata[relayedKey] = []byte("true")
	return converter.NewRawValue(payload)
}

func relayed(raw converter.RawValue) bool { return raw.Payload().GetMetadata()[relayedKey] != nil }

func orderOf(ctx workflow.Context, sent namedSignal, d deed, refusal error) api.Order {
	order := api.Order{Name: sent.name, At: workflow.Now(ctx), Signal: sent.signal, Answer: d.answer, Refused: refusal != nil}
	if order.Refused {
		order.Answer = refusal.Error()
	}
	if order.Answer = oneLine(order.Answer, maxAnswer); sent.name != api.SignalRemediate {
		order.Action = ""
	}
	if d.wave != 0 {
		order.Wave = d.wave
	}
	return order
}

func (l *ledger) keep(order api.Order) {
	l.orders = lastOrders(l.orders, order)
}

func lastOrders(earlier []api.Order, newest api.Order) []api.Order {
	return append(earlier[max(len(earlier)+1-keptOrders, 0):], newest)
}

// enter is keep for an order that no other workflow has on record.
func (l *ledger) enter(ctx workflow.Context, order api.Order, awaitsReply bool) {
	l.keep(order)
	l.entered++
	entry := protocol.Entered{Order: order, Number: l.entered}
	if l.write(ctx, entry); awaitsReply {
		l.open = &entry
	}
}

// settle replaces the answer of the order that was last passed on.
func (l *ledger) settle(ctx workflow.Context, reply protocol.Reply) {
	entry := l.open
	if l.open = nil; entry == nil {
		return
	}
	i := slices.Index(l.orders, entry.Order)
	if entry.Answer, entry.Refused = oneLine(reply.Text, maxAnswer), reply.Refused; i >= 0 {
		l.orders[i] = entry.Order
	}
	l.write(ctx, *entry)
}

// overrides returns the order that a run was started with, if any.
func overrides(run protocol.Run, restraint protocol.Restraint) []api.Order {
	if restraint.Override == nil {
		return nil
	}
	return []api.Order{{Name: api.OrderOverride, At: run.StartedAt, Signal: *restraint.Override, Answer: "the run goes through freezes and closed windows"}}
}
