package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
)

type graphOptions struct {
	stack  stackFlags
	target targetFlags
	output choice
}

func newGraph(a *app) *cobra.Command {
	var o graphOptions
	cmd := &cobra.Command{
		Use:   "graph [RUN]",
		Short: "Draw the releases' dependencies",
		Long: `Draw a stack file's releases and what each needs, with no cluster. Given a run, draw
that run's releases with their phases and times, and its critical path.`,
		Example: `  helmflow graph
  helmflow graph -o mermaid
  helmflow graph shop-1225-101500-k3fx -o dot`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := o.subject(cmd.Context(), a, args)
			if err != nil {
				return err
			}
			return a.print(o.output, run.Releases, func() error { return report.Graph(a.stdout, o.output.value, run) })
		},
	}
	o.stack.add(cmd)
	o.target.temporalFlags.add(cmd)
	o.output.addOutput(cmd, "mermaid", "dot")
	return cmd
}

// subject returns the run, or the stack file as one that has not started.
func (o *graphOptions) subject(ctx context.Context, a *app, args []string) (api.RunStatus, error) {
	if len(args) == 1 {
		s, run, err := a.connectToRun(ctx, &o.target, args[0], control.Filter{})
		if err != nil {
			return api.RunStatus{}, err
		}
		defer s.close()
		return run.Status(ctx)
	}
	o.stack.StructureOnly = true
	resolved, err := a.load(ctx, o.stack, &o.target)
	if err != nil {
		return api.RunStatus{}, err
	}
	releases := []api.ReleaseStatus{}
	for _, cluster := range resolved.Clusters {
		if len(resolved.Clusters) == 1 {
			cluster.Name = ""
		}
		for _, release := range cluster.Stack.Releases {
			releases = append(releases, api.ReleaseStatus{Name: release.Name, Namespace: release.Namespace, Cluster: cluster.Name, Needs: release.Needs})
		}
	}
	return api.RunStatus{Releases: releases}, nil
}
