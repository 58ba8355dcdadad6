package workflows

import (
	"encoding/json"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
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
	d.listen(root, ctx, s.Run, stackOrders, s.Unread)
	s.Unread = nil
	onEvent(ctx, d, protocol.OrderSignal, s.TakeRelayed)
	onEvent(ctx, d, protocol.NoteSignal, s.ChildNoted)
	onEvent(ctx, d, protocol.ConsentSignal, s.Consented)
	onEvent(ctx, d, protocol.OvertakeSignal, s.Overtaken)
	return d.drive(ctx)
}

func stackPage(ctx workflow.Context, s *model.Stack) page {
	p := page{headline: s.Title(), columns: []string{"Release", "Phase", "Step", "Detail"}, links: map[int]string{}}
	if s.Undo != nil && s.Undo.Deploy.RunID != "" {
		p.undoes = pageOf(ctx, s.Undo.Deploy)
	}
	shown, more := s.Rows()
	for i, c := range shown {
		if own := s.WorkflowOf(c); own.RunID != "" {
			p.links[i] = pageOf(ctx, own)
		}
		p.rows = append(p.rows, []string{c.Status.ID(), s.PhaseWords(c.Status.Phase), c.Status.Step, s.Detail(c)})
	}
	p.more, p.signals = more, runSignals(stackOrders, "release")
	if s.Stage == model.StageSoaking {
		p.signals = teachAndOffer(ctx, string(api.ActionSkip), "goes on without this soak") + p.signals
	}
	return p
}
