package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
)

func newUI(a *app) *cobra.Command {
	var (
		target targetFlags
		output choice
	)
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Keep the embedded Temporal server and its Web UI up",
		Long: `Serve the Web UI of local mode until interrupted. Other commands use this server
meanwhile, so their links stay valid after they end. The address holds a secret:
whoever has it can steer your runs from this machine.`,
		Example: `  helmflow ui --ui-port 8233`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if _, shared, _ := target.shared(); shared {
				return control.Inputf("a shared Temporal has its own Web UI; unset TEMPORAL_ADDRESS and TEMPORAL_PROFILE to see local runs")
			}
			s, err := a.connectLocal(ctx, &target, false)
			if err != nil {
				return err
			}
			defer s.close()
			// The address changes when this command takes the server over from another.
			for shown := ""; ctx.Err() == nil; {
				if url := s.ui(); url != shown && url != "" {
					shown = url
					if err := a.print(output, map[string]string{"url": url}, func() error { return report.Lines(a.stdout, "Web UI: "+url) }); err != nil {
						return err
					}
				}
				select {
				case <-ctx.Done():
				case <-time.After(500 * time.Millisecond):
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&target.stateDir, "state-dir", "", "state directory of local mode (default: helmflow in the user's state directory)")
	cmd.Flags().IntVar(&target.uiPort, "ui-port", 0, "port of the Web UI (default: any free one)")
	output.addOutput(cmd)
	return cmd
}
