package model

import (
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
	// Heard says that it has told anything.
	Standing protocol.Standing
	Heard    bool `json:",omitempty"`
	// Soaked says that its soak was under way when the run was restarted, and has not begun again yet.
	Soaked bool
	// Fresh says that it has started in this round of the ramp, and Due that a visit has yet to answer.
	Fresh, Due bool
	// Vetted is what its ledgers have against the input, until all clusters have answered. Unheard says that it has not.
	Vetted  *protocol.Vetted `json:",omitempty"`
	Unheard bool             `json:",omitempty"`
	// Open and Owes are as in Vetted.
	Open, Owes bool `json:",omitempty"`
	// Failure is the cause of one that its Stack is sure of. Rejects says that its soak has condemned the input.
	Failure     string      `json:",omitempty"`
	Rejects     bool        `json:",omitempty"`
	Reservation Reservation `json:",omitempty"`
	// Probed says that a probe is out, and Stalled that one has found the cluster down.
	Probed, Stalled bool `json:",omitempty"`
	// Preview is what it would do, until its wave asks with that. Asks says that it waits for the answer in mid-wave.
	Preview *protocol.ClusterPreview
	Asks    bool
	// Touched, Untried and Undone are as in the results of its Stacks.
	Touched, Untried, Undone bool `json:",omitempty"`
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

// pending returns the clusters whose turn has come, and that have yet to start.
func (r *Rollout) pending() []*Member {
	return filter(r.Members, func(m *Member) bool {
		return m.State == MemberPending && (m.waveAt == r.Wave || m.input.Undo != nil)
	})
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
		room = min(room, limit-len(filter(open, func(m *Member) bool { return !m.Standing.Soaks() && !m.Stalled })))
	}
	return max(room, 0)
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
	m.Probed = false
	m.input.Cancel, m.input.Paused, m.input.Forgone, m.input.Restart = nil, "", nil, protocol.Restart{}
	r.set(m, ending)
	if Counts(ending.Phase) {
		r.heedFailure(m, m.Status.Message)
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

func (r *Rollout) visits(name string, job func(*Member) Job) (tasks []Task) {
	for _, m := range r.Members {
		if m.Due && len(tasks) < rampClusters {
			tasks = append(tasks, m.task(name, job))
		}
	}
	return tasks
}
