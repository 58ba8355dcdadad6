// Package model is the state of a run as plain data. It knows no Temporal, no clock and no cluster.
//
// An event is the end of a task, or a call of one of the state's methods. Advance draws all that follows from the
// events so far. Then Tasks lists what the run waits for, and Flush returns what it has to tell. Tasks follow from
// the state alone, so a state that has been through JSON goes on as the original would.
package model

import (
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Ending is a final phase and why. As the outcome of a task, it is zero for a success.
type Ending struct {
	Phase   api.Phase
	Message string
	Reason  api.Reason
}

// Effects are what a run has to tell.
type Effects struct {
	Journal []protocol.Journal
	// Notify is set once, to start the workflow that delivers the run's news.
	Notify *protocol.NotifyInput
	// Messages must reach each workflow in their order.
	Messages []protocol.Outgoing
	// Unchanged counts the releases that have ended so with no workflow of their own.
	Unchanged int
}

// Core is the part of the state that a Stack and a Rollout share.
type Core struct {
	// Now is the time of the event at hand.
	Now time.Time
	Progress
	// Untold are the events since the last Advance. They are in Progress already.
	Untold []protocol.Journal
	// Unsettled are the orders that have no final answer yet, and Taken counts all. Notice is about the last one.
	Unsettled []*Order
	Taken     int
	Notice    string
	// NoticeAt is when that was. Below has the last few that were sent to a Rollout's clusters, or to their releases.
	NoticeAt time.Time
	Below    []protocol.Entered
	// InForm is the data that the Web UI's form may still show, if it is for a part of the run.
	InForm string
	// ToldOfPause says that the audience knows of the pause at hand.
	ToldOfPause bool
	// Result is set once the run has ended.
	Result *protocol.Result

	// parent and notifier are those workflows, where there are any. name is how the parent knows this one.
	parent, notifier protocol.Execution
	name             string
	untoldBytes      int
	effects          Effects
}

// Flush returns what there is to tell, and forgets it.
func (c *Core) Flush() Effects {
	effects := c.effects
	c.effects = Effects{}
	return effects
}

func (c *Core) send(message protocol.Outgoing) {
	if message.To.WorkflowID != "" {
		c.effects.Messages = append(c.effects.Messages, message)
	}
}

// due reports whether a deadline is set, and has come.
func (c *Core) due(deadline time.Time) bool { return !deadline.IsZero() && !c.Now.Before(deadline) }

func filter[T any](all []T, wanted func(T) bool) (some []T) {
	for _, one := range all {
		if wanted(one) {
			some = append(some, one)
		}
	}
	return some
}
