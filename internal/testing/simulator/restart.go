package simulator

import (
	"cmp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// restart does what package control does at an upgrade.
func (w *world) restart() {
	if w.top.core.Result != nil {
		return
	}
	w.note("restart")
	var again any
	if told := w.follower; w.Rollout {
		pasts := map[string][]model.Past{}
		for _, f := range w.flows[1:] {
			past := model.Past{Input: decode[model.Stack](f.input).StackInput}
			if f.closed {
				past.Result, past.EndedAt = *cmp.Or(f.core.Result, &protocol.Result{}), f.closedAt
			} else {
				past.Soaks = f.stack.Stage == model.StageSoaking
				past.Input = w.stackAgain(f, told.ReleasesOf(f.cluster, past.Input.Undo != nil), told.Stack(f.cluster).Record)
			}
			pasts[f.cluster] = append(pasts[f.cluster], past)
		}
		rollout := decode[model.Rollout](w.top.input)
		rollout.Restarted = true
		rollout.Open(w.now)
		for name, c := range w.clusters {
			if c.handedOver {
				rollout.HandedOver(protocol.HandOver{Cluster: name})
			}
		}
		rollout.Recall(told, pasts)
		again = rollout
	} else {
		again = &model.Stack{StackInput: w.stackAgain(w.top, slices.Clone(told.Own.Releases), told.Own.Record)}
	}
	for _, c := range w.clusters {
		clear(c.workflows)
	}
	w.epoch, w.flows = w.epoch+1, nil
	w.top = w.start(w.id, "", again)
}

func (w *world) stackAgain(f *flow, releases []api.ReleaseStatus, orders []protocol.Entered) protocol.StackInput {
	in := decode[model.Stack](f.input).StackInput
	in.Restart = protocol.Restart{Restarted: true, Resumed: map[string]*protocol.Resumed{}}
	for i, status := range releases {
		own := w.clusters[in.Cluster.Name].workflows[status.ID()]
		switch {
		case status.Phase.Final() || status.StartedAt.IsZero() || own == nil || own.parent != f:
		case own.status.Phase == "" && own.writing:
			in.Resumed[status.ID()] = &protocol.Resumed{Decision: &protocol.Decision{}}
		case own.status.Phase == "":
			in.Resumed[status.ID()] = &protocol.Resumed{}
		case own.status.Reason != api.ReasonHeld:
			releases[i] = own.status
		}
	}
	orders = slices.DeleteFunc(slices.Clone(orders), func(o protocol.Entered) bool { return o.At.Before(f.startedAt) })
	return (&model.Stack{StackInput: in}).Recall(releases, orders)
}
