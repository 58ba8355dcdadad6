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
	hold     protocol.Hold
	held     *member
}

// preview plans a wave on each of its clusters. One that does not answer shows as unknown, which an approver may accept.
func (r *rollout) preview(ctx workflow.Context, wave protocol.Wave) (all wavePreview) {
	if r.Asking == nil {
		r.previewing = &wave
		defer func() { r.previewing = nil }()
	}
	r.outline(ctx, wave, fmt.Sprintf("finding out what wave %d would do", wave.Number))
	members, seen, done := r.open(wave), map[*member]protocol.ClusterPreview{}, false
	visitCtx, stop := workflow.WithCancel(ctx)
	defer stop()
	workflow.Go(visitCtx, func(ctx workflow.Context) {
		visit(ctx, r, members, protocol.Preview, previewTime, func(m *member, call protocol.Call) protocol.PreviewInput {
			in := protocol.PreviewInput{
				Call: call, Except: m.forgone(), Besides: m.stack.Besides, Redeploy: m.stack.Redeploy, Windows: r.in.Windows, Listed: max(listedChanges/len(members), fewestListed),
			}
			if r.in.Override == nil {
				in.Stack = new(r.memoOf(m, r.in.Operation))
			}
			return in
		}, func(m *member, preview protocol.ClusterPreview) { seen[m] = preview })
		done = true
	})
	_ = workflow.Await(ctx, func() bool { return done || r.moot(wave) }) // The context is never cancelled.
	all.Shown, all.Changes = map[string][]string{}, []api.Change{}
	alike := map[string]int{}
	for _, m := range r.open(wave) {
		preview, answered := seen[m]
		if !answered && (m.unreachable == nil || m.late) {
			preview.Changes, preview.Marks = []api.Change{{Action: protocol.ActionUnknown, Note: "the cluster's workers have not said what it would do"}}, []string{"?"}
		}
		all.add(m, preview, alike)
		if hold := preview.Hold; hold.Why != "" && r.in.Override == nil && (all.held == nil || !all.hold.Until.IsZero() && (hold.Until.IsZero() || hold.Until.After(all.hold.Until))) {
			all.hold, all.held = hold, m
		}
	}
	protocol.SortChanges(all.Changes)
	for _, cut := range all.Changes[min(len(all.Changes), maxRows):] {
		all.More += len(cut.Clusters) + cut.MoreClusters
	}
	all.Changes = all.Changes[:min(len(all.Changes), maxRows)]
	return all
}

// add joins a cluster's changes with those that other clusters have too. alike finds them.
func (p *wavePreview) add(m *member, preview protocol.ClusterPreview, alike map[string]int) {
	p.Shown[m.Name], p.More = preview.Marks, p.More+preview.More
	for _, change := range preview.Changes {
		key := fmt.Sprintf("%q", append([]string{change.Release, change.Action, change.From, change.To, change.Note}, change.Destroys...))
		if _, known := alike[key]; !known {
			alike[key], p.Changes = len(p.Changes), append(p.Changes, change)
		}
		if joined := &p.Changes[alike[key]]; len(joined.Clusters) < namedClusters {
			joined.Clusters = append(joined.Clusters, m.Name)
		} else {
			joined.MoreClusters++
		}
	}
	p.clusters = append(p.clusters, m.Name)
}

// within reports whether all that the wave would do now has been shown. Doing less needs no new approval.
func (p wavePreview) within(earlier *protocol.Asking) bool {
	return !slices.ContainsFunc(p.clusters, func(name string) bool {
		return slices.ContainsFunc(p.Shown[name], func(mark string) bool { return !slices.Contains(earlier.Shown[name], mark) })
	})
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
