package cli

import (
	"cmp"
	"context"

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
		return s.Inspect(ctx, stack.Names(), protocol.QuestionList)
	}, func(finding protocol.Finding) bool { return finding.Unreachable })
	running := map[string]map[string]stackfile.Running{}
	for i := 0; err == nil && i < len(findings); i++ {
		releases, name := map[string]stackfile.Running{}, ""
		for _, finding := range findings[i] {
			runs := stackfile.Running{Provenance: cmp.Or(finding.Listing, &protocol.Listing{}).Running}
			runs.Unknown, runs.Removed = finding.Error, finding.Removed
			if finding.Listing != nil && finding.Stack == "" && len(runs.Vars)+len(runs.Given) == 0 {
				runs.Unknown = finding.Name + " was last changed without the stack file"
			}
			releases[finding.ID()] = runs
		}
		if resolved.Environment != "" {
			name = resolved.Clusters[i].Name
		}
		running[name] = releases
	}
	return running, err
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
