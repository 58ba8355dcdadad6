package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/stackfile/promotion"
)

func clusterOf(resolved *stackfile.Resolved, stack *control.Stack) stackfile.Cluster {
	named := func(c stackfile.Cluster) bool { return c.Name == stack.Cluster }
	return resolved.Clusters[slices.IndexFunc(resolved.Clusters, named)]
}

// proveAbsent notes the releases that state: absent would uninstall, though the promoted environment keeps them.
// Where a cluster does not say whether it has such a release, that is left alone, so that no other cluster is held up.
func (s *session) proveAbsent(
	ctx context.Context, a *app, promoted *promotion.Promotion, to *stackfile.Resolved, stacks []*control.Stack,
) error {
	var mu sync.Mutex
	_, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) {
		going := *stack
		going.Releases = promoted.UnstagedUninstalls(clusterOf(to, stack))
		if len(going.Releases) == 0 {
			return nil, nil
		}
		findings, err := s.Inspect(ctx, going.Names(), protocol.QuestionList)
		if errors.Is(err, control.ErrUnreachable) {
			findings, err = unanswered(&going, err), nil
		}
		mu.Lock()
		defer mu.Unlock()
		for _, found := range findings {
			switch {
			case found.Failed():
				a.sayf("Warning: %s on %s is left alone, as its uninstall has not been staged: %s",
					found.ID(), stack.Cluster, found.Error)
				i := slices.IndexFunc(stack.Releases, func(r api.Release) bool { return r.ID() == found.ID() })
				stack.Releases[i].State = api.StateIgnored
			case promotion.Installed(to, found):
				promoted.Differs("%s would be uninstalled from %s, and does not have state: absent in %s",
					found.ID(), stack.Cluster, promoted.From)
			}
		}
		return nil, err
	})
	return err
}

// provePrune notes what the promoted environment has yet to prune, if --prune has something to uninstall. A release
// that has lost its entry cannot be matched, so all of that environment's orphans count. So do the namesakes of what
// is to go, since a release that Helm has written last is no orphan.
func (s *session) provePrune(
	ctx context.Context, promoted *promotion.Promotion, to *stackfile.Resolved, stacks []*control.Stack,
) error {
	var mu sync.Mutex
	going := map[*control.Stack][]api.Release{}
	_, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) {
		orphans, err := s.orphans(ctx, stack)
		mu.Lock()
		defer mu.Unlock()
		// A cluster that is out of reach may be back in time to be pruned.
		if len(orphans) > 0 || err != nil {
			going[stack] = orphans
		}
		return nil, err
	})
	if err != nil && !errors.Is(err, control.ErrUnreachable) || len(going) == 0 {
		return err
	}
	findings, err := s.askClusters(promoted.Stack, func(stack *control.Stack) ([]protocol.Finding, error) {
		left, err := s.orphans(ctx, stack)
		if err != nil {
			return nil, err
		}
		owned := slices.Clone(left)
		for other, orphans := range going {
			for _, orphan := range orphans {
				places := promotion.Namesakes(clusterOf(promoted.Stack, stack), clusterOf(to, other), orphan)
				left = append(left, places...)
			}
		}
		byRecord := func(a, b api.Release) int {
			return cmp.Or(cmp.Compare(a.RecordNamespace(), b.RecordNamespace()), cmp.Compare(a.Name, b.Name))
		}
		slices.SortStableFunc(left, byRecord)
		stack.Releases = slices.CompactFunc(left, func(a, b api.Release) bool { return byRecord(a, b) == 0 })
		findings, err := s.Inspect(ctx, stack.Names(), protocol.QuestionList)
		for i, found := range findings {
			// A namesake's namespace may be one that this environment has no access to, and so does not use.
			isOrphan := slices.ContainsFunc(owned, func(r api.Release) bool { return r.ID() == found.ID() })
			if !found.Unreachable && !isOrphan {
				findings[i].Error = ""
			}
		}
		return findings, err
	}, protocol.Finding.Failed)
	for c := range findings {
		for _, found := range findings[c] {
			promoted.RequireGone(promoted.Stack.Clusters[c].Name, found, "--prune uninstalls only what is gone there")
		}
	}
	return err
}

// orphans returns the releases that --prune would uninstall.
func (s *session) orphans(ctx context.Context, stack *control.Stack) ([]api.Release, error) {
	pruned := *stack
	err := s.AddOrphans(ctx, &pruned)
	return pruned.Releases[len(stack.Releases):], err
}
