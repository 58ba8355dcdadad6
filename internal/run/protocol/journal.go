package protocol

import (
	"time"

	"github.com/helmflow/helmflow/api"
)

// Journal is one event of a run. Each is a marker in the history, so that a follower needs no worker.
type Journal struct {
	Headline
	// Releases and Moved are those that have another status. Formats 1 and 2 also have Clusters, which means the same.
	Releases []api.ReleaseStatus `json:"releases,omitempty"`
	Moved    []api.ClusterStatus `json:"moved,omitempty"`
	Clusters []api.ClusterStatus `json:"clusters,omitempty"`
	Forgone  *Forgone            `json:"forgone,omitempty"`
	// Approval is in the entry with which a wave asks.
	Approval *api.Approval `json:"approval,omitempty"`
	Order    *Entered      `json:"order,omitempty"`
}

// Headline is where a Stack or a Rollout stands as a whole.
type Headline struct {
	Standing Standing `json:"standing,omitempty"`
	Message  string   `json:"message,omitempty"`
	// Awaited is the wave that waits for approval, or 0.
	Awaited int `json:"awaited,omitempty"`
	// Undoes says that the Stack takes its cluster's work back.
	Undoes bool `json:"undoes,omitempty"`
}

// Standing is what a Stack or a Rollout does besides its releases or clusters. It is empty if that is nothing.
type Standing string

// The standings.
const (
	// StandingHeld waits for a freeze, a window or an approver.
	StandingHeld       Standing = "held"
	StandingPaused     Standing = "paused"
	StandingSoaking    Standing = "soaking"
	StandingSoakPaused Standing = "soak paused"
	StandingPreviewing Standing = "previewing"
)

// Paused reports whether it waits for a person.
func (s Standing) Paused() bool { return s == StandingPaused || s == StandingSoakPaused }

// Phase is that of a cluster whose Stack stands so.
func (s Standing) Phase() api.Phase {
	switch {
	case s.Paused():
		return api.PhasePaused
	case s == StandingHeld:
		return api.PhaseWaiting
	}
	return api.PhaseProgressing
}

// Soaks reports whether nothing is left but the Stack's own soak.
func (s Standing) Soaks() bool { return s == StandingSoaking || s == StandingSoakPaused }

// Forgone ends a release on clusters whose Stacks have not started. With no release, it blocks all that are left.
type Forgone struct {
	Clusters []string  `json:"clusters,omitempty"`
	Release  string    `json:"release"`
	Phase    api.Phase `json:"phase"`
	Message  string    `json:"message"`
	At       time.Time `json:"at"`
}

// Entered is an order with the number that a workflow has given it. In a journal, a later entry has a better answer.
// A child that is passed an order answers under its number, unless that is 0.
type Entered struct {
	api.Order
	Number int `json:"number"`
	// Relayed says that the order has come from the workflow's parent, which has it on record too.
	Relayed bool `json:"relayed,omitempty"`
	// From is the release or the cluster that answers.
	From string `json:"from,omitempty"`
}
