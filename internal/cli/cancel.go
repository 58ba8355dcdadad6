package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
)

type cancelOptions struct {
	signalFlags
	output choice
}

func newCancel(a *app) *cobra.Command {
	var o cancelOptions
	cmd := &cobra.Command{
		Use:   "cancel RUN | NAMESPACE/NAME",
		Short: "Stop a run, or its work on one release",
		Long: `Stop the work, close each open revision as failed, and roll back or uninstall where
the release's failure policy says so. A running hook is left to finish. The command
returns once that is done; from then on the run writes nothing more.`,
		Example: `  helmflow cancel shop-1225-101500-k3fx --reason "wrong image"
  helmflow cancel shop/api`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.do(cmd.Context(), a, args[0]) },
	}
	o.target.add(cmd)
	o.addAsker(cmd)
	o.output.addOutput(cmd)
	cmd.Flags().StringVar(&o.signal.Release, "release", "", "only this release of the run")
	return cmd
}

func (o *cancelOptions) do(ctx context.Context, a *app, target string) error {
	s, err := a.connect(ctx, &o.target, false)
	if err != nil {
		return err
	}
	defer s.close()
	addressees, err := o.addressees(ctx, s, target)
	if err != nil {
		return err
	}
	result := sent{Signal: api.SignalCancel, Runs: []string{}}
	for _, to := range addressees {
		if err := a.order(ctx, &result, to.run, to.signal); err != nil && !errors.Is(err, control.ErrEnded) {
			return err
		}
	}
	if len(result.Runs) == 0 {
		return a.printSent(o.output, result, "There is nothing to cancel: no run is working on "+target)
	}
	var lines []string
	for _, to := range addressees {
		a.sayf("Cancelling in the run %s", to.run.ID)
		phase, err := awaitStop(ctx, to)
		if err != nil {
			return err
		}
		lines = append(lines, fmt.Sprintf("%s ended %s", to, phase))
	}
	return a.printSent(o.output, result, strings.Join(lines, "\n"))
}

// awaitStop waits for the end of whatever the signal addressed.
func awaitStop(ctx context.Context, to addressee) (phase api.Phase, err error) {
	_, err = to.run.Follow(ctx, func(status api.RunStatus) bool {
		phase = status.Phase
		if to.signal.Release == "" && to.signal.Cluster == "" {
			return true
		}
		if phase = ""; to.signal.Release == "" {
			if i := slices.IndexFunc(status.Clusters, func(c api.ClusterStatus) bool { return c.Name == to.signal.Cluster }); i >= 0 {
				phase = status.Clusters[i].Phase
			}
			return !phase.Final()
		}
		open := slices.ContainsFunc(status.Releases, func(r api.ReleaseStatus) bool {
			addressed := r.ID() == to.signal.Release && (to.signal.Cluster == "" || r.Cluster == to.signal.Cluster)
			if addressed && r.Phase.Final() {
				phase = r.Phase
			}
			return addressed && !r.Phase.Final()
		})
		return open || len(status.Releases) == 0
	})
	return phase, err
}
