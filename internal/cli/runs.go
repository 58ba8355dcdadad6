package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
)

var runPhases = []string{
	"deployed", "unchanged", "uninstalled", "skipped", "failed", "rolled-back", "cancelled", "superseded", "interrupted", "waiting", "progressing", "paused",
}

func newRuns(a *app) *cobra.Command {
	var (
		target targetFlags
		output choice
		filter control.Filter
		phases []string
		since  moment
	)
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "List runs: the open ones, then the newest",
		Example: `  helmflow runs
  helmflow runs -e production --phase failed,rolled-back
  helmflow runs --stack shop --open -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("environment") {
				filter.Environment = "" // The setting is for commands that read a stack.
			}
			for _, phase := range phases {
				if !slices.Contains(runPhases, phase) {
					return control.Inputf("--phase: no run is ever %q; use %s", phase, strings.Join(runPhases, ", "))
				}
				filter.Phases = append(filter.Phases, api.Phase(phase))
			}
			if !cmd.Flags().Changed("cluster") {
				filter.Cluster = ""
			}
			if at := strings.LastIndex(filter.Release, ":"); at >= 0 {
				filter.Cluster, filter.Release = filter.Release[:at], filter.Release[at+1:]
			}
			filter.Since = since.Time
			s, err := a.connect(cmd.Context(), &target, false)
			if err != nil {
				return err
			}
			defer s.close()
			runs, err := s.Runs(cmd.Context(), filter)
			if err != nil {
				return err
			}
			return a.print(output, runs, func() error { return report.Runs(a.stdout, runs) })
		},
	}
	target.temporalFlags.add(cmd)
	output.addOutput(cmd)
	cmd.Flags().StringVar(&filter.Stack, "stack", "", "only the runs of this stack")
	cmd.Flags().StringVarP(&filter.Environment, "environment", "e", "", "only the runs of this environment")
	cmd.Flags().StringSliceVar(&phases, "phase", nil, "only the runs with one of these outcomes, such as failed,rolled-back")
	cmd.Flags().StringVar(&filter.Release, "release", "", "only the runs that have selected this release")
	cmd.Flags().StringVar(&filter.Cluster, "cluster", "", "only the runs on this cluster")
	cmd.Flags().Var(&since, "since", "only the runs that have started since then: "+momentUsage)
	cmd.Flags().BoolVar(&filter.Open, "open", false, "only the runs that have not ended")
	cmd.Flags().IntVar(&filter.Limit, "limit", 20, "most runs to list; 0 lists all")
	return cmd
}
