package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type approveOptions struct {
	signalFlags
	output choice
}

func newApprove(a *app) *cobra.Command {
	var o approveOptions
	cmd := &cobra.Command{
		Use:     "approve RUN",
		Short:   "Let a rollout's waiting wave go on",
		Example: `  helmflow approve shop-1225-101500-k3fx --reason "eu looks healthy"`,
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return o.do(cmd.Context(), a, args[0]) },
	}
	o.target.temporalFlags.add(cmd)
	o.addAsker(cmd)
	o.output.addOutput(cmd)
	cmd.Flags().IntVar(&o.signal.Wave, "wave", 0, "the wave to approve, also ahead of time (default: the one that waits)")
	return cmd
}

func (o *approveOptions) do(ctx context.Context, a *app, id string) error {
	s, run, err := a.connectToRun(ctx, &o.target, id)
	if err != nil {
		return err
	}
	defer s.close()
	signal := o.payload()
	// Naming the wave keeps a late signal from approving the next one.
	if signal.Wave == 0 {
		if signal.Wave, err = run.AwaitedWave(ctx); err != nil {
			return err
		} else if signal.Wave == 0 {
			return control.Inputf("no wave of the run %s waits for approval; --wave approves one ahead of time", id)
		}
	}
	waves, err := run.Stacks(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(waves, func(w protocol.Wave) bool { return w.Number == signal.Wave && w.NeedsApproval }) {
		return control.Inputf("the run %s has no wave %d that needs approval", id, signal.Wave)
	}
	result := sent{Signal: api.SignalApprove}
	if err := a.order(ctx, &result, run, signal); err != nil {
		return err
	}
	return a.printSent(o.output, result, fmt.Sprintf("Approved wave %d of the run %s", signal.Wave, id))
}
