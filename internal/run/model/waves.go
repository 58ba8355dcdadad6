package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// handOverTime outlasts a starter's tries at a late cluster, and so ends the wait for one that has died.
	handOverTime = 5 * time.Minute
	// A rollout starts up to rampClusters more each rampTime, besides one for each that ends.
	rampClusters, rampTime = 100, 20 * time.Second
	// maxOpenClusters is well inside Temporal's 2,000 pending children, activities and signals.
	maxOpenClusters = 1000
	// startBudget bounds the inputs of the Stacks that one workflow task starts, which must stay below 4 MB in all.
	startBudget = 1 << 20
	// A rollout of more than smallRollout clusters keeps fleetMessage characters of each one's message.
	smallRollout, fleetMessage = 20, 300
	// clusterNotes and fleetNotes bound how often a Stack tells what it is at, since each note adds to the history.
	clusterNotes, fleetNotes = 40, 3
)

// Member is one cluster of a Rollout.
type Member struct {
	State MemberState
	// Execution is its Stack. Joined says that this was there already, as after a reset.
	Execution protocol.Execution
	Joined    bool
	// Standing is what the Stack has last told of itself.
	Standing protocol.Standing
	// Fresh says that it has started in this round of the ramp, and Due that a visit has yet to answer.
	Fresh, Due bool
	Rejected   *protocol.Rejected
	// Preview is what it would do, until its wave asks with that. Asks says that it waits for the answer in mid-wave.
	Preview *protocol.ClusterPreview
	Asks    bool
	// Undone says that its undoing has done all that it can.
	Undone bool
	// Troubles and More are those of its Stack's result, for the first few clusters that have any.
	Troubles []protocol.Trouble
	More     int
	// Status is its place in the Rollout's Progress.
	Status *api.ClusterStatus `json:"-"`

	// position is its own and waveAt that of its wave. size is that of its input, while its Stack is being started.
	position, waveAt, size int
	wave                   *protocol.Wave
	input                  *protocol.StackInput
}

// MemberState is where a cluster stands in its Rollout. One that is undone goes through them again.
type MemberState string

// The states of a cluster.
const (
	MemberPending       MemberState = ""
	MemberAwaitingInput MemberState = "awaiting its input"
	// MemberFindingWorker keeps a Stack off a queue that nobody serves, where it could be neither finished nor cancelled.
	MemberFindingWorker MemberState = "finding a worker"
	MemberStarting      MemberState = "starting"
	MemberRunning       MemberState = "running"
	MemberDone          MemberState = "done"
)

// link makes the members if there are none, and what points at them.
func (r *Rollout) link() {
	r.position = map[string]int{}
	for w := range r.Waves {
		wave := &r.Waves[w]
		for j := range wave.Stacks {
			i, name := len(r.position), wave.Stacks[j].Cluster.Name
			if i == len(r.Members) {
				r.Members = append(r.Members, &Member{})
				r.Clusters = append(r.Clusters, api.ClusterStatus{Name: name, Wave: wave.Number, Phase: api.PhaseWaiting})
			}
			m := r.Members[i]
			r.position[name], m.wave, m.waveAt, m.input = i, wave, w, &wave.Stacks[j]
		}
	}
	for i, m := range r.Members {
		m.position, m.Status = i, &r.Clusters[i]
	}
}

// member returns nil for a cluster that the Rollout does not have.
func (r *Rollout) member(name string) *Member {
	if i, found := r.position[name]; found {
		return r.Members[i]
	}
	return nil
}

func (r *Rollout) in(states ...MemberState) []*Member {
	return filter(r.Members, func(m *Member) bool { return slices.Contains(states, m.State) })
}

func (r *Rollout) underWay() []*Member {
	return r.in(MemberAwaitingInput, MemberFindingWorker, MemberStarting, MemberRunning)
}

func (r *Rollout) ofWave() []*Member {
	return filter(r.Members, func(m *Member) bool { return m.waveAt == r.Wave })
}

// pending returns the wave's clusters that have yet to start.
func (r *Rollout) pending() []*Member {
	return filter(r.Members, func(m *Member) bool { return m.waveAt == r.Wave && m.State == MemberPending })
}

// outage says why a cluster has not got its input, if it has not.
func (m *Member) outage() (why string, unreachable bool) {
	why, unreachable = m.wave.Unreachable[m.Status.Name]
	return why, unreachable
}

// late reports whether the starter may yet send it.
func (m *Member) late() bool { return slices.Contains(m.wave.Late, m.Status.Name) }

// Large reports whether the Rollout may have to continue as new.
func (r *Rollout) Large() bool { return len(r.Members) > rampClusters }

func (r *Rollout) startClusters() {
	if r.Cancel != nil {
		for _, m := range r.pending() {
			r.stop(m, *r.Cancel)
		}
	}
	if !r.halted() && r.pauseReason() == "" && !r.hasQueuedOrders() {
		pending := r.pending()
		for _, m := range pending[:min(len(pending), r.room())] {
			m.State, m.Fresh = MemberAwaitingInput, true
			if m.input.Shown != nil {
				m.input.Shown.Stale = m.input.Shown.Stale || !r.Now.Equal(r.Question.ShownAt)
			}
		}
	}
	for _, m := range r.in(MemberAwaitingInput) {
		why, unreachable := m.outage()
		if !unreachable {
			m.State = MemberFindingWorker
			r.move(m, api.PhaseWaiting, "waiting for a worker")
		} else if !m.late() || r.due(r.Run.StartedAt.Add(handOverTime)) {
			r.drop(m, Ending{Phase: api.PhaseInterrupted, Message: why})
		}
	}
}

// room returns how many more clusters may start now.
func (r *Rollout) room() int {
	open := r.underWay()
	if !r.Now.Before(r.RampUntil) {
		r.RampUntil = r.Now.Add(rampTime)
		for _, m := range open {
			m.Fresh = false
		}
	}
	fresh := filter(open, func(m *Member) bool { return m.Fresh })
	room := min(rampClusters-len(fresh), maxOpenClusters-len(open))
	if limit := r.wave().MaxParallel; limit > 0 {
		room = min(room, limit-len(filter(open, func(m *Member) bool { return !m.Standing.Soaks() })))
	}
	return max(room, 0)
}

func (r *Rollout) clusterTasks() (tasks []Task) {
	starting, fresh := 0, 0
	for _, m := range r.underWay() {
		switch {
		case m.State == MemberAwaitingInput:
			tasks = r.sleep(tasks, r.Run.StartedAt.Add(handOverTime))
		case m.State == MemberFindingWorker:
			tasks = append(tasks, Task{Kind: FindWorker, Of: m.position})
		case m.State == MemberRunning:
			tasks = append(tasks, Task{Kind: AwaitChild, Of: m.position})
		case starting < startBudget || m.size > 0:
			starting += m.inputSize()
			tasks = append(tasks, Task{Kind: StartChild, Of: m.position})
		}
		if m.Fresh {
			fresh++
		}
	}
	if fresh >= rampClusters {
		tasks = r.sleep(tasks, r.RampUntil)
	}
	return tasks
}

// inputSize is first asked for when a Stack gets its turn to start, and marks it as one that has.
func (m *Member) inputSize() int {
	if m.size == 0 {
		encoded, _ := json.Marshal(m.input) // It has been decoded from JSON.
		m.size = len(encoded)
	}
	return m.size
}

// HandedOver is the event of the starter's last word on a cluster that was slow to answer.
func (r *Rollout) HandedOver(sent protocol.HandOver) {
	m := r.member(sent.Cluster)
	if m == nil || !m.late() || m.State == MemberDone {
		return
	}
	m.wave.Late = filter(m.wave.Late, func(name string) bool { return name != sent.Cluster })
	if sent.GaveUp != nil {
		m.wave.Unreachable[sent.Cluster] = *sent.GaveUp
		return
	}
	delete(m.wave.Unreachable, sent.Cluster)
	m.input.Bundle, m.input.Work = sent.Bundle, sent.Work
	r.LateBundles = append(r.LateBundles, sent.Bundle)
}

// WorkerTimeout is how long a cluster waits for a worker.
func (r *Rollout) WorkerTimeout(i int) time.Duration {
	timeout := time.Minute
	for _, policy := range r.Members[i].input.Policies {
		timeout = max(timeout, time.Duration(policy.WithDefaults().TransientTimeout))
	}
	return timeout
}

// FoundWorker is the event of the end of that wait.
func (r *Rollout) FoundWorker(i int, worker protocol.Worker, failure Ending) {
	m := r.Members[i]
	switch {
	case m.State != MemberFindingWorker:
	case failure.Phase != "":
		r.drop(m, Ending{Phase: api.PhaseInterrupted, Message: fmt.Sprint("no worker answered within ", r.WorkerTimeout(i))})
	case worker.Version != protocol.Version:
		r.drop(m, Ending{Phase: api.PhaseInterrupted, Message: "its workers are of another release than the run: upgrade them"})
	default:
		r.launch(m)
	}
}

func (r *Rollout) launch(m *Member) {
	m.State, m.Joined = MemberStarting, false
	r.move(m, api.PhaseProgressing, "")
}

// ChildInput returns the input of a cluster's Stack.
func (r *Rollout) ChildInput(i int) protocol.StackInput {
	in := *r.Members[i].input
	in.Version, in.Run, in.Restraint, in.Windows = protocol.Version, r.Run, r.Restraint, r.Windows
	in.Paused, in.Notes = cmp.Or(r.Paused, in.Paused), clusterNotes
	if len(r.Members) > smallRollout {
		in.Notes = fleetNotes
	}
	return in
}

// Started is the event of a Stack's start. It has no run ID if a workflow has the Stack's ID already.
func (r *Rollout) Started(i int, execution protocol.Execution) {
	m := r.Members[i]
	m.State, m.Execution, m.Joined, m.size = MemberRunning, execution, execution.RunID == "", 0
	if m.input.Cancel != nil {
		r.stop(m, *m.input.Cancel)
	}
}

// ChildNoted is the event of a word from a Stack.
func (r *Rollout) ChildNoted(note protocol.ClusterNote) {
	m := r.member(note.Cluster)
	switch {
	case m == nil || m.State != MemberRunning && m.State != MemberStarting:
	case note.Unshown != nil:
		m.Preview = note.Unshown
	default:
		m.Standing = note.Standing
		r.move(m, note.Standing.Phase(), note.Message)
	}
}

// ChildEnded is the event of a Stack's end. Its result is empty if it was ended from outside.
func (r *Rollout) ChildEnded(i int, result protocol.Result) {
	m := r.Members[i]
	r.forget(m.Status.Name)
	switch {
	case result.Phase == "" && m.Joined:
		r.launch(m) // That one was an earlier execution's, and has ended with it.
	case result.Phase == "":
		r.drop(m, Ending{Phase: api.PhaseInterrupted, Message: "its workflow was terminated"})
	default:
		r.takeResult(m, result)
	}
}

func (r *Rollout) takeResult(m *Member, result protocol.Result) {
	m.Undone, m.input.Removed = result.Undone, result.Removed
	r.Undoing.learn(result.Rejects, result.Forebears)
	if len(result.Troubles) > 0 && len(filter(r.Members, func(m *Member) bool { return m.Troubles != nil })) < protocol.MaxTroubles {
		m.Troubles, m.More = result.Troubles, result.More
	}
	message := protocol.Joined("; ", result.Summary, result.Cause)
	if Counts(result.Phase) {
		message = cmp.Or(result.Cause, result.Summary)
	}
	r.end(m, Ending{Phase: result.Phase, Message: message})
}

// drop ends a cluster that has no result of its own.
func (r *Rollout) drop(m *Member, ending Ending) {
	if undo := m.input.Undo; undo != nil {
		ending = Ending{Phase: undo.Phase, Message: protocol.Joined("; ", "NOT undone: "+ending.Message, undo.Message)}
	}
	r.end(m, ending)
}

func (r *Rollout) end(m *Member, ending Ending) {
	m.State, m.Standing, m.Due, m.Asks, m.Preview, r.moved = MemberDone, "", false, false, nil, true
	m.input.Cancel, m.input.Paused, m.input.Forgone, m.input.Restart = nil, "", nil, protocol.Restart{}
	r.set(m, ending)
	if Counts(ending.Phase) {
		r.heedFailure(m)
	}
}

func (r *Rollout) move(m *Member, phase api.Phase, message string) {
	r.set(m, Ending{Phase: phase, Message: message})
}

func (r *Rollout) set(m *Member, to Ending) {
	status := *m.Status
	status.Phase, status.Message, status.Reason = to.Phase, to.Message, to.Reason
	if len(r.Members) > smallRollout {
		status.Message = protocol.OneLine(to.Message, fleetMessage)
	}
	if status != *m.Status {
		r.record(protocol.Journal{Moved: []api.ClusterStatus{status}})
	}
}

// visit has a task run on each of the clusters. It passes over one that is out of reach, whose Stack makes up for that.
func (r *Rollout) visit(members []*Member) {
	for _, m := range members {
		_, unreachable := m.outage()
		m.Due = !unreachable
	}
}

func (r *Rollout) visiting() bool {
	return slices.ContainsFunc(r.Members, func(m *Member) bool { return m.Due })
}

func (r *Rollout) visits(kind Kind) (tasks []Task) {
	for _, m := range r.Members {
		if m.Due && len(tasks) < rampClusters {
			tasks = append(tasks, Task{Kind: kind, Of: m.position})
		}
	}
	return tasks
}

// Visited is the event of a visit's end, where that has no result.
func (r *Rollout) Visited(i int) { r.Members[i].Due = false }

// Call returns what an activity on a cluster is told.
func (r *Rollout) Call(i int) protocol.Call {
	call := (&Stack{StackInput: r.ChildInput(i)}).Call()
	call.Run.Origin = api.Origin{}
	return call
}
