package model

import (
	"slices"
	"time"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// firstProbe is how long an undoing waits for a cluster before it asks whether that is still there.
const firstProbe = 5 * time.Second

// Probes keep a cluster that has gone down from holding up the undoing of the others. Its own Stack goes on trying.
type Probes struct {
	// At is when the next ones go out, after a Pause that grows.
	At    time.Time
	Pause time.Duration
}

// watched returns the clusters that others wait for, in an undoing or in the failure that is to set one off.
func (r *Rollout) watched() []*Member {
	return filter(r.underWay(), func(m *Member) bool {
		undoes := r.Undoing.Policy != "" || m.Failure != "" && r.undoesByPolicy()
		return undoes && len(r.Members) > 1 && len(m.input.Nodes) > 0 && !m.Stalled
	})
}

func (r *Rollout) probe() {
	watched := r.watched()
	switch {
	case len(watched) == 0 || r.Paused != "":
		r.Probes = Probes{}
	case slices.ContainsFunc(watched, func(m *Member) bool { return m.Probed }):
	case r.Probes.At.IsZero():
		r.Probes.Pause = max(firstProbe, r.Probes.Pause*3/2)
		r.Probes.At = r.Now.Add(r.Probes.Pause)
	case r.due(r.Probes.At):
		r.Probes.At = time.Time{}
		for _, m := range watched[:min(len(watched), rampClusters)] {
			m.Probed = true
		}
	}
}

func (r *Rollout) probeTasks() (tasks []Task) {
	for _, m := range filter(r.watched(), func(m *Member) bool { return m.Probed }) {
		tasks = append(tasks, m.task(protocol.Probe.Name, r.probeCluster))
	}
	return r.sleep(tasks, r.Probes.At)
}

func (r *Rollout) probeCluster(m *Member) Job {
	return newJob(protocol.Probe, "", r.call(m).For(m.input.Nodes[0].ID), func(_ protocol.None, failure Ending) {
		m.Probed, m.Stalled = false, failure.Phase != ""
		if m.Stalled && m.Failure != "" && m.State != MemberDone {
			r.heedFailure(m, m.Failure)
		}
	})
}
