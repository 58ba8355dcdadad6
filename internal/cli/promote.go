package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/stackfile/promotion"
)

// running asks all clusters of the environment that --from names what they run of the selected releases.
func (f *intentFlags) running(ctx context.Context, a *app, s *session, given map[string]string) (*stackfile.Resolved, [][]protocol.Finding, error) {
	source := f.stack
	source.Environment, source.StructureOnly, source.MaySelectNone, source.CarriedVars = f.from, true, true, given
	from, err := a.load(ctx, source, &targetFlags{kube: kubeFlags{namespace: f.target.kube.namespace}})
	if err != nil {
		return nil, nil, err
	}
	request, err := s.request(from, api.OperationDeploy)
	if err != nil {
		return nil, nil, err
	}
	stacks := request.Stacks()
	all, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) {
		stack.Releases = present(stack.Releases)
		return s.Inspect(ctx, stack.Names(), protocol.QuestionList)
	})
	if i := slices.IndexFunc(all, protocol.Finding.Failed); err == nil && i >= 0 {
		err = control.FindingError(all[i])
	}
	if err != nil {
		return nil, nil, fmt.Errorf("find out what %s runs: %w", f.from, err)
	}
	findings := make([][]protocol.Finding, len(stacks))
	for i, stack := range stacks {
		findings[i], all = all[:len(stack.Releases)], all[len(stack.Releases):]
	}
	return from, findings, nil
}

// survey returns what that environment runs, if it can be promoted.
func (f *intentFlags) survey(ctx context.Context, a *app, s *session) (*promotion.Promotion, error) {
	from, findings, err := f.running(ctx, a, s, nil)
	// Its variables may decide which releases it has.
	if given := promotion.Given(findings); len(given) > 0 {
		from, findings, err = f.running(ctx, a, s, given)
	}
	if err != nil {
		return nil, err
	}
	var settled []string
	for _, argument := range f.stack.Vars {
		name, _, _ := strings.Cut(argument, "=")
		settled = append(settled, name)
	}
	promoted, err := promotion.Survey(from, findings, settled)
	if err != nil {
		return nil, control.Inputf("%w", err)
	}
	if theirs, ours := promoted.LastChange(), ci.Origin().Commit; theirs != "" && ours != "" && theirs != ours {
		a.sayf("Warning: %s was last changed from the commit %.12s, and the values files here are those of %.12s", f.from, theirs, ours)
	}
	return promoted, nil
}

// present returns the releases that are to exist.
func present(releases []api.Release) []api.Release {
	return slices.DeleteFunc(slices.Clone(releases), func(r api.Release) bool { return r.State == api.StateIgnored || r.State == api.StateAbsent })
}
