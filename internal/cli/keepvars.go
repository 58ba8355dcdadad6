package cli

import (
	"context"
	"slices"
	"sync"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// runningVars asks each cluster for the variables of all the stack's releases, whatever a variable has named them.
// Why one does not tell matters only where a variable is needed, unless the cluster is out of reach.
func (f *intentFlags) runningVars(ctx context.Context, a *app, s *session) (map[string]map[string]stackfile.Running, error) {
	whole := f.stack
	whole.StructureOnly, whole.Selectors, whole.Overrides = true, nil, stackfile.Overrides{}
	resolved, err := a.load(ctx, whole, &f.target)
	if err != nil {
		return nil, err
	}
	s.RememberOrphans()
	findings, err := s.askClusters(resolved, func(stack *control.Stack) ([]protocol.Finding, error) {
		if err := s.AddOrphans(ctx, stack); err != nil {
			return nil, err
		}
		return s.listWithGone(ctx, stack)
	}, func(finding protocol.Finding) bool { return finding.Unreachable })
	running := map[string]map[string]stackfile.Running{}
	for i := 0; err == nil && i < len(findings); i++ {
		releases, name := map[string]stackfile.Running{}, ""
		for _, finding := range findings[i] {
			releases[finding.ID()] = runningOf(finding)
		}
		if resolved.Environment != "" {
			name = resolved.Clusters[i].Name
		}
		running[name] = releases
	}
	return running, err
}

// listWithGone lists a stack's releases. If one is not installed, a variable may have given it another name before it went,
// so those that only a ledger knows are listed too.
func (s *session) listWithGone(ctx context.Context, stack *control.Stack) ([]protocol.Finding, error) {
	findings, err := s.Inspect(ctx, stack.Names(), protocol.QuestionList)
	if err != nil || !slices.ContainsFunc(findings, func(f protocol.Finding) bool { return f.Listing == nil && !f.Failed() }) {
		return findings, err
	}
	gone := stack.Names()
	if err := s.AddKnown(ctx, gone, protocol.QuestionKnown, ""); err != nil {
		return nil, err
	}
	if gone.Releases = gone.Releases[len(stack.Releases):]; len(gone.Releases) == 0 {
		return findings, nil
	}
	more, err := s.Inspect(ctx, gone, protocol.QuestionList)
	return append(slices.DeleteFunc(more, func(f protocol.Finding) bool { return f.Listing != nil }), findings...), err
}

func runningOf(finding protocol.Finding) stackfile.Running {
	runs := stackfile.Running{Provenance: finding.LastGiven, Installed: finding.Listing != nil, Unknown: finding.Error}
	runs.Removed, runs.NoNamespace = finding.Removed, finding.NoNamespace
	if !runs.Installed {
		return runs
	}
	running := finding.Listing.Running
	if len(runs.Vars)+len(runs.Given) == 0 { // An older worker tells no more.
		runs.Provenance = running
	}
	if finding.Stack == "" && len(running.Vars)+len(running.Given) == 0 {
		runs.Unknown = finding.Name + " was last changed without the stack file"
	}
	return runs
}

// guardOrphans has the releases that are pruned checked like those that the stack lists.
func (f *intentFlags) guardOrphans(stacks []*control.Stack) {
	for _, stack := range stacks {
		running := f.stack.Running[""]
		if stack.Environment != "" {
			running = f.stack.Running[stack.Cluster]
		}
		for i := range stack.Releases {
			if f.keepVars && stack.Orphans[stack.Releases[i].ID()] {
				f.resolved.GuardOrphan(&stack.Releases[i], running)
			}
		}
	}
}

// recordOmitted puts on record the variables by which releases are absent or ignored, as no revision will hold them.
func (a *app) recordOmitted(ctx context.Context, s *session, stacks []*control.Stack) {
	var asked sync.WaitGroup
	for _, stack := range stacks {
		omitted := stack.Names()
		for i, release := range stack.Releases {
			if !release.State.Present() && !stack.Orphans[release.ID()] {
				named := &omitted.Releases[i]
				named.State, named.Provenance, named.KeptVars = release.State, release.Provenance, release.KeptVars
			}
		}
		omitted.Releases = slices.DeleteFunc(omitted.Releases, func(r api.Release) bool { return len(r.Provenance.Vars) == 0 })
		if len(omitted.Releases) == 0 {
			continue
		}
		asked.Go(func() {
			if _, err := s.Inspect(ctx, omitted, protocol.QuestionOmit); err != nil {
				a.sayf("Warning: --keep-vars will not know the variables of what is absent or ignored on %s: %v", stack.Target.Name, err)
			}
		})
	}
	asked.Wait()
}

// unlessVarsDiffer refuses a lock file for releases that keep different values, as that has one for each variable.
func unlessVarsDiffer(resolved *stackfile.Resolved) error {
	for _, stack := range stacksOf(resolved) {
		for _, release := range stack.Releases {
			for _, name := range release.Provenance.Given {
				if _, common := resolved.Given[name]; !common {
					return control.Inputf("the releases run different values of %s, and a lock file holds one: pass --var %[1]s=VALUE", name)
				}
			}
		}
	}
	return nil
}
