package model

import (
	"cmp"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// journalBatch and journalBytes keep one entry of the journal far below a payload's limit.
const journalBatch, journalBytes = 200, 128 << 10

// Progress is what a Stack or a Rollout has told of itself. Only Fold changes it, in a workflow and a follower alike.
type Progress struct {
	protocol.Headline
	// Releases are a Stack's, and Clusters a Rollout's, in the order of the input.
	Releases []api.ReleaseStatus
	Clusters []api.ClusterStatus
	// Approval is what a wave has last asked for.
	Approval *api.Approval
	// Record has the orders, the oldest first.
	Record []protocol.Entered

	// position finds a release by its ID, and a cluster by its name.
	position map[string]int
}

// Fold takes in one event of the journal.
func (p *Progress) Fold(entry protocol.Journal) {
	p.Headline = entry.Headline
	p.Approval = cmp.Or(entry.Approval, p.Approval)
	for _, status := range entry.Releases {
		i, found := p.position[status.ID()]
		if !found || status.Phase.Final() && status.Phase == p.Releases[i].Phase {
			continue // A Stack repeats, in short, the outcomes that it starts with.
		}
		status.StartedAt = cmp.Or(status.StartedAt, p.Releases[i].StartedAt)
		p.Releases[i] = status
	}
	for _, status := range slices.Concat(entry.Clusters, entry.Moved) {
		if i, found := p.position[status.Name]; found {
			p.Clusters[i] = status
		}
	}
	if order := entry.Order; order != nil {
		i := slices.IndexFunc(p.Record, func(o protocol.Entered) bool { return o.Number == order.Number && o.At.Equal(order.At) })
		if i < 0 {
			p.Record = append(p.Record, *order)
		} else {
			p.Record[i] = *order
		}
	}
}

// record folds an event in, and keeps it for the journal.
func (c *Core) record(entry protocol.Journal) {
	c.fold(entry)
	c.tell(entry)
}

func (c *Core) fold(entry protocol.Journal) {
	entry.Headline = c.Headline
	c.Fold(entry)
	c.Record = c.Record[max(len(c.Record)-KeptOrders, 0):]
}

// tell joins the statuses that change together into one entry.
func (c *Core) tell(entry protocol.Journal) {
	size := 0
	for _, status := range entry.Releases {
		size += len(status.Message) + protocol.Remarks{Warnings: status.Warnings, Output: status.HookOutput}.Size()
	}
	statuses := func(e *protocol.Journal) int { return len(e.Releases) + len(e.Moved) }
	if len(c.Untold) > 0 && statuses(&entry) > 0 && c.untoldBytes < journalBytes {
		last := &c.Untold[len(c.Untold)-1]
		if statuses(last) > 0 && statuses(last) < journalBatch {
			last.Releases = append(last.Releases, entry.Releases...)
			last.Moved = append(last.Moved, entry.Moved...)
			c.untoldBytes += size
			return
		}
	}
	c.Untold, c.untoldBytes = append(c.Untold, entry), size
}

// publish ends an Advance: it hands the events since the last one to the journal.
func (c *Core) publish(headline protocol.Headline) {
	if len(c.Untold) == 0 && headline != c.Headline {
		c.tell(protocol.Journal{})
	}
	for _, entry := range c.Untold {
		entry.Headline = headline
		c.effects.Journal = append(c.effects.Journal, entry)
	}
	c.Fold(protocol.Journal{Headline: headline})
	c.Untold = nil
}

// MaxRows bounds a table in the Web UI and the lines of a result.
const MaxRows = 100

// mostWorthALook returns up to MaxRows of all, in their order: the worst, and of equally bad ones the first.
func mostWorthALook[T any](all []T, phaseOf func(T) api.Phase) (chosen []T) {
	byPhase := map[api.Phase][]int{}
	for i, one := range all {
		phase := phaseOf(one)
		if len(byPhase[phase]) < MaxRows {
			byPhase[phase] = append(byPhase[phase], i)
		}
	}
	var positions []int
	for _, phase := range slices.Backward(protocol.Phases) {
		positions = append(positions, byPhase[phase]...)
	}
	for _, i := range slices.Sorted(slices.Values(positions[:min(len(positions), MaxRows)])) {
		chosen = append(chosen, all[i])
	}
	return chosen
}
