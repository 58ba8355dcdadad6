package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// reserveBatch is the number of releases that one activity reserves.
const reserveBatch = 500

// Reservation says whether a release's ledger knows that the run is yet to change it. A newer run that finds
// nothing to change learns from there that it must leave its mark, whatever machine it runs on.
type Reservation string

// The states of a reservation. It is empty for a release that has not had to wait.
const (
	Reserving Reservation = "asked"
	Reserved  Reservation = "made"
)

// waitsToChange reports whether a release is likely to change, and cannot begin now. One that no check can tell of,
// as after Helm's writes, counts if the Stack works.
func (s *Stack) waitsToChange(c *Child, works bool) bool {
	switch {
	case c.State == ChildRunning:
		return c.Idle && (c.Status.Step == protocol.FetchChart.Name || c.Status.Step == protocol.AcquireLock.Name)
	case c.State != ChildQueued || s.skip(c) != nil || s.Announcing || c.Finding.Check != 0:
		return false
	case s.stopped():
		return c.Finding.State != FoundUnchanged
	}
	unsure := c.Finding.State == FoundTooEarly || c.Finding.State == FoundUnsure
	likely := c.Finding.State == FoundChanged || !s.mayBeUnchanged(c) || unsure && works
	return likely && (!c.free() || s.Gate.State == GateOpen)
}

func (s *Stack) stopped() bool {
	return s.Paused != "" || s.Gate.State == GateHeld || s.Gate.State == GateAsking
}

func (s *Stack) reserving() []*Child {
	return filter(s.Children, func(c *Child) bool { return c.Reservation == Reserving })
}

func (s *Stack) reserve() {
	if s.Undo != nil || slices.ContainsFunc(s.Children, func(c *Child) bool { return c.Reservation == Reserving }) {
		return
	}
	works := s.works()
	waiting := filter(s.Children, func(c *Child) bool { return c.Reservation == "" && s.waitsToChange(c, works) })
	for _, c := range waiting[:min(len(waiting), reserveBatch)] {
		c.Reservation = Reserving
	}
}

func (s *Stack) reserveTasks() []Task {
	children := s.reserving()
	if len(children) == 0 {
		return nil
	}
	job := func() Job {
		in := protocol.CheckInput{Call: s.batchCall(), Releases: idsOf(children), Stopped: s.stopped()}
		return newJob(protocol.Reserve, "", in, func(done protocol.Reserved, _ Ending) {
			s.Stamp = cmp.Or(s.Stamp, done.Stamp)
			for _, c := range s.reserving() {
				c.Reservation = Reserved
			}
		})
	}
	return []Task{{Key{protocol.Reserve.Name, children[0].position}, job}}
}

// works reports whether the Stack has been found to have something to change or to wait for.
func (s *Stack) works() bool {
	return s.Undo == nil && slices.ContainsFunc(s.Children, func(c *Child) bool {
		return c.Finding.State == FoundChanged || c.Status.Phase == api.PhaseDeployed || c.Idle
	})
}

func (r *Rollout) stopped() bool {
	return r.Stage == StageAsking || r.Stage == StageHeld || r.Stage == StageDeploying && r.pauseReason() != ""
}

// slowToVetAt is when a cluster that has yet to answer keeps the others waiting. It is zero if that cannot come.
func (r *Rollout) slowToVetAt() time.Time {
	if r.Stage != StageVetting || r.Lingers || r.Large() {
		return time.Time{}
	}
	return r.Run.StartedAt.Add(protocol.Vet.Limit)
}

// reserveClusters is for all that cannot begin now: the later waves, and the one that waits for an approver, a hold,
// a pause or its other clusters. A run that finds nothing to do reserves nothing.
func (r *Rollout) reserveClusters() {
	r.Lingers = r.Lingers || r.stopped() || r.due(r.slowToVetAt())
	if !r.Lingers {
		return
	}
	for _, m := range r.in(MemberPending) {
		previews := r.Stage == StagePreviewing && m.waveAt == r.Wave
		if _, unreachable := m.outage(); m.Reservation == "" && !unreachable && !previews {
			m.Reservation = Reserving
		}
	}
}

func (r *Rollout) reserveTasks() (tasks []Task) {
	for _, m := range r.in(MemberPending) {
		if m.Reservation == Reserving && m.input.Undo == nil && len(tasks) < rampClusters && !r.halted() {
			tasks = append(tasks, m.task(protocol.Reserve.Name, r.reserve))
		}
	}
	return tasks
}

func (r *Rollout) reserve(m *Member) Job {
	in := protocol.CheckInput{Call: r.call(m), Redeploy: m.input.Redeploy, Stopped: m.waveAt == r.Wave && r.stopped()}
	for _, node := range m.input.Nodes {
		if r.Operation != api.OperationDeploy && node.Skip == nil {
			in.Releases = append(in.Releases, node.ID)
		}
	}
	return newJob(protocol.Reserve, "", in, func(done protocol.Reserved, _ Ending) {
		m.Reservation, m.input.Stamp = Reserved, cmp.Or(m.input.Stamp, done.Stamp)
	})
}
