package cli

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/stackfile/lockfile"
	"github.com/helmflow/helmflow/internal/stackfile/promotion"
)

// intentFlags say what is to be deployed. Deploy and plan share them, so that one shows what the other does.
type intentFlags struct {
	// deploys says that the command changes what it reads.
	deploys                   bool
	stack                     stackFlags
	target                    targetFlags
	lock, writeLock, from     string
	prune, recreate, keepVars bool
	// resolved is the stack, once it has been read.
	resolved *stackfile.Resolved
	// override is the reason that --override gives. Each command adds that flag itself.
	override reason
}

func (f *intentFlags) add(cmd *cobra.Command) {
	f.stack.add(cmd)
	f.stack.addOverrides(cmd)
	f.target.add(cmd)
	cmd.Flags().StringVar(&f.lock, "lock", "", "use exactly the charts and the variables of this lock file")
	cmd.Flags().StringVar(&f.writeLock, "write-lock", "", "write every chart's version and digest, and the --var values, to this lock file")
	cmd.Flags().StringVar(&f.from, "from", "", "use the sources, charts and --var values that this environment runs")
	cmd.Flags().BoolVar(&f.keepVars, "keep-vars", false, "a variable that is not given keeps the value that the environment runs")
	cmd.Flags().BoolVar(&f.prune, "prune", false, "uninstall the releases that this stack has deployed and no longer lists")
	cmd.Flags().BoolVar(&f.recreate, "recreate", false, recreateUsage)
}

const recreateUsage = "replace the objects that Kubernetes does not let change in place, unless they hold data"

func (f *intentFlags) check() error {
	switch {
	case f.prune && len(f.stack.Selectors) > 0:
		return control.Inputf("--prune cannot be combined with a selector: the releases left out would look removed")
	case f.from != "" && f.lock != "":
		return control.Inputf("--from and --lock both say which charts to use: leave one out")
	case f.from != "" && (f.stack.Environment == "" || f.stack.Environment == f.from):
		return control.Inputf("--from %s needs another environment to deploy to: name one with -e", f.from)
	}
	return nil
}

// with reads the stack and its charts, connects, and calls do.
func (f *intentFlags) with(ctx context.Context, a *app, do func(*session, control.Request) error) (err error) {
	if err := f.check(); err != nil {
		return err
	}
	// Bad input is refused before anything is started, unless another environment must be asked first.
	var s *session
	var promoted *promotion.Promotion
	if f.from != "" || f.keepVars {
		if s, err = a.connect(ctx, &f.target, true); err != nil {
			return err
		}
		defer s.close()
	}
	if f.from != "" {
		if promoted, err = f.survey(ctx, a, s); err != nil {
			return err
		}
		f.stack.CarriedVars = promoted.Vars
	}
	if f.keepVars {
		if f.stack.Running, err = f.runningVars(ctx, a, s); err != nil {
			return err
		}
	}
	resolved, charts, err := a.loadLocked(ctx, f.stack, &f.target, f.lock)
	if err == nil && f.deploys {
		err = f.target.mayChange(resolved)
	}
	if err != nil {
		return err
	}
	if s == nil {
		if s, err = a.connect(ctx, &f.target, true); err != nil {
			return err
		}
		defer s.close()
	}
	var request control.Request
	if promoted != nil {
		request, err = f.promote(ctx, a, s, promoted, resolved)
	} else {
		request, err = s.lockedRequest(ctx, resolved, f.lock)
	}
	if err != nil {
		return err
	}
	f.resolved, request.Selection = resolved, selection(f.stack, resolved, f.from)
	for _, stack := range request.Stacks() {
		stack.Selected = len(f.stack.Selectors) > 0
		for i := 0; f.recreate && i < len(stack.Releases); i++ {
			stack.Releases[i].OnImmutableChange = api.ImmutableRecreate
		}
	}
	if f.writeLock != "" {
		if err := unlessVarsDiffer(resolved); err != nil {
			return err
		}
		if err := s.writeLock(ctx, charts, f.writeLock, request); err != nil {
			return err
		}
	}
	return do(s, request)
}

// loadLocked reads a stack and packs its charts, as a lock file has them if one is named.
func (a *app) loadLocked(ctx context.Context, f stackFlags, t *targetFlags, path string) (resolved *stackfile.Resolved, charts lockfile.Charts, err error) {
	var lock *lockfile.Lock
	if path != "" {
		if lock, err = lockfile.Read(path); err != nil {
			return nil, charts, control.Inputf("%w", err)
		}
		f.CarriedVars = lock.Vars
	}
	if resolved, err = a.load(ctx, f, t); err != nil {
		return nil, charts, err
	}
	charts = lockfile.NewCharts(filepath.Dir(f.Path), resolved)
	if err := packCharts(ctx, resolved); err != nil || lock == nil {
		return resolved, charts, err
	}
	if err := charts.Enforce(lock, stacksOf(resolved)); err != nil {
		return nil, charts, control.Inputf("%w", err)
	}
	return resolved, charts, nil
}

// lockedRequest returns the request for a stack, unless a lock file has pinned a dependency that cannot be had.
func (s *session) lockedRequest(ctx context.Context, to *stackfile.Resolved, lock string) (control.Request, error) {
	request, err := s.request(to, api.OperationDeploy)
	if err != nil {
		return request, err
	}
	lost := map[string]string{}
	err = s.CheckDependencies(ctx, request.Stacks(), func(release *api.Release, why string) {
		lost[release.ID()] = fmt.Sprintf("%s: %s cannot have the dependencies that it pins: %s", lock, release.ID(), why)
	})
	if err != nil || len(lost) == 0 {
		return request, err
	}
	return request, control.Inputf("%s\nReview them, and write the lock again with --write-lock",
		strings.Join(slices.Sorted(maps.Values(lost)), "\n"))
}

func (s *session) writeLock(ctx context.Context, charts lockfile.Charts, path string, request control.Request) error {
	if err := s.Pin(ctx, request.Stacks()); err != nil {
		return err
	}
	var pinned []*api.Stack
	for _, stack := range request.Stacks() {
		pinned = append(pinned, &stack.Stack)
	}
	if err := charts.Write(path, pinned); err != nil {
		return control.Inputf("%w", err)
	}
	return nil
}

// selection is bounded, as it goes into a history.
func selection(f stackFlags, resolved *stackfile.Resolved, from string) api.Selection {
	const mostVars, longest = 100, 200
	chosen := api.Selection{Selectors: f.Selectors, From: from}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(resolved.Given)), slices.Sorted(maps.Keys(resolved.Vars))) {
		if value, common := resolved.Vars[name]; common && len(chosen.Vars) < mostVars {
			if chosen.Vars == nil {
				chosen.Vars = map[string]string{}
			}
			chosen.Vars[name] = protocol.Excerpt(value, longest)
		}
	}
	return chosen
}

func stacksOf(resolved *stackfile.Resolved) (stacks []*api.Stack) {
	for i := range resolved.Clusters {
		stacks = append(stacks, &resolved.Clusters[i].Stack)
	}
	return stacks
}
