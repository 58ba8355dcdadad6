package simulator

import (
	"fmt"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// pauseTime is how long a release that has failed waits for a person.
const pauseTime = 100 * tick

// release stands in for a release's workflow and its steps. It takes its lock, writes a while later, and obeys orders.
type release struct {
	*world
	*work
	me      ledger.Party
	in      protocol.ReleaseInput
	undoes  bool
	cluster *cluster
	parent  *flow
	// execution is its own, and status has a phase once it has chosen its end.
	execution      protocol.Execution
	status         api.ReleaseStatus
	writing, ended bool
	sent           map[string]time.Time
	awaiters       []func()
}

func (w *world) startRelease(parent *flow, c *cluster, start model.Start) protocol.Execution {
	in := start.Input.(protocol.ReleaseInput)
	earlier := c.workflows[in.ID()]
	w.require(earlier == nil || earlier.ended, "%s has two workflows on %s", in.ID(), c.name)
	r := &release{
		world: w, work: c.releases[in.ID()], me: w.partyOf(in.Run, in.Rules),
		in: in, undoes: start.Workflow == protocol.RollbackWorkflow, cluster: c, parent: parent,
		execution: protocol.Execution{WorkflowID: start.ID, RunID: fmt.Sprint(w.tasks)}, sent: map[string]time.Time{},
	}
	c.workflows[in.ID()] = r
	r.after(w.now.Add((4*maxDelay)*tick), r.lock)
	return r.execution
}

// release returns nil for any other workflow.
func (w *world) release(execution protocol.Execution) *release {
	parts := strings.SplitN(execution.WorkflowID, "/", 3)
	if parts[0] != "release" {
		return nil
	}
	if r := w.clusters[parts[1]].workflows[parts[2]]; r != nil && r.execution == execution {
		return r
	}
	return &release{ended: true}
}

func (w *world) awaitRelease(c *cluster, execution protocol.Execution, succeed func(any)) {
	if execution.RunID == "older" {
		w.later(w.delay(maxDelay).Add(max(c.Taken.end().Sub(w.now), 0)), 0, func() { succeed(nil) })
		return
	}
	r := w.release(execution)
	tell := func() {
		w.later(w.delay(maxDelay).Add(max(r.sent[r.parent.id].Sub(w.now), 0)), w.luck.Uint64(), func() { succeed(r.status) })
	}
	r.awaiters = append(r.awaiters, tell)
	if r.ended {
		tell()
	}
}

func (r *release) after(when time.Time, do func()) {
	r.later(when, r.luck.Uint64(), func() {
		if !r.ended {
			do()
		}
	})
}

func (r *release) end(phase api.Phase, reason api.Reason, message string) {
	r.ended = true
	if phase != "" {
		r.status = protocol.Node{ID: r.in.ID()}.Status()
		r.status.Phase, r.status.Reason, r.status.Message = phase, reason, message
	}
	if reason == api.ReasonAccess {
		r.status.Step = protocol.AcquireLock.Name
	}
	r.faulted = r.faulted || reason != api.ReasonAccess && (phase == api.PhaseFailed || phase == api.PhaseRolledBack)
	for _, awaiter := range r.awaiters {
		awaiter()
	}
}

func (r *release) signal(name string, payload []byte) {
	switch {
	case r.ended:
	case name == string(protocol.YieldSignal):
		committed := r.writing || r.in.Resumed != nil && r.in.Resumed.Decision != nil
		if !committed && decode[protocol.Yield](payload).Paused {
			r.end(api.PhaseCancelled, api.ReasonHeld, "its run is paused")
		} else if !committed {
			r.end(api.PhaseSuperseded, "", "gave way")
		}
	default:
		r.obey(*decode[protocol.Entered](payload))
	}
}

// obey refuses to extend, so that a run gets both kinds of answer. Each names its order's sender.
func (r *release) obey(o protocol.Entered) {
	o.From, o.Refused = r.in.ID(), o.Name == api.SignalRemediate && o.Action == api.ActionExtend
	o.Answer = fmt.Sprintf("the release answers %s", o.By)
	if o.Number != 0 {
		r.send(r.sent, protocol.AnswerSignal.To(protocol.Execution{WorkflowID: r.parent.id}, o))
	}
	if !o.Refused {
		r.obeyed = append(r.obeyed, o.By)
	}
	phase := map[api.Action]api.Phase{api.ActionSkip: api.PhaseSkipped, api.ActionRollback: api.PhaseRolledBack}[o.Action]
	if o.Name == api.SignalCancel {
		phase = api.PhaseCancelled
	}
	if phase == "" {
		return
	}
	if r.writing {
		r.close(record.ReachAll)
	}
	if good := r.lastGood(r.history); r.writing && phase == api.PhaseRolledBack && good.Revision > 0 && !r.history.Newest().Deployed() {
		r.guardRollback(true)
		r.cluster.beginRollback(r.stored, r.me, good)
		r.cluster.finishRollback(r.stored, r.me)
		r.undone = true
	}
	r.end(phase, "", string(phase)+" by "+o.By)
}
