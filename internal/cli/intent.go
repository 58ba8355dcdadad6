package cli

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/stackfile/lockfile"
)

// intentFlags say what is to be deployed. Deploy and plan share them, so that one shows what the other does.
type intentFlags struct {
	stack           stackFlags
	target          targetFlags
	lock, writeLock string
	prune           bool
}

func (f *intentFlags) add(cmd *cobra.Command) {
	f.stack.add(cmd)
	f.stack.addOverrides(cmd)
	f.target.add(cmd)
	cmd.Flags().StringVar(&f.lock, "lock", "", "use exactly the charts of this lock file")
	cmd.Flags().StringVar(&f.writeLock, "write-lock", "", "write every chart's version and digest to this lock file")
	cmd.Flags().BoolVar(&f.prune, "prune", false, "uninstall the releases that this stack has deployed and no longer lists")
}

// with reads the stack and its charts, connects, and calls do.
func (f *intentFlags) with(ctx context.Context, a *app, do func(*session, control.Request) error) error {
	if f.prune && len(f.stack.Selectors) > 0 {
		return control.Inputf("--prune cannot be combined with a selector: the releases left out would look removed")
	}
	resolved, err := a.load(ctx, f.stack, &f.target)
	if err != nil {
		return err
	}
	charts := lockfile.NewCharts(filepath.Dir(f.stack.Path), stacksOf(resolved))
	if err := packCharts(ctx, resolved); err != nil {
		return err
	}
	if f.lock != "" {
		if err := charts.Enforce(f.lock, stacksOf(resolved)); err != nil {
			return control.Inputf("%w", err)
		}
	}
	s, err := a.connect(ctx, &f.target, true)
	if err != nil {
		return err
	}
	defer s.close()
	request, err := s.request(resolved, api.OperationDeploy)
	if err != nil {
		return err
	}
	if f.writeLock != "" {
		if err := s.Pin(ctx, request.Stacks()); err != nil {
			return err
		}
		var pinned []*api.Stack
		for _, stack := range request.Stacks() {
			pinned = append(pinned, &stack.Stack)
		}
		if err := charts.Write(f.writeLock, pinned); err != nil {
			return control.Inputf("%w", err)
		}
	}
	return do(s, request)
}

func stacksOf(resolved *stackfile.Resolved) (stacks []*api.Stack) {
	for i := range resolved.Clusters {
		stacks = append(stacks, &resolved.Clusters[i].Stack)
	}
	return stacks
}
