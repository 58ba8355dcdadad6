package simulator

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// soakTime is the length of every soak.
const soakTime = 20 * tick

// cluster is a site during one run, with its releases' workflows.
type cluster struct {
	place
	*site
	name      string
	wave      int
	releases  map[string]*work
	ids       []string
	workflows map[string]*release
	// soaks counts the verdicts that its soak has come to. failedAt is when one has been a failure.
	soaks    int
	failedAt time.Time
	// overtaken is when its Stack has learned of the newer run.
	overtaken  time.Time
	handedOver bool
	// grant is nil without a policy. entitled is what the invariants remember of its orders.
	grant    *grant.Grant
	entitled []entitledOrder
}

// work is one release on a cluster during one run.
type work struct {
	*stored
	fate fate
	// version is what the run asks for.
	version int
	// shipped says that the run has begun a revision or an uninstall, and undone that it has taken something back.
	shipped, undone bool
	// delivered is the count of the release's changes when it has had the run's input. was is its version before.
	delivered, was int
	// remedied is the reason for which it rolls itself back.
	remedied api.Reason
	// reserved says that the run has noted that it waits, and reservedLate that a newer job had been there by then.
	reserved, reservedLate bool
}

// changes reports whether the run has yet to change the release.
func (w *world) changes(s *work) bool {
	return !s.runs(s.version) || w.Main.Redeploy && !s.shipped && s.version != Absent
}

// crashTime is how long a cluster that crashes stays down, and so how long the work on it is retried.
const crashTime = time.Hour

func (c *cluster) crashed(now time.Time) bool {
	return c.Crashes && !c.failedAt.IsZero() && now.Before(c.failedAt.Add(crashTime))
}

func (w *world) addCluster(name string, p place, wave int) {
	c := &cluster{place: p, site: w.sites[name], name: name, wave: wave}
	c.releases, c.workflows = map[string]*work{}, map[string]*release{}
	fates := append(slices.Clone(p.Fates), make([]fate, w.Filler)...)
	for _, i := range w.selected() {
		id, s := releaseID(i), c.site.releases[releaseID(i)]
		c.ids, c.releases[id] = append(c.ids, id), &work{stored: s, fate: fates[i], version: w.Main.Version(i), was: s.live}
	}
	w.clusters[c.name] = c
	if p.EditedAt > 0 {
		w.at(at(p.EditedAt), 0, func() {
			w.interfered = c.site.releases[releaseID(0)].helm(HelmUpgrade, 5) || w.interfered
		})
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
	return w.flow(protocol.ClusterWorkflowID(w.id, c.name))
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
	return fmt.Sprint(id, " after revision ", c.releases[id].history.Newest().Revision)
}

func (c *cluster) where(ids []string, is func(*work) bool) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !is(c.releases[id]) })
}

func (w *world) hold(c *cluster) protocol.Hold {
	switch {
	case c.Frozen.has(w.now):
		return protocol.Hold{Why: "frozen", Until: c.Frozen.end(), Frozen: true}
	case w.Closed.has(w.now):
		return protocol.Hold{Why: "the window is closed", Until: w.Closed.end()}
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
		w.soakBegins(c)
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
		if c.crashed(due) && job.Queued == 0 && job.Limit == 0 && job.Name != protocol.FindUnchanged.Name {
			due = c.failedAt.Add(crashTime)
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

// soakBegins lets happen what a job has planned for that moment.
func (w *world) soakBegins(c *cluster) {
	w.require(!w.paused() || c.soaks > 0, "the soak of %s begins in a pause", c.name)
	if c.name != clusterName(w.Main.On) {
		return
	}
	w.dead = w.Main.Mishap == KilledInSoak
	if w.Main.During != nil && w.during == nil && !w.holdsLock() {
		w.interfered = true
		w.during = new(w.do(w.story, *w.Main.During, &w.told))
	}
}

func (w *world) soak(c *cluster, in protocol.SoakInput) (protocol.SoakState, model.Ending) {
	if c.Down.has(w.now) {
		return in.State, outage
	}
	w.narrowed(c, protocol.SampleInput{Call: in.Call})
	if moved := c.moved(in.Trial.Subjects); moved.Phase != "" {
		return in.State, moved
	}
	want := c.Soak
	if c.soaks++; want == protocol.VerdictUnknown && c.soaks > 1 {
		want = protocol.VerdictPass
	}
	state := w.sample(in, want)
	if state.Verdict == protocol.VerdictFail {
		w.faulted, w.condemns, c.failedAt = true, true, cmp.Or(c.failedAt, w.now)
	}
	return state, model.Ending{}
}

func (c *cluster) moved(subjects []protocol.Subject) model.Ending {
	for _, subject := range subjects {
		if decide.Soaked(c.releases[subject.Release].history, subject) != nil {
			return model.Ending{Phase: api.PhaseSuperseded, Message: subject.Release + " has changed in its soak"}
		}
	}
	return model.Ending{}
}
