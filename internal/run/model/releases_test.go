package model_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// pauseTime is how long a release that has failed waits for a person.
const pauseTime = 100 * tick

// release stands in for a release's workflow. It takes its lock, writes a while later, and obeys orders.
type release struct {
	*world
	*stored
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
		world: w, stored: c.releases[in.ID()], in: in, undoes: start.Workflow == protocol.RollbackWorkflow, cluster: c, parent: parent,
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
	r.faulted = r.faulted || phase == api.PhaseFailed || phase == api.PhaseRolledBack
	for _, awaiter := range r.awaiters {
		awaiter()
	}
}

func (r *release) lock() {
	switch {
	case r.cluster.Down.has(r.now):
		r.end(outage.Phase, "", outage.Message)
	case r.undoes:
		r.writing = true
		r.after(r.delay(10), r.rollBack)
	case r.in.Resumed != nil && r.failed:
		r.finish()
	case r.current():
		r.end(api.PhaseUnchanged, "", "")
	case !r.open && !r.in.Exempt && r.cluster.Frozen.has(r.now):
		r.end(api.PhaseCancelled, api.ReasonHeld, "frozen")
	default:
		if !r.open {
			r.writes(r)
		}
		r.shipped, r.open, r.writing = true, true, true
		r.after(r.delay(20), r.finish)
	}
}

func (r *release) finish() {
	switch r.fate {
	case terminated:
		r.end("", "", "")
	case fails, pauses:
		r.open, r.failed = false, true
		fail := func() { r.end(api.PhaseFailed, api.ReasonHook, "the migration of "+r.in.ID()+" has failed") }
		if r.fate == fails {
			fail()
			return
		}
		note := protocol.Note{Release: r.in.ID(), Phase: api.PhasePaused, Message: "paused after a failure", Waits: true}
		r.send(r.sent, protocol.NoteSignal.To(protocol.Execution{WorkflowID: r.parent.id}, note))
		r.after(r.now.Add(pauseTime), fail)
	default:
		r.open = false
		r.end(api.PhaseDeployed, "", "")
	}
}

func (r *release) rollBack() {
	if r.fate == staysPut {
		r.end(api.PhaseFailed, api.ReasonHook, "the rollback of "+r.in.ID()+" was refused")
		return
	}
	r.open, r.undone = false, true
	r.end(api.PhaseDeployed, "", "rolled back")
}

func (r *release) signal(name string, payload []byte) {
	switch {
	case r.ended:
	case name == string(protocol.YieldSignal):
		if !r.writing {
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
	if r.writing && !r.undoes {
		r.open, r.failed = false, true
	}
	r.undone = r.undone || r.shipped && phase == api.PhaseRolledBack
	r.end(phase, "", string(phase)+" by "+o.By)
}
