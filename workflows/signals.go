package workflows

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// ignored begins the notice of a signal that was refused.
	ignored   = "ignored a signal"
	maxNotice = 1000
	clockTime = "15:04:05 UTC"
	// replyTime is how long an Update waits for the workflow that its order was passed on to.
	replyTime = 3 * time.Second
)

// namedSignal is an order, as it came or is passed on.
type namedSignal struct {
	name   string
	signal api.Signal
}

// deed is what an order comes to.
type deed struct {
	// do is nil if there is nothing to do.
	do     func(workflow.Context)
	answer string
	// relayed says that another workflow gets the order, and will reply.
	relayed bool
	// wave is the one that the order turns out to be for.
	wave int
}

func (d deed) carryOut(ctx workflow.Context) {
	if d.do != nil {
		d.do(ctx)
	}
}

// desk takes a workflow's orders, as signals or as Updates of the same names, and answers each.
type desk struct {
	// names are those of the orders that it takes.
	names []string
	// judge decides what an order comes to, and changes nothing. strict is false where a signal must replay as the first release took it.
	judge  func(ctx workflow.Context, sent namedSignal, strict bool) (deed, error)
	isName func(word string) bool
	// show puts a notice where the sender of a signal looks.
	show func(ctx workflow.Context, notice string)
	ledger

	// replies counts those that have come from below, and reply is the last.
	replies int
	reply   protocol.Reply
	closed  bool
}

// open starts taking orders. Temporal's own cancellation, of root, counts as the signal cancel.
func (d *desk) open(root, ctx workflow.Context) {
	workflow.Go(ctx, func(ctx workflow.Context) {
		root.Done().Receive(ctx, nil)
		sent := namedSignal{api.SignalCancel, api.Signal{By: "a cancellation request"}}
		deed, _ := d.judge(ctx, sent, false) // It has nothing to get wrong.
		if deed.carryOut(ctx); revised(ctx) {
			d.enter(ctx, orderOf(ctx, sent, deed, nil), false)
		}
	})
	for _, name := range d.names {
		channel := workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: signalHelp[name]})
		receive(ctx, channel, func(raw converter.RawValue) { d.takeSignal(ctx, name, raw) })
		_ = workflow.SetUpdateHandlerWithOptions(ctx, name, func(ctx workflow.Context, raw converter.RawValue) (string, error) { // It fails only on a wrong signature.
			return d.takeUpdate(ctx, name, raw)
		}, workflow.UpdateHandlerOptions{Description: signalHelp[name]}) // A validator would keep a refusal off the record.
	}
	onInternal(ctx, protocol.AnswerSignal, func(reply protocol.Reply) {
		if revised(ctx) {
			d.replies, d.reply = d.replies+1, reply
			d.settle(ctx, reply)
			d.tell(ctx, reply, true)
		}
	})
	workflow.Go(ctx, d.refuseUnknown)
}

// close lets the Updates under way end, before the workflow does.
func (d *desk) close(ctx workflow.Context) {
	d.closed = true
	_ = workflow.Await(ctx, func() bool { return workflow.AllHandlersFinished(ctx) }) // The context is never cancelled.
}

func (d *desk) read(ctx workflow.Context, name string, raw converter.RawValue) (api.Signal, deed, error) {
	signal, err := readSignal(name, raw, d.isName)
	if err != nil {
		return api.Signal{}, deed{}, fmt.Errorf("%s: %w", name, err)
	}
	deed, err := d.judge(ctx, namedSignal{name, signal}, true)
	return signal, deed, err
}

func (d *desk) takeSignal(ctx workflow.Context, name string, raw converter.RawValue) {
	if !revised(ctx) {
		if name != api.SignalPause && name != api.SignalResume && name != api.SignalReject { // The first release did not know them.
			d.takeAsAtFirst(ctx, name, raw)
		}
		return
	}
	signal, deed, err := d.read(ctx, name, raw)
	if order := orderOf(ctx, namedSignal{name, signal}, deed, err); relayed(raw) {
		d.keep(order)
	} else {
		d.enter(ctx, order, deed.relayed)
	}
	if err != nil {
		d.tell(ctx, protocol.Reply{Text: err.Error(), Refused: true}, signal.Release != "")
		return
	}
	deed.carryOut(ctx)
	d.tell(ctx, protocol.Reply{Text: deed.answer}, signal.Release != "" && !deed.relayed)
}

func (d *desk) takeUpdate(ctx workflow.Context, name string, raw converter.RawValue) (string, error) {
	signal, deed, err := d.read(ctx, name, raw)
	if d.enter(ctx, orderOf(ctx, namedSignal{name, signal}, deed, err), deed.relayed); err != nil {
		return "", refusal(err)
	}
	before := d.replies
	deed.carryOut(ctx)
	d.tell(ctx, protocol.Reply{Text: deed.answer}, false)
	if deed.relayed {
		_, _ = workflow.AwaitWithTimeout(ctx, replyTime, func() bool { return d.replies > before || d.closed }) // The context is never cancelled.
	}
	switch {
	case d.replies == before:
		return deed.answer, nil
	case d.reply.Refused:
		return "", refusal(errors.New(d.reply.Text))
	}
	return d.reply.Text, nil
}

func refusal(err error) error {
	return temporal.NewNonRetryableApplicationError(err.Error(), protocol.ErrorRefused, nil)
}

// tell shows what has come of an order, in place of the last one's. upwards also tells the workflow that has passed it on.
func (d *desk) tell(ctx workflow.Context, reply protocol.Reply, upwards bool) {
	lead := "took an order"
	if reply.Text = oneLine(reply.Text, maxNotice); reply.Refused {
		lead = ignored
	}
	d.show(ctx, fmt.Sprintf("%s at %s: %s", lead, workflow.Now(ctx).UTC().Format(clockTime), reply.Text))
	if parent := workflow.GetInfo(ctx).ParentWorkflowExecution; parent != nil && upwards {
		workflow.SignalExternalWorkflow(ctx, parent.ID, "", protocol.AnswerSignal, reply)
	}
}

// refuseUnknown answers the signals that nothing listens for, such as a misspelt one.
func (d *desk) refuseUnknown(ctx workflow.Context) {
	unknown := func() []string {
		return slices.DeleteFunc(workflow.GetUnhandledSignalNames(ctx), func(name string) bool {
			return slices.Contains(d.names, name) || strings.HasPrefix(name, protocol.InternalSignals)
		})
	}
	for workflow.Await(ctx, func() bool { return len(unknown()) > 0 }) == nil && revised(ctx) {
		name := slices.Min(unknown())
		var raw converter.RawValue
		workflow.GetSignalChannel(ctx, name).ReceiveAsync(&raw)
		err := fmt.Errorf("this workflow takes no %q, only %s", oneLine(name, 40), strings.Join(d.names, ", "))
		d.enter(ctx, orderOf(ctx, namedSignal{name: oneLine(name, 40)}, deed{}, err), false)
		d.tell(ctx, protocol.Reply{Text: err.Error(), Refused: true}, false)
	}
}

func onInternal[T any](ctx workflow.Context, name string, obey func(T)) {
	receive(ctx, workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: "Sent by helmflow itself."}), obey)
}

func receive[T any](ctx workflow.Context, channel workflow.ReceiveChannel, obey func(T)) {
	workflow.Go(ctx, func(ctx workflow.Context) {
		for {
			var payload T
			channel.Receive(ctx, &payload)
			obey(payload)
		}
	})
}

// onlyOn refuses an order that names another cluster than the workflow's own.
func onlyOn(cluster protocol.Cluster, signal api.Signal) error {
	if signal.Cluster != "" && signal.Cluster != cluster.Name {
		return fmt.Errorf("it is for the cluster %q, and this workflow works on %q", signal.Cluster, cluster.Name)
	}
	return nil
}
