package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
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
	findings, err := s.askClusters(from, func(stack *control.Stack) ([]protocol.Finding, error) {
		ignored := func(r api.Release) bool { return r.State == api.StateIgnored }
		stack.Releases = slices.DeleteFunc(slices.Clone(stack.Releases), ignored)
		names := stack.Names()
		for i, release := range stack.Releases {
			names.Releases[i].Test = release.Test
		}
		return s.Inspect(ctx, names, protocol.QuestionList)
	}, protocol.Finding.Failed)
	return from, findings, err
}

// askClusters returns a finding for each release of each cluster of an environment, unless one is fatal.
func (s *session) askClusters(
	from *stackfile.Resolved, ask func(*control.Stack) ([]protocol.Finding, error), fatal func(protocol.Finding) bool,
) ([][]protocol.Finding, error) {
	request, err := s.request(from, api.OperationDeploy)
	if err != nil {
		return nil, err
	}
	stacks := request.Stacks()
	all, err := askEach(stacks, ask)
	i := slices.IndexFunc(all, fatal)
	if err == nil && i >= 0 {
		err = control.FindingError(all[i])
	}
	if err != nil {
		return nil, fmt.Errorf("find out what %s runs: %w", cmp.Or(from.Environment, "the cluster"), err)
	}
	findings := make([][]protocol.Finding, len(stacks))
	for i, stack := range stacks {
		findings[i], all = all[:len(stack.Releases)], all[len(stack.Releases):]
	}
	return findings, nil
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
	settled := map[string]string{}
	for _, argument := range f.stack.Vars {
		name, value, _ := strings.Cut(argument, "=")
		settled[name] = value
	}
	promoted, err := promotion.Survey(from, findings, settled)
	if err != nil {
		return nil, control.Inputf("%w", err)
	}
	if len(f.stack.Selectors) > 0 {
		all := &intentFlags{stack: f.stack, from: f.from}
		all.stack.Selectors, all.target.kube.namespace = nil, f.target.kube.namespace
		if _, findings, err := all.running(ctx, a, s, promoted.Vars); err == nil { // The job may have no access to the others.
			promoted.TakeVarsOfOthers(findings)
		}
	}
	if theirs, ours := promoted.LastChange(), ci.Origin().Commit; theirs != "" && ours != "" && theirs != ours {
		a.sayf("Warning: %s was last changed from the commit %.12s, and what only %s has is from %.12s",
			f.from, theirs, f.stack.Environment, ours)
	}
	return promoted, nil
}

// checkout is the stack file as the environment that --from names reads it.
type checkout struct {
	app     *app
	session *session
	stack   stackFlags
	target  targetFlags
}

func (c *checkout) Read(ctx context.Context, vars map[string]string) (*stackfile.Resolved, error) {
	c.stack.CarriedVars = vars
	staged, err := c.app.load(ctx, c.stack, &c.target)
	if err != nil {
		return nil, err
	}
	return staged, packCharts(ctx, staged)
}

func (c *checkout) Compare(ctx context.Context, staged *stackfile.Resolved) ([][]protocol.Finding, error) {
	return c.session.askClusters(staged, func(stack *control.Stack) ([]protocol.Finding, error) {
		if len(stack.Releases) == 0 {
			return nil, nil
		}
		return c.session.Inspect(ctx, stack, protocol.QuestionCompare)
	}, func(finding protocol.Finding) bool { return finding.Unreachable })
}

// promote returns the request that gives a stack what the other environment runs. Unless --override is given,
// it refuses if the checkout is not what that runs.
func (f *intentFlags) promote(
	ctx context.Context, a *app, s *session, promoted *promotion.Promotion, to *stackfile.Resolved,
) (control.Request, error) {
	here := &checkout{app: a, session: s, stack: f.stack}
	here.target.kube.namespace = f.target.kube.namespace
	options := &here.stack.Options
	options.Environment, options.MaySelectNone, options.Notifies = f.from, true, false
	options.WithoutSecrets, options.PlainEnv = true, to.PlainEnv()
	options.Vars, options.Overrides = nil, stackfile.Overrides{}
	if err := promoted.Prove(ctx, here); err != nil {
		return control.Request{}, err
	}
	promoted.Apply(to)
	for _, warning := range promoted.Warnings() {
		a.sayf("Warning: %s", warning)
	}
	request, err := s.request(to, api.OperationDeploy)
	if err != nil {
		return request, err
	}
	err = s.CheckDependencies(ctx, request.Stacks(), func(release *api.Release, why string) {
		promoted.Differs("%s cannot have the dependencies that %s runs: %s", release.ID(), f.from, why)
		release.Chart.Dependencies = unpinned(release.Chart.Dependencies)
	})
	if err == nil {
		err = s.proveAbsent(ctx, a, promoted, to, request.Stacks())
	}
	if err == nil && f.prune {
		err = s.provePrune(ctx, promoted, to, request.Stacks())
	}
	differences := promoted.Differences()
	switch {
	case err != nil || differences == "":
		return request, err
	case f.override == "":
		flags := varFlags(promoted.Vars)
		if f.prune {
			flags += " --prune"
		}
		return request, control.Inputf("%s cannot be promoted, as this is not what it runs:%s\n"+
			"Check out what was deployed there, or pass --override REASON, or stage this first: "+
			"helmflow deploy -e %[1]s%[3]s", f.from, differences, flags)
	}
	a.sayf("Warning: --override lets through what %s does not run:%s", f.from, differences)
	return request, nil
}

func unpinned(pins []api.Dependency) (names []api.Dependency) {
	for _, pin := range pins {
		names = append(names, api.Dependency{Name: pin.Name})
	}
	return names
}

var plainWord = regexp.MustCompile(`^[\w./:@=+-]*$`)

// varFlags gives variables as a shell takes them.
func varFlags(vars map[string]string) (flags string) {
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		argument := name + "=" + vars[name]
		if !plainWord.MatchString(argument) {
			argument = "'" + strings.ReplaceAll(argument, "'", `'\''`) + "'"
		}
		flags += " --var " + argument
	}
	return flags
}

// present returns the releases that are to exist.
func present(releases []api.Release) []api.Release {
	return slices.DeleteFunc(slices.Clone(releases), func(r api.Release) bool { return r.State == api.StateIgnored || r.State == api.StateAbsent })
}
