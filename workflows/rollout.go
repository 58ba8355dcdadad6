package workflows

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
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
	d.listen(root, ctx, r.Run, rolloutOrders, r.Unread)
	r.Unread = nil
	onEvent(ctx, d, protocol.ClusterSignal, r.ChildNoted)
	onEvent(ctx, d, protocol.HandOverSignal, r.HandedOver)
	return d.drive(ctx)
}

func rolloutPage(ctx workflow.Context, r *model.Rollout) page {
	p := page{headline: r.Title(), columns: []string{"Wave", "Cluster", "Phase", "Detail"}}
	p.links, p.linked = map[int]string{}, 1
	if r.Awaited != 0 {
		p.signals += teachAndOffer(ctx, model.ApproveSignal(r.Approval), "lets that wave do what is shown here")
		p.signals += teachAndOffer(ctx, fmt.Sprint("reject-wave-", r.Awaited), "ends the run before that wave")
		p.approval = r.Approval
	}
	if r.MayBeUndone() && r.Undoing.Policy == "" {
		p.signals += teachAndOffer(ctx, string(api.ActionRollback), "takes back what the run has changed on all clusters, and keeps that version from shipping again")
	}
	if slices.ContainsFunc(r.Members, func(m *model.Member) bool { return m.Standing.Soaks() }) {
		p.signals += teachAndOffer(ctx, string(api.ActionSkip), "goes on without the soaks under way")
	}
	shown := r.Rows()
	for i, m := range shown {
		if m.Execution.RunID != "" {
			p.links[i] = pageOf(ctx, m.Execution)
		}
		row := []string{strconv.Itoa(m.Status.Wave), m.Status.Name, string(m.Status.Phase), m.Status.Message}
		if m.State == model.MemberRunning && !m.Heard {
			row[2], row[3] = string(api.PhaseWaiting), "its turn has come, and its workers have not told of any work yet"
		}
		if m.MayBeSkipped() && m.Status.Phase == api.PhaseWaiting {
			p.signals += teachAndOffer(ctx, skipCluster+m.Status.Name, "leaves that cluster as it is, and lets the later waves go on")
		}
		p.rows = append(p.rows, row)
	}
	for _, m := range r.Members {
		p.troubles = append(p.troubles, m.Troubles...)
	}
	p.troubles, _ = protocol.FewTroubles(p.troubles)
	p.more, p.signals = len(r.Members)-len(shown), p.signals+runSignals(rolloutOrders, "cluster or release")
	return p
}
