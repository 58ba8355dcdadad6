package model_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// soakTime is the length of every soak.
const soakTime = 20 * tick

// cluster is what a cluster holds, and its releases' workflows.
type cluster struct {
	place
	name      string
	wave      int
	releases  map[string]*stored
	ids       []string
	workflows map[string]*release
	// rejection is what its records say against the input. soaks counts the verdicts that its soak has come to.
	rejection string
	soaks     int
	// overtaken is when its Stack has learned of the newer run.
	overtaken  time.Time
	handedOver bool
}

// stored is one release on a cluster.
type stored struct {
	fate fate
	// shipped says that the run has made a revision, which is then open, good or failed, until it is undone.
	shipped, open, failed, undone, verified bool
	edits                                   int
}

func (s *stored) current() bool {
	return s.fate == isUnchanged || s.shipped && !s.open && !s.failed && !s.undone
}

func (w *world) addCluster(p place, wave int) {
	c := &cluster{place: p, name: clusterName(len(w.clusters)), wave: wave}
	c.releases, c.workflows = map[string]*stored{}, map[string]*release{}
	for i, fate := range append(slices.Clone(p.Fates), make([]fate, w.Filler)...) {
		c.ids, c.releases[releaseID(i)] = append(c.ids, releaseID(i)), &stored{fate: fate}
	}
	w.clusters[c.name] = c
	if p.EditedAt > 0 {
		w.at(at(p.EditedAt), 0, func() { c.releases[releaseID(0)].edits++ })
	}
	if p.HandedOverAt > 0 {
		w.at(at(p.HandedOverAt), 0, func() {
			c.handedOver = true
			w.happen(w.top, func() { w.top.rollout.HandedOver(protocol.HandOver{Cluster: c.name}) })
		})
	}
	if p.KilledAt > 0 {
		w.at(at(p.KilledAt), 0, func() { w.terminate(c) })
	}
	if p.OvertakenAt > 0 {
		w.at(at(p.OvertakenAt), 0, func() {
			f := w.stackOf(c)
			w.happen(f, func() { f.stack.Overtaken(w.claim(c)) })
		})
	}
}

// terminate ends a cluster's Stack from outside, and with it its releases' workflows.
func (w *world) terminate(c *cluster) {
	f := w.stackOf(c)
	if f == nil || f.core.Result != nil {
		return
	}
	f.closed, f.closedAt, f.changed = true, w.now, false
	clear(f.jobs)
	for _, r := range c.workflows {
		r.ended = true
	}
	for _, awaiter := range f.awaiters {
		awaiter()
	}
}

func (w *world) stackOf(c *cluster) *flow {
	if !w.Rollout {
		return w.top
	}
	return w.flow(protocol.ClusterWorkflowID("run", c.name))
}

// claim is what a Stack learns now of the newer run.
func (w *world) claim(c *cluster) protocol.Overtaken {
	if c.OvertakenAt == 0 || w.now.Before(at(c.OvertakenAt)) {
		return protocol.Overtaken{}
	}
	c.overtaken = cmp.Or(c.overtaken, w.now)
	return protocol.Overtaken{By: "newer", Releases: []string{releaseID(len(w.Needs) - 1)}}
}

// mark stands for a change as an approver sees it.
func (c *cluster) mark(id string) string {
	return fmt.Sprint(id, " after ", c.releases[id].edits, " edits")
}

func (c *cluster) where(ids []string, is func(*stored) bool) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !is(c.releases[id]) })
}

func changes(s *stored) bool { return !s.current() }

func (w *world) hold(c *cluster) protocol.Hold {
	switch {
	case c.Frozen.has(w.now):
		return protocol.Hold{Why: "frozen", Until: c.Frozen.end(), Frozen: true}
	case w.now.Before(at(w.Opens)):
		return protocol.Hold{Why: "the window is closed", Until: at(w.Opens)}
	}
	return protocol.Hold{}
}

var outage = model.Ending{Phase: api.PhaseInterrupted, Message: "the cluster is down"}

// perform starts a job, which calls end unless it is no longer wanted.
func (w *world) perform(f *flow, job model.Job, wanted func() bool, end func(out any, failure model.Ending)) {
	c := w.clusters[job.Queue]
	if f.stack != nil {
		c = w.clusters[f.stack.Cluster.Name]
	}
	succeed := func(out any) { end(out, model.Ending{}) }
	switch in := job.Input.(type) {
	case time.Time:
		w.later(in, w.luck.Uint64(), func() { succeed(nil) })
	case model.Start:
		w.starting(f, c, in)
		w.soon(func() {
			if !f.closed {
				succeed(w.startChild(f, c, in))
			}
		})
	case string:
		w.awaitStack(w.flow(in), succeed)
	case protocol.SoakInput:
		w.later(w.now.Add(soakTime), w.luck.Uint64(), func() {
			if wanted() {
				end(w.soak(c, in))
			}
		})
	default:
		if job.Name == protocol.AwaitRelease.Name {
			w.awaitRelease(c, job.Input.(protocol.Execution), succeed)
			return
		}
		due := w.delay(maxDelay)
		if watch, is := in.(protocol.HoldInput); is && watch.Known.Frozen && watch.Known.Until.After(due) {
			due = watch.Known.Until
		}
		w.later(due, w.luck.Uint64(), func() {
			if wanted() {
				end(w.answer(c, job))
			}
		})
	}
}

func (w *world) startChild(parent *flow, c *cluster, start model.Start) protocol.Execution {
	in, isStack := start.Input.(protocol.StackInput)
	switch {
	case isStack:
		w.start(start.ID, c.name, &model.Stack{StackInput: in})
		return protocol.Execution{WorkflowID: start.ID, RunID: "stack"}
	case start.Release.ID() == releaseID(0) && c.Taken.has(w.now):
		return protocol.Execution{WorkflowID: start.ID}
	}
	return w.startRelease(parent, c, start)
}

func (w *world) awaitStack(f *flow, succeed func(any)) {
	tell := func() { w.soon(func() { succeed(f.core.Result) }) }
	f.awaiters = append(f.awaiters, tell)
	if f.closed {
		tell()
	}
}

func (w *world) soak(c *cluster, in protocol.SoakInput) (protocol.SoakState, model.Ending) {
	if c.Down.has(w.now) {
		return in.State, outage
	}
	state := in.State
	state.Verdict, state.Cause = c.Soak, protocol.Sample{Check: "errors", Verdict: c.Soak, Text: "result 0.5"}
	c.soaks++
	if c.Soak == protocol.VerdictUnknown && c.soaks > 1 {
		state.Verdict = protocol.VerdictPass
	}
	if state.Verdict == protocol.VerdictFail {
		w.faulted, w.condemned = true, true
	}
	return state, model.Ending{}
}

// answer is what an activity finds on a cluster.
func (w *world) answer(c *cluster, job model.Job) (out any, failure model.Ending) {
	switch in := job.Input.(type) {
	case protocol.None:
		return protocol.Worker{Version: protocol.Version}, failure
	case protocol.Announcement:
		return w.claim(c), failure
	case protocol.HolderInput:
		if c.Taken.has(w.now) {
			out = protocol.Holder{Execution: protocol.Execution{WorkflowID: in.WorkflowID, RunID: "older"}, Run: "older"}
		}
		return out, failure
	case protocol.Execution:
		return nil, failure
	case protocol.HoldInput:
		return w.findHold(c, in), failure
	}
	if c.Down.has(w.now) {
		return nil, outage
	}
	switch in := job.Input.(type) {
	case protocol.PreviewInput:
		out = w.preview(c, in)
	case protocol.Call:
		out = c.findRejected()
	case protocol.VerdictInput:
		w.reject(c, in.Rejection)
		for _, subject := range in.Subjects {
			c.releases[subject.Release].verified = in.Rejection == ""
		}
	case protocol.UndoInput:
		w.reject(c, in.Undo.Rejection)
		if job.Name == protocol.FindUndoable.Name {
			out = c.findUndoable(in)
		}
	case protocol.CheckInput:
		out = w.check(c, job.Name, in)
	}
	return out, failure
}

func (w *world) findHold(c *cluster, in protocol.HoldInput) (found protocol.HoldResult) {
	for _, node := range in.Nodes {
		if s := c.releases[node.ID]; s.open {
			found.Resumes = append(found.Resumes, node.ID)
		} else if changes(s) {
			found.Hold = w.hold(c)
		}
	}
	return found
}

func (w *world) preview(c *cluster, in protocol.PreviewInput) (seen protocol.ClusterPreview) {
	for _, id := range c.where(c.ids, changes) {
		if !slices.Contains(in.Except, id) {
			seen.Changes = append(seen.Changes, api.Change{Release: id, Action: "upgrade", To: c.mark(id)})
			seen.Marks, seen.Hold = append(seen.Marks, c.mark(id)), w.hold(c)
		}
	}
	return seen
}

func (c *cluster) findRejected() (found protocol.Rejected) {
	if rejection := cmp.Or(c.rejection, map[bool]string{true: "an earlier soak has failed"}[c.Rejected]); rejection != "" {
		status := protocol.Node{ID: releaseID(0)}.Status()
		status.Cluster, status.Phase, status.Reason, status.Message = c.name, api.PhaseFailed, api.ReasonRejected, rejection
		found = protocol.Rejected{Releases: []api.ReleaseStatus{status}, Rejection: rejection}
	}
	return found
}

func (c *cluster) findUndoable(in protocol.UndoInput) (found []protocol.Undoable) {
	for _, id := range c.where(in.Releases, func(s *stored) bool { return s.shipped && !s.undone }) {
		found = append(found, protocol.Undoable{Release: id, Target: protocol.Target{Revision: 1}})
	}
	return found
}

func (w *world) check(c *cluster, activity string, in protocol.CheckInput) any {
	switch activity {
	case protocol.FindUnchanged.Name:
		found := protocol.CheckResult{Changed: c.where(in.Releases, changes), Unfrozen: in.Freezes && !c.Frozen.has(w.now)}
		for _, id := range c.where(in.Releases, (*stored).current) {
			status := protocol.Node{ID: id}.Status()
			status.Phase = api.PhaseUnchanged
			found.Unchanged = append(found.Unchanged, status)
		}
		return found
	case protocol.FindUnverified.Name:
		trial := protocol.Trial{Wave: true, For: api.Duration(soakTime), Unknowns: 3}
		for _, id := range c.where(in.Releases, func(s *stored) bool { return s.shipped && !s.verified }) {
			trial.Subjects = append(trial.Subjects, protocol.Subject{Release: id, Revision: 2, Verb: protocol.VerbUpgrade})
		}
		return trial
	}
	return nil
}
