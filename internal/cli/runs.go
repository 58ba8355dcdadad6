package cli

import (
	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
)

func newRuns(a *app) *cobra.Command {
	var (
		target targetFlags
		output choice
		filter control.Filter
	)
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "List runs: the open ones, then the newest",
		Example: `  helmflow runs
  helmflow runs --stack shop --open -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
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
	cmd.Flags().BoolVar(&filter.Open, "open", false, "only the runs that have not ended")
	cmd.Flags().IntVar(&filter.Limit, "limit", 20, "most runs to list; 0 lists all")
	return cmd
}
