package workflows

import (
	"encoding/json"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func stackWorkflow(root workflow.Context, input json.RawMessage) (protocol.Result, error) {
	ctx, _ := workflow.NewDisconnectedContext(root)
	s, err := open(ctx, input, func(s *model.Stack) *protocol.Run { return &s.Run })
	if err != nil {
		return protocol.Result{}, err
	}
	s.Reset = wasReset(ctx)
	d := newDriver(ctx, s, &s.Core, s.Run, func() page { return stackPage(ctx, s) })
	d.listen(root, ctx, stackOrders, s.Unread)
	s.Unread = nil
	onEvent(ctx, d, protocol.OrderSignal, s.TakeRelayed)
	onEvent(ctx, d, protocol.NoteSignal, s.ChildNoted)
	onEvent(ctx, d, protocol.ConsentSignal, s.Consented)
	onEvent(ctx, d, protocol.OvertakeSignal, s.Overtaken)
	return d.drive(ctx)
}

func stackPage(ctx workflow.Context, s *model.Stack) page {
	p := page{headline: s.Tally(), columns: []string{"Release", "Phase", "Step", "Detail"}, links: map[int]string{}}
	for i, c := range s.WorthALook() {
		if c.State == model.ChildRunning {
			p.links[i] = pageOf(ctx, c.Execution)
		}
		p.rows = append(p.rows, []string{c.Status.ID(), string(c.Status.Phase), c.Status.Step, s.Detail(c)})
	}
	p.more, p.signals = len(s.Nodes)-len(p.rows), signalsHelp(stackOrders, "release")
	return p
}
