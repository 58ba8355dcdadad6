package model

import (
	"fmt"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// listedChanges bounds what all the clusters of a wave list together, though each may list fewestListed.
	listedChanges, fewestListed = 2000, 5
	// namedClusters bounds those that one change names.
	namedClusters = 10
)

func (m *Member) listed() int { return max(listedChanges/len(m.wave.Stacks), fewestListed) }

// previewCluster plans a cluster's part of the wave.
func (r *Rollout) previewCluster(m *Member) Job {
	stack := r.stackOf(m)
	if stack.Shown == nil {
		stack.Shown = &protocol.Shown{Listed: m.listed()}
	}
	in := stack.previewInput()
	in.Call, in.Stale = r.call(m), r.Question.Asked > 0
	if r.Override == nil {
		in.Stack = new(stack.Memo(r.Operation))
	}
	return newJob(protocol.Preview, "", in, func(seen protocol.ClusterPreview, failure Ending) {
		if m.Due && failure.Phase == "" {
			m.Preview = &seen
		}
		m.Due = false
	})
}

// stackOf returns a cluster's Stack as it would start now.
func (r *Rollout) stackOf(m *Member) *Stack {
	stack := &Stack{StackInput: r.childInput(m)}
	stack.Open(r.Now)
	return stack
}

func unknownPreview() protocol.ClusterPreview {
	unknown := api.Change{Action: protocol.ActionUnknown, Note: "the cluster's workers have not said what it would do"}
	return protocol.ClusterPreview{Changes: []api.Change{unknown}, Marks: []string{"?"}}
}

// completePreviews shows a cluster that has not answered as unknown, and finds what holds the wave longest.
func (r *Rollout) completePreviews(members []*Member) {
	longest := &r.Question.Hold
	*longest = protocol.Hold{}
	for _, m := range members {
		_, unreachable := m.outage()
		if m.Preview == nil && unreachable && !m.late() {
			m.Preview = &protocol.ClusterPreview{}
		} else if m.Preview == nil {
			m.Preview = new(unknownPreview())
		}
		hold := m.Preview.Hold
		longer := longest.Why == "" || !longest.Until.IsZero() && (hold.Until.IsZero() || hold.Until.After(longest.Until))
		if hold.Why != "" && longer && r.Override == nil {
			*longest, r.Question.HeldOn = hold, m.position
		}
	}
}

// watchHold waits until the wave's hold is another.
func (r *Rollout) watchHold(m *Member) Job {
	in := r.stackOf(m).holdInput()
	in.Call, in.Known = r.call(m), r.Question.Hold
	return newJob(protocol.FindHold, "", in, func(protocol.HoldResult, Ending) { r.preview() })
}

// show notes what an approval would hold for, and returns one table of the clusters' changes.
func (r *Rollout) show(members []*Member) api.Approval {
	var clusters []string
	var previews []protocol.ClusterPreview
	for _, m := range members {
		m.input.Shown = &protocol.Shown{Listed: m.listed(), Marks: m.Preview.Marks}
		clusters, previews = append(clusters, m.Status.Name), append(previews, *m.Preview)
	}
	return Table(clusters, previews, MaxRows)
}

// Table returns the changes of some clusters, with one row for those that are alike, and no more than most rows.
func Table(clusters []string, previews []protocol.ClusterPreview, most int) api.Approval {
	table, alike := api.Approval{Changes: []api.Change{}}, map[string]int{}
	for i, preview := range previews {
		table.More += preview.More
		for _, c := range preview.Changes {
			key := fmt.Sprintf("%#v", c)
			if _, known := alike[key]; !known {
				alike[key], table.Changes = len(table.Changes), append(table.Changes, c)
			}
			row := &table.Changes[alike[key]]
			if len(row.Clusters) < namedClusters {
				row.Clusters = append(row.Clusters, clusters[i])
			} else {
				row.MoreClusters++
			}
		}
	}
	protocol.SortChanges(table.Changes)
	rows := min(len(table.Changes), most)
	for _, cut := range table.Changes[rows:] {
		table.More += len(cut.Clusters) + cut.MoreClusters
	}
	table.Changes = table.Changes[:rows]
	return table
}
