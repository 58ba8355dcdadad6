package workflows

import (
	"encoding/json"
	"strconv"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func rolloutWorkflow(root workflow.Context, input json.RawMessage) (protocol.Result, error) {
	ctx, _ := workflow.NewDisconnectedContext(root)
	r, err := open(ctx, input, func(r *model.Rollout) *protocol.Run { return &r.Run })
	if err != nil {
		return protocol.Result{}, err
	}
	d := newDriver(ctx, r, &r.Core, r.Run, func() page { return rolloutPage(ctx, r) })
	d.listen(root, ctx, rolloutOrders, r.Unread)
	r.Unread = nil
	onEvent(ctx, d, protocol.ClusterSignal, r.ChildNoted)
	onEvent(ctx, d, protocol.HandOverSignal, r.HandedOver)
	return d.drive(ctx)
}

func rolloutPage(ctx workflow.Context, r *model.Rollout) page {
	p := page{headline: "Rollout of " + r.Run.Stack, columns: []string{"Wave", "Cluster", "Phase", "Detail"}}
	p.links, p.linked = map[int]string{}, 1
	if r.Awaited != 0 {
		p.approval = r.Approval
	}
	for i, m := range r.WorthALook() {
		if m.Execution.RunID != "" {
			p.links[i] = pageOf(ctx, m.Execution)
		}
		p.rows = append(p.rows, []string{strconv.Itoa(m.Status.Wave), m.Status.Name, string(m.Status.Phase), m.Status.Message})
	}
	p.more, p.signals = len(r.Members)-len(p.rows), signalsHelp(rolloutOrders, "cluster or release")
	return p
}
