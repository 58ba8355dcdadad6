package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The orders cancel and force-remediate, which may each be for a whole run, one cluster or one release.

func (s *Stack) cancel(o *Order) (string, error) {
	forAll := o.Release == "" || len(s.Nodes) == 1 && len(named(s.Nodes, o.Release)) == 1
	if !forAll {
		return s.orderRelease(o)
	}
	if s.Cancel == nil {
		s.Cancel = new(o.Signal)
		s.passOn(s.in(ChildRunning), s.cancelOrder(o.Signal), 0)
		s.dropCancelled()
	}
	return cancelledBy(*s.Cancel), nil
}

func (s *Stack) dropCancelled() {
	unstarted := s.in(ChildQueued, ChildMeeting, ChildBehind)
	s.drop(Ending{Phase: api.PhaseCancelled, Message: cancelledBy(*s.Cancel)}, unstarted...)
}

func (s *Stack) remediate(o *Order) (string, error) {
	switch {
	case o.Release == "" && s.Stage == StageSoaking:
		return s.orderSoak(o)
	case o.Release != "" || o.Action != api.ActionUnblock || len(s.Nodes) == 1:
		return s.orderRelease(o)
	}
	running, behind := s.in(ChildRunning), s.in(ChildMeeting, ChildBehind)
	s.passOn(running, o.Order, 0)
	for _, c := range behind {
		s.displace(c)
	}
	return fmt.Sprintf("unblock goes to the %d releases under way", len(running)+len(behind)), nil
}

func (s *Stack) orderRelease(o *Order) (string, error) {
	id, err := theOne(o, named(s.Nodes, o.Release))
	if err != nil {
		return "", err
	}
	c := s.child(id)
	ending, answer, err := beforeItsStart(o, id)
	switch {
	case c.State == ChildRunning:
		o.Release, o.Awaits, c.Stopped = id, []string{id}, cmp.Or(c.Stopped, ending)
		s.passOn([]*Child{c}, o.Order, o.Number)
		return "the order goes to " + id, nil
	case c.State == ChildDone:
		return tooLate(o, fmt.Sprintf("%s has already ended %s", id, c.Status.Phase))
	case c.State != ChildQueued && o.Name == api.SignalRemediate && o.Action == api.ActionUnblock:
		s.displace(c)
		return id + " is taken from the run that has it", nil
	case ending.Phase != "":
		s.drop(ending, c)
	}
	return answer, err
}

// passOn asks for an answer under the number, unless that is 0.
func (s *Stack) passOn(children []*Child, order api.Order, number int) {
	for _, c := range children {
		s.send(protocol.OrderSignal.To(c.Execution, protocol.Entered{Order: order, Number: number}))
	}
}

func (r *Rollout) cancel(o *Order) (string, error) {
	members, err := r.addressed(o)
	switch {
	case err != nil:
		return "", err
	case o.Release != "":
		return r.orderRelease(o, members)
	case o.Cluster != "" && r.awaitsUndoing(members[0]):
		members[0].input.Cancel = new(o.Signal)
		return "the undoing of " + o.Cluster + " is " + cancelledBy(o.Signal), nil
	case o.Cluster != "" && members[0].State == MemberDone:
		return fmt.Sprintf("%s has already ended %s", o.Cluster, members[0].Status.Phase), nil
	case o.Cluster != "":
		r.stop(members[0], o.Signal)
		return o.Cluster + " " + cancelledBy(o.Signal), nil
	case r.Cancel == nil:
		r.Cancel = new(o.Signal)
		r.stopAll(o.Signal)
	}
	return cancelledBy(*r.Cancel), nil
}

// stopAll cancels the clusters whose turn has come.
func (r *Rollout) stopAll(why api.Signal) {
	for _, m := range r.underWay() {
		r.stop(m, why)
	}
}

func (r *Rollout) stop(m *Member, why api.Signal) {
	switch m.State {
	case MemberStarting, MemberRunning:
		m.input.Cancel = &why
		r.passOn([]*Member{m}, r.cancelOrder(why), 0)
	case MemberPending, MemberAwaitingInput, MemberFindingWorker:
		r.drop(m, Ending{Phase: api.PhaseCancelled, Message: cancelledBy(why)})
	}
}

func (r *Rollout) remediate(o *Order) (string, error) {
	members, err := r.addressed(o)
	soaking := filter(members, func(m *Member) bool { return m.Standing.Soaks() })
	switch {
	case err != nil:
		return "", err
	case o.Release != "":
	case o.Action == api.ActionUnblock:
		r.passOn(members, o.Order, 0)
		return "unblock goes to the clusters under way", nil
	case o.Action == api.ActionSkip && len(soaking) > 0:
		r.passOn(soaking, o.Order, 0)
		return "the soaks under way are skipped", nil
	case o.Action == api.ActionRollback && r.MayBeUndone():
		return r.orderUndoing(o)
	case o.Action == api.ActionSkip && o.Cluster != "" && members[0].MayBeSkipped():
		skipped := Ending{Phase: api.PhaseSkipped, Message: "skipped " + protocol.Asker(o.Signal)}
		r.drop(members[0], skipped)
		r.noteUndelivered([]protocol.Trouble{{Cluster: o.Cluster, State: string(skipped.Phase), Message: clause(skipped.Message, causeText)}}, 0)
		return o.Cluster + " is skipped", nil
	case len(members) > 1:
		return "", fmt.Errorf("the action %s needs a release: send it from that one's page, or name it", o.Action)
	}
	return r.orderRelease(o, members)
}

// MayBeSkipped reports whether the cluster's turn has come, and it has neither answered nor anything to undo or to commit.
func (m *Member) MayBeSkipped() bool {
	return (m.State == MemberFindingWorker || m.State == MemberAwaitingInput) && m.input.Undo == nil && !m.Touched
}

// addressed returns the cluster that an order names, or all.
func (r *Rollout) addressed(o *Order) ([]*Member, error) {
	if o.Cluster == "" {
		return r.Members, nil
	}
	if m := r.member(o.Cluster); m != nil {
		return []*Member{m}, nil
	}
	return nil, fmt.Errorf("this run has no cluster %q", o.Cluster)
}

// orderRelease passes an order on to the clusters under way, and keeps it for those whose turn has not come.
func (r *Rollout) orderRelease(o *Order, members []*Member) (string, error) {
	var ids []string
	var running, later []*Member
	for _, m := range members {
		found := named(m.input.Nodes, o.Release)
		ids = append(ids, found[:min(len(found), 2)]...)
		forgone := slices.ContainsFunc(m.input.Forgone, func(f protocol.Forgone) bool { return slices.Contains(found, f.Release) })
		switch {
		case len(found) == 0, forgone, m.State == MemberDone && !r.awaitsUndoing(m):
		case m.State == MemberRunning:
			running = append(running, m)
		default:
			later = append(later, m)
		}
	}
	id, err := theOne(o, ids)
	if err != nil {
		return "", err
	}
	if len(running)+len(later) == 0 {
		return tooLate(o, id+" has already ended")
	}
	o.Release = id
	ending, answer, err := beforeItsStart(o, id)
	if ending.Phase != "" && len(later) > 0 {
		// The order has had an effect, whatever the clusters under way say.
		r.forgo(later, protocol.Forgone{Release: id, Phase: ending.Phase, Message: ending.Message})
		r.passOn(running, o.Order, 0)
		return answer, nil
	}
	if len(running) == 0 {
		return answer, err
	}
	for _, m := range running {
		o.Awaits = append(o.Awaits, m.Status.Name)
	}
	r.passOn(running, o.Order, o.Number)
	return "the order goes to " + id, nil
}

// forgo ends a release on clusters whose Stacks have not started.
func (r *Rollout) forgo(members []*Member, order protocol.Forgone) {
	order.At = r.Now
	told := order
	for _, m := range members {
		m.input.Forgone = append(m.input.Forgone, order)
		if m.State != MemberDone && m.input.Undo == nil { // The Stack that undoes tells of it by itself.
			told.Clusters = append(told.Clusters, m.Status.Name)
		}
	}
	r.record(protocol.Journal{Forgone: &told})
}

func (r *Rollout) passOn(members []*Member, order api.Order, number int) {
	for _, m := range members {
		if m.State == MemberRunning {
			r.send(protocol.OrderSignal.To(m.Execution, protocol.Entered{Order: order, Number: number}))
		}
	}
}
