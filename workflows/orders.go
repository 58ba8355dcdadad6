package workflows

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/tuning"
)

// replyTime is how long an Update waits for the workflow that its order was passed on to.
const replyTime = 3 * time.Second

// The orders that each kind of workflow takes.
var (
	rolloutOrders = model.OrdersThat(func(kind model.OrderKind) bool { return kind.Rollout != nil })
	stackOrders   = model.OrdersThat(func(kind model.OrderKind) bool { return kind.Stack != nil })
	releaseOrders = model.OrdersThat(func(kind model.OrderKind) bool { return releaseObeys[kind.Name] != nil })
)

// listener takes a workflow's orders, as signals or as Updates of the same names.
type listener struct {
	kinds  []model.OrderKind
	isName func(word string) bool
	take   func(workflow.Context, api.Order) *model.Order
	// leaving reports whether the workflow waits only for its Updates to end.
	leaving func() bool
	// inForm is the last data that was sent by hand, if it has narrowed its order. It is nil in a release's workflow.
	inForm *string
	run    protocol.Run
}

// listen begins with the signals that were unread at a restart. Temporal's own cancellation, of root, counts as a cancel.
func (l listener) listen(root, ctx workflow.Context, unread []protocol.Unread) {
	admitted := l.take
	l.take = func(ctx workflow.Context, order api.Order) *model.Order {
		return admitted(ctx, model.Unsigned(l.run, order))
	}
	for _, signal := range unread {
		l.take(ctx, l.read(ctx, signal.Name, signal.Payload))
	}
	workflow.Go(ctx, func(ctx workflow.Context) {
		root.Done().Receive(ctx, nil)
		l.take(ctx, api.Order{Name: api.SignalCancel, At: workflow.Now(ctx), Signal: api.Signal{By: "a cancellation request"}})
	})
	taken := map[string]*model.Order{}
	once := func(ctx workflow.Context, name string, raw converter.RawValue) *model.Order {
		id, receipt := string(raw.Payload().GetMetadata()[protocol.OrderID]), raw.Payload().GetMetadata()[protocol.OrderReceipt]
		signed, valid := l.run.Admitted(receipt, workflow.Now(ctx)) //workflowcheck:ignore Verifying is deterministic.
		if valid {
			if taken[string(receipt)] == nil {
				taken[string(receipt)] = admitted(ctx, l.readSigned(ctx, signed))
			}
			return taken[string(receipt)]
		}
		if id == "" {
			return l.readByHand(ctx, name, jsonOf(raw))
		}
		if taken[id] == nil {
			taken[id] = l.take(ctx, l.read(ctx, name, jsonOf(raw)))
		}
		return taken[id]
	}
	for _, kind := range l.kinds {
		offer(ctx, kind.Name, kind.Help)
		update := func(ctx workflow.Context, raw converter.RawValue) (string, error) {
			return l.answer(ctx, once(ctx, kind.Name, raw))
		}
		// It fails only on a wrong signature. A validator would keep a refusal off the record.
		options := workflow.UpdateHandlerOptions{Description: "For programs. The Web UI shows no answer: send the signal instead."}
		_ = workflow.SetUpdateHandlerWithOptions(ctx, kind.Name, update, options)
	}
	workflow.Go(ctx, func(ctx workflow.Context) {
		for {
			for _, signal := range awaitSignals(ctx) {
				once(ctx, signal.name, signal.payload)
			}
		}
	})
}

func (l listener) names() (names []string) {
	for _, kind := range l.kinds {
		names = append(names, kind.Name)
	}
	return names
}

func (l listener) read(ctx workflow.Context, name string, payload json.RawMessage) api.Order {
	order := api.Order{Name: protocol.OneLine(name, 40), At: workflow.Now(ctx), Refused: true}
	long, implied := spelledOut(name)
	at := slices.Index(l.names(), long)
	if at < 0 {
		order.Answer = fmt.Sprintf("this workflow takes no %q, only %s", order.Name, strings.Join(l.names(), ", "))
		return order
	}
	kind := l.kinds[at]
	if long != name {
		kind.Fields = []string{"reason", "by"}
	}
	signal, err := readSignal(kind, payload, l.isName)
	if err != nil {
		order.Answer = name + ": " + err.Error()
		return order
	}
	if long != name {
		signal.Action, signal.Wave, signal.Preview = cmp.Or(implied.Action, signal.Action), implied.Wave, implied.Preview
		signal.Cluster = implied.Cluster
	}
	order.Name, order.Signal, order.Refused = long, signal, false
	return order
}

// readSigned goes by an order's receipt, whatever name and data it has come with.
func (l listener) readSigned(ctx workflow.Context, signed api.Order) api.Order {
	payload, _ := json.Marshal(signed.Signal) //workflowcheck:ignore Encoding plain data is deterministic.
	order := l.read(ctx, signed.Name, payload)
	order.Verified = true
	return order
}

// readByHand is for an order that may have come from the Web UI. Its form, once opened again, shows its last data and
// sends none. So an order with no data is refused where that data was for a part, or has named an action.
func (l listener) readByHand(ctx workflow.Context, name string, payload json.RawMessage) *model.Order {
	order, data := l.read(ctx, name, payload), string(bytes.TrimSpace(payload))
	switch bare := data == "" || data == "null"; {
	case l.inForm == nil:
	case bare && *l.inForm != "" && !order.Refused && order.Wave == 0 && order.Cluster == "":
		const stale = "%s came with no data, while the form may have shown %s: send it from the page of the one that is meant, " +
			"or with the data {} for all of this one"
		order.Answer, order.Refused = fmt.Sprintf(stale, name, *l.inForm), true
	case !bare && (order.Refused || order.Release+order.Cluster != "" || narrows.MatchString(data)):
		*l.inForm = protocol.OneLine(data, 100)
	case !bare:
		*l.inForm = ""
	}
	taken := l.take(ctx, order)
	taken.ByHand = true
	return taken
}

var narrows = regexp.MustCompile(`(?i)"(wave|action)"\s*:`)

// answer is an Update's. It has the order's last answer so far, if the final one takes long.
func (l listener) answer(ctx workflow.Context, o *model.Order) (string, error) {
	await(ctx, func() bool { return o.State != model.OrderQueued || l.leaving() })
	awaitFor(ctx, replyTime, func() bool { return o.State == model.OrderSettled || l.leaving() })
	switch {
	case o.Refused && o.State != model.OrderPassedOn:
		return "", temporal.NewNonRetryableApplicationError(o.Answer, protocol.ErrorRefused, nil)
	case o.State == model.OrderQueued, o.Refused:
		return "the run has the order, and its status will show the answer", nil
	}
	return o.Answer, nil
}

type signal struct {
	name    string
	payload converter.RawValue
}

// awaitSignals returns all that people have sent, also under a misspelt name, in the order of their arrival.
func awaitSignals(ctx workflow.Context) (signals []signal) {
	internal := func(name string) bool { return strings.HasPrefix(name, protocol.InternalSignals) }
	names := func() []string { return slices.DeleteFunc(workflow.GetUnhandledSignalNames(ctx), internal) }
	await(ctx, func() bool { return len(names()) > 0 })
	for _, name := range slices.Sorted(slices.Values(names())) {
		var payload converter.RawValue
		for workflow.GetSignalChannel(ctx, name).ReceiveAsync(&payload) {
			signals, payload = append(signals, signal{name, payload}), converter.RawValue{}
		}
	}
	slices.SortStableFunc(signals, func(a, b signal) int { return tuning.ByArrival(a.payload, b.payload) })
	return signals
}

func onInternal[T any](ctx workflow.Context, name protocol.Signal[T], obey func(T)) {
	options := workflow.SignalChannelOptions{Description: "Sent by helmflow itself."}
	signals := workflow.GetSignalChannelWithOptions(ctx, string(name), options)
	workflow.Go(ctx, func(ctx workflow.Context) {
		for {
			var payload T
			signals.Receive(ctx, &payload)
			obey(payload)
		}
	})
}

// await and awaitFor are for a context that is never cancelled.
func await(ctx workflow.Context, condition func() bool) { _ = workflow.Await(ctx, condition) }

func awaitFor(ctx workflow.Context, limit time.Duration, condition func() bool) {
	if !condition() {
		_, _ = workflow.AwaitWithTimeout(ctx, limit, condition)
	}
}
