package workflows

import (
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// listedChanges bounds what all the clusters of a wave list together, though each may list fewestListed.
	listedChanges, fewestListed = 2000, 5
	// namedClusters bounds those that one change names.
	namedClusters = 10
)

// previewTime outlasts the restart of a cluster's workers, and a plan of thousands of releases.
var previewTime = visitLimits{start: time.Minute, end: 30 * time.Minute}

// wavePreview is what a wave would do now, and what holds it longest, on which cluster.
type wavePreview struct {
	protocol.Asking
	clusters []string
	// alike finds a change in the table.
	alike map[string]int
	hold  protocol.Hold
	held  *member
}

// preview plans a wave on each of its clusters. One that does not answer shows as unknown, which an approver may accept.
func (r *rollout) preview(ctx workflow.Context, wave protocol.Wave) (all wavePreview) {
	if r.Asking == nil {
		r.previewing = &wave
		defer func() { r.previewing = nil }()
	}
	r.outline(ctx, wave, fmt.Sprintf("finding out what wave %d would do", wave.Number))
	members, seen, done := r.open(wave), map[*member]protocol.ClusterPreview{}, false
	listed := max(listedChanges/max(len(members), 1), fewestListed)
	visitCtx, stop := workflow.WithCancel(ctx)
	defer stop()
	workflow.Go(visitCtx, func(ctx workflow.Context) {
		visit(ctx, r, members, protocol.Preview, previewTime, func(m *member, call protocol.Call) protocol.PreviewInput {
			in := protocol.PreviewInput{Call: call, Except: m.forgone(), Besides: m.stack.Besides, Redeploy: m.stack.Redeploy, Windows: r.in.Windows}
			if in.Listed = listed; r.Asking != nil {
				in.Marks, in.Stale = r.Asking.Shown[m.Name].Marks, true
			}
			if r.in.Override == nil {
				in.Stack = new(r.memoOf(m, r.in.Operation))
			}
			return in
		}, func(m *member, preview protocol.ClusterPreview) { seen[m] = preview })
		done = true
	})
	_ = workflow.Await(ctx, func() bool { return done || r.moot(wave) }) // The context is never cancelled.
	all = newPreview()
	for _, m := range r.open(wave) {
		preview, answered := seen[m]
		if !answered && (m.unreachable == nil || m.late) {
			preview = unknownPreview()
		}
		all.add(m, preview, listed)
		if hold := preview.Hold; hold.Why != "" && r.in.Override == nil && (all.held == nil || !all.hold.Until.IsZero() && (hold.Until.IsZero() || hold.Until.After(all.hold.Until))) {
			all.hold, all.held = hold, m
		}
	}
	return all
}

func newPreview() wavePreview {
	return wavePreview{Asking: protocol.Asking{Approval: api.Approval{Changes: []api.Change{}}, Shown: map[string]protocol.Shown{}}, alike: map[string]int{}}
}

func unknownPreview() protocol.ClusterPreview {
	return protocol.ClusterPreview{Changes: []api.Change{{Action: protocol.ActionUnknown, Note: "the cluster's workers have not said what it would do"}}, Marks: []string{"?"}}
}

// add joins a cluster's changes with those that other clusters have too.
func (p *wavePreview) add(m *member, preview protocol.ClusterPreview, listed int) {
	p.Shown[m.Name], p.More = protocol.Shown{Listed: listed, Marks: preview.Marks}, p.More+preview.More
	for _, change := range preview.Changes {
		key := fmt.Sprintf("%q", append([]string{change.Release, change.Action, change.From, change.To, change.Note, change.Unshown}, change.Destroys...))
		if _, known := p.alike[key]; !known {
			p.alike[key], p.Changes = len(p.Changes), append(p.Changes, change)
		}
		if joined := &p.Changes[p.alike[key]]; len(joined.Clusters) < namedClusters {
			joined.Clusters = append(joined.Clusters, m.Name)
		} else {
			joined.MoreClusters++
		}
	}
	p.clusters = append(p.clusters, m.Name)
}

// asking cuts the changes down to one table.
func (p wavePreview) asking() *protocol.Asking {
	protocol.SortChanges(p.Changes)
	for _, cut := range p.Changes[min(len(p.Changes), maxRows):] {
		p.More += len(cut.Clusters) + cut.MoreClusters
	}
	p.Changes = p.Changes[:min(len(p.Changes), maxRows)]
	return &p.Asking
}

func (p wavePreview) within(earlier *protocol.Asking) bool {
	return !slices.ContainsFunc(p.clusters, func(name string) bool { return !earlier.Shown[name].Covers(p.Shown[name].Marks) })
}

// forgone returns the releases that an order has ended before the cluster's turn.
func (m *member) forgone() (releases []string) {
	for i := 0; m.stack.Carried != nil && i < len(m.stack.Nodes); i++ {
		if phase, _ := m.stack.Carried.Ended(i); phase != "" {
			releases = append(releases, m.stack.Nodes[i].ID)
		}
	}
	return releases
}
