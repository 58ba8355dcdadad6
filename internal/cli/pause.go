package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
)

func newPause(a *app) *cobra.Command {
	return newHold(a, api.SignalPause, &cobra.Command{
		Short:   "Let a run's started work finish, and start no more",
		Example: `  helmflow pause shop-1225-101500-k3fx --reason "looking at an alert"`,
	})
}

func newResume(a *app) *cobra.Command {
	return newHold(a, api.SignalResume, &cobra.Command{
		Short: "Let a paused run go on",
		Long: `Let a run go on that a person has paused, or that has paused after a cluster's failure.
A soak that has paused for unknown samples takes new ones.`,
		Example: `  helmflow resume shop-1225-101500-k3fx`,
	})
}

func newHold(a *app, name string, cmd *cobra.Command) *cobra.Command {
	var (
		f      signalFlags
		output choice
	)
	do := func(ctx context.Context, id string) error {
		s, run, err := a.connectToRun(ctx, &f.target, id, control.Filter{})
		if err != nil {
			return err
		}
		defer s.close()
		result := sent{Signal: name}
		if err := a.order(ctx, &result, run, f.payload()); err != nil {
			return err
		}
		return a.printSent(output, result, "The run "+id+": "+cmp.Or(strings.Join(result.Answers, "; "), "sent "+name))
	}
	cmd.Use, cmd.Args = name+" RUN", cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return do(cmd.Context(), args[0]) }
	f.target.temporalFlags.add(cmd)
	f.addAsker(cmd)
	output.addOutput(cmd)
	return cmd
}
