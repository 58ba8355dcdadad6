package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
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
			releases, err := o.releases(cmd.Context(), a, args)
			if err != nil {
				return err
			}
			return a.print(o.output, releases, func() error { return report.Graph(a.stdout, o.output.value, releases) })
		},
	}
	o.stack.add(cmd)
	o.target.temporalFlags.add(cmd)
	o.output.addOutput(cmd, "mermaid", "dot")
	return cmd
}

func (o *graphOptions) releases(ctx context.Context, a *app, args []string) ([]api.ReleaseStatus, error) {
	if len(args) == 1 {
		s, run, err := a.connectToRun(ctx, &o.target, args[0])
		if err != nil {
			return nil, err
		}
		defer s.close()
		status, err := run.Status(ctx)
		return status.Releases, err
	}
	o.stack.StructureOnly = true
	resolved, err := a.load(ctx, o.stack, &o.target)
	if err != nil {
		return nil, err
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
	return releases, nil
}
