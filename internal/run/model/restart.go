package model

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Past is one Stack of a run that is restarted.
type Past struct {
	// Input starts it again, unless it has EndedAt that time. Result is empty if that was from outside.
	Input   protocol.StackInput
	Result  protocol.Result
	EndedAt time.Time
	// Soaks says that its own soak is under way.
	Soaks bool
}

// Recall has a Stack's input keep the outcomes and the orders that its journal tells of.
func (s *Stack) Recall(releases []api.ReleaseStatus, orders []protocol.Entered) protocol.StackInput {
	s.link()
	for _, status := range releases {
		if status.Phase.Final() {
			s.Ended = append(s.Ended, s.brief(status))
		}
	}
	s.Paused = "" // A rollout that is still paused says so again.
	for _, order := range orders {
		switch {
		case order.Refused, order.Relayed && order.Name == api.SignalPause:
		case order.Name == api.SignalCancel && order.Release == "":
			s.Cancel = &order.Signal
		case order.Name == api.SignalPause:
			s.Paused = "paused " + protocol.Asker(order.Signal)
		case order.Name == api.SignalResume:
			s.Paused = ""
		}
	}
	return s.StackInput
}

// recall starts a Stack from there. What was under way goes on at once, so that orders reach it.
func (s *Stack) recall() {
	var ended, resumed []*Child
	for _, status := range s.Ended {
		ended = append(ended, s.child(status.ID()))
	}
	for _, id := range slices.Sorted(maps.Keys(s.Resumed)) {
		resumed = append(resumed, s.child(id))
	}
	for _, c := range slices.Concat(ended, resumed) {
		if s.Undo != nil {
			c.Undo = &protocol.Undoable{Release: c.node.ID}
		}
	}
	for i, c := range ended {
		s.end(c, s.Ended[i])
	}
	for _, c := range ended {
		s.blockDependents(c)
	}
	for _, c := range resumed {
		s.launch(c)
	}
	for _, c := range s.in(ChildQueued) {
		if s.Restarted {
			s.set(c, *c.Status) // Followers may have seen it start.
		}
	}
	s.Ended = nil
}

// Recall has a Rollout that has just been opened go on from what its journal tells, and from each cluster's Stacks.
func (r *Rollout) Recall(told *Follower, pasts map[string][]Past) {
	r.Approval, r.Regaining = told.Own.Approval, true
	var resumedAt time.Time
	for _, order := range told.Own.Record {
		if order.Name == api.SignalResume {
			resumedAt = order.At
		}
	}
	var faults []time.Time
	var undo protocol.Undo
	deployed := false
	for _, all := range pasts {
		if all[0].Input.Undo != nil {
			undo = *all[0].Input.Undo
			continue
		}
		deployed = true
		if Counts(all[0].Result.Phase) && all[0].EndedAt.Before(resumedAt) && r.OnFailure == api.RolloutPause {
			r.Budget.Excused++
		}
		if atFault(all[0].Result.Phase) {
			faults = append(faults, all[0].EndedAt)
		}
	}
	slices.SortFunc(faults, time.Time.Compare)
	r.Budget.Excused = max(r.Budget.Excused-r.MaxFailures, 0)
	if !deployed {
		// A run with only Stacks that undo has refused its input, and finishes an earlier run's undoing.
		r.Undoing = Undoing{Rejects: undo.Rejection != "", Condemnation: undo.Condemnation}
		r.Undoing.Repeats = r.Undoing.Rejects
	}
	if undo.Scope.Owed {
		r.Undoing.Policy = finishRemedies
	}
	for i, m := range r.Members {
		r.recallCluster(m, told.Stacks[i], told.Own.Clusters[i], pasts[m.Status.Name])
	}
	for _, order := range told.Own.Record {
		early := len(faults) > r.MaxFailures && order.At.Before(faults[r.MaxFailures])
		if !order.Refused {
			r.recallOrder(&Order{Entered: order}, r.Undoing.Policy != "" && early)
		}
	}
	for _, m := range r.Members {
		if all := pasts[m.Status.Name]; len(all) > 0 && all[len(all)-1].Input.Undo != nil {
			r.recallStack(m, all[len(all)-1])
		}
	}
	if r.Cancel != nil {
		r.stopAll(*r.Cancel)
	}
	for i, status := range r.Clusters {
		if status != told.Own.Clusters[i] {
			r.tell(protocol.Journal{Moved: []api.ClusterStatus{status}})
		}
	}
}

func (r *Rollout) recallCluster(m *Member, stack *Stack, status api.ClusterStatus, pasts []Past) {
	if len(pasts) > 0 && pasts[0].Input.Undo != nil {
		r.Wave, status.Phase, status.Message = m.waveAt, pasts[0].Input.Undo.Phase, pasts[0].Input.Undo.Message
	}
	if len(pasts) == 0 || pasts[0].Input.Undo != nil {
		m.input.Ended = (&Stack{StackInput: *m.input}).Recall(stack.Releases, nil).Ended
		// It has ended before its Stack's start, or that history has expired. Only a rejection is found out anew.
		rejected := slices.IndexFunc(stack.Releases, func(s api.ReleaseStatus) bool { return s.Reason == api.ReasonRejected })
		retry := r.Undoing.Rejection != "" // Its clusters have all ended, and only wait to be undone.
		if retry && rejected >= 0 {
			status.Phase, status.Message = api.PhaseFailed, stack.Releases[rejected].ID()+": "+stack.Releases[rejected].Message
		} else if retry && !status.Phase.Final() {
			status.Phase, status.Message = api.PhaseBlocked, stoppedBeforeItsTurn
		}
		if retry || status.Phase.Final() && status.Phase != api.PhaseBlocked && rejected < 0 {
			m.Open, m.Owes = m.input.Undoable, r.Undoing.Policy == finishRemedies // It is not vetted again.
			r.drop(m, Ending{Phase: status.Phase, Message: status.Message})
		}
		return
	}
	past := pasts[0]
	m.Due, m.Soaked, r.Wave = false, past.Soaks, m.waveAt
	// Its wave has begun. The clusters that have not must ask again, unless it was approved whatever it would do.
	r.Verdicts[m.Status.Wave] = api.Order{Name: api.SignalApprove, Signal: api.Signal{Wave: m.Status.Wave}}
	if len(past.Input.Orders) > 0 {
		r.Verdicts[m.Status.Wave] = past.Input.Orders[0]
	}
	for _, other := range r.pending() {
		if past.Input.Shown != nil && other.input.Shown == nil {
			other.input.Shown = &protocol.Shown{Listed: other.listed()}
		}
	}
	r.recallStack(m, past)
}

func (r *Rollout) recallStack(m *Member, past Past) {
	*m.input, m.Open = past.Input, m.Open || past.Input.Undoable
	if !past.EndedAt.IsZero() {
		r.takeResult(m, past.Result)
		return
	}
	r.launch(m)
	if r.Undoing.Policy != "" && m.input.Undo == nil {
		r.stop(m, api.Signal{By: "the rollout", Reason: "the run is rolled back"})
	}
}

// recallOrder is told whether the order had come before a failure set the undoing off.
func (r *Rollout) recallOrder(o *Order, beforeUndoing bool) {
	addressed, _ := r.addressed(o) // It was not refused then.
	toUndo := filter(addressed, func(m *Member) bool { return r.awaitsUndoing(m) && !beforeUndoing })
	ahead := o.Wave > cmp.Or(r.Approval, &api.Approval{}).Wave
	switch {
	case o.Release != "":
		_, _ = r.orderRelease(o, toUndo)
	case o.Name == api.SignalReject, o.Name == api.SignalApprove && ahead:
		r.Verdicts[o.Wave] = o.Order
	case o.Name == api.SignalCancel && o.Cluster != "" && len(toUndo) > 0:
		toUndo[0].input.Cancel = &o.Signal
	case o.Name == api.SignalCancel && o.Cluster != "":
		r.stop(addressed[0], o.Signal)
	case o.Name == api.SignalCancel:
		r.Cancel = &o.Signal
	case o.Name == api.SignalPause && !beforeUndoing:
		r.Paused = "paused " + protocol.Asker(o.Signal)
	case o.Name == api.SignalResume:
		r.Paused = ""
	case o.Action == api.ActionRollback:
		_, _ = r.orderUndoing(o)
	}
}

func (r *Rollout) hasRegained() bool {
	soaksSoon := slices.ContainsFunc(r.underWay(), func(m *Member) bool { return m.Soaked })
	return r.Result != nil || r.Stage != StageVetting && r.Stage != StagePreviewing && !soaksSoon
}

// putsOff reports whether an order may be meant for a question or a soak that the run has yet to come back to.
func (r *Rollout) putsOff(o *Order) bool {
	return r.Regaining && o.Release == "" && (o.Name == api.SignalReject || o.Name == api.SignalRemediate)
}
