package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type approveOptions struct {
	signalFlags
	output    choice
	diff, yes bool
}

func newApprove(a *app) *cobra.Command {
	var o approveOptions
	cmd := o.command(&cobra.Command{
		Use:   "approve RUN",
		Short: "Let a rollout's waiting wave go on",
		Long: `Show what the waiting wave will install, upgrade and uninstall, and let it go on. On a
terminal it asks first. If the wave would by then do something else, it asks again.`,
		Example: `  helmflow approve shop-1225-101500-k3fx --reason "eu looks healthy"
  helmflow approve shop-1225-101500-k3fx --diff`,
		RunE: func(cmd *cobra.Command, args []string) error { return o.approve(cmd.Context(), a, args[0]) },
	})
	cmd.Flags().BoolVar(&o.diff, "diff", false, "show the diff of each object first; without a terminal or --yes, only show it")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	return cmd
}

func newReject(a *app) *cobra.Command {
	var o approveOptions
	return o.command(&cobra.Command{
		Use:   "reject RUN",
		Short: "End a rollout before its waiting wave",
		Long: `End the run as cancelled, before a wave that needs approval. The earlier waves stay
as they are; "helmflow rollback --run" takes them back.`,
		Example: `  helmflow reject shop-1225-101500-k3fx --reason "it would delete the orders' volume"`,
		RunE:    func(cmd *cobra.Command, args []string) error { return o.reject(cmd.Context(), a, args[0]) },
	})
}

func (o *approveOptions) command(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	o.target.temporalFlags.add(cmd)
	o.addAsker(cmd)
	o.output.addOutput(cmd)
	cmd.Flags().IntVar(&o.signal.Wave, "wave", 0, "the wave, also ahead of time (default: the one that waits)")
	return cmd
}

func (o *approveOptions) approve(ctx context.Context, a *app, id string) error {
	s, run, err := a.connectToRun(ctx, &o.target, id, control.Filter{})
	if err != nil {
		return err
	}
	defer s.close()
	signal, shown, err := o.address(ctx, a, run)
	if err == nil {
		shown, err = run.Showing(ctx, shown)
	}
	if err != nil {
		return err
	}
	if err := o.review(ctx, a, run, signal.Wave, shown); err != nil {
		return err
	}
	result := sent{Signal: api.SignalApprove, Approval: shown}
	if err := a.order(ctx, &result, run, signal); err != nil {
		return err
	}
	if result.AwaitsMore {
		return a.printSent(o.output, result, "The approval is on record, and "+result.Answers[0])
	}
	if shown != nil && len(result.Answers) > 0 {
		if again := run.AskedAgain(ctx, shown); again != nil {
			const asks = "%sWave %d would now do more than you have approved, and has not started; to approve that: helmflow approve %s"
			result.Approval, result.AsksAgain = again, true
			return cmp.Or(a.printSent(o.output, result, fmt.Sprintf(asks, report.Approval(again), again.Wave, id)), error(exitCode(exitCancelled)))
		}
	}
	return a.printSent(o.output, result, fmt.Sprintf("Approved wave %d of the run %s", signal.Wave, id))
}

// address names the wave and its preview, which keeps a late signal from approving anything else.
func (o *approveOptions) address(ctx context.Context, a *app, run *control.Run) (api.Signal, *api.Approval, error) {
	signal := o.payload()
	shown, err := run.Awaited(ctx, func() { a.sayf("Waiting for the run to find out what its wave would do") })
	switch {
	case err != nil:
		return signal, nil, err
	case shown != nil && (signal.Wave == 0 || signal.Wave == shown.Wave):
		signal.Wave, signal.Preview = shown.Wave, shown.Preview
	case signal.Wave == 0:
		return signal, nil, control.Inputf("no wave of the run %s waits for approval; --wave approves one ahead of time", run.ID)
	default:
		shown = nil
	}
	waves, err := run.Stacks(ctx)
	if err == nil && !slices.ContainsFunc(waves, func(w protocol.Wave) bool { return w.Number == signal.Wave && w.NeedsApproval }) {
		err = control.Inputf("the run %s has no wave %d that needs approval", run.ID, signal.Wave)
	}
	return signal, shown, err
}

// review shows the wave, and returns nil if it is to be approved.
func (o *approveOptions) review(ctx context.Context, a *app, run *control.Run, wave int, shown *api.Approval) error {
	asks := !o.yes && o.output.value == formatText && term.IsTerminal(int(os.Stdin.Fd()))
	for diff := o.diff; ; diff = true {
		if diff {
			findings, err := run.PlanWave(ctx, wave)
			if err != nil {
				return err
			}
			if !asks && !o.yes {
				a.sayf("Nothing is approved yet: add --yes, or leave --diff out")
				return cmp.Or(a.show(findingFlags{output: o.output}, &control.Stack{}, findings, planView), error(exitCode(0)))
			}
			_ = report.Plan(a.stderr, findings) // As with sayf.
		}
		if shown != nil {
			a.sayf("%s", report.Approval(shown))
		}
		if !asks || shown == nil && !diff {
			return nil
		}
		switch a.prompt(ctx, "Type yes to approve, or diff to see each object's changes.") {
		case "yes":
			return nil
		case "diff":
		default:
			a.sayf("Nothing was approved, and the run waits on; to end it: helmflow reject %s", run.ID)
			return exitCode(exitCancelled)
		}
	}
}

func (o *approveOptions) reject(ctx context.Context, a *app, id string) error {
	s, run, err := a.connectToRun(ctx, &o.target, id, control.Filter{})
	if err != nil {
		return err
	}
	defer s.close()
	signal := o.payload()
	waves, err := run.Stacks(ctx)
	if err != nil {
		return err
	} else if !slices.ContainsFunc(waves, func(w protocol.Wave) bool { return w.NeedsApproval }) {
		return control.Inputf("no wave of the run %s needs approval; to stop it: helmflow cancel %[1]s", id)
	}
	result := sent{Signal: api.SignalReject}
	if err := a.order(ctx, &result, run, signal); err != nil {
		return err
	}
	return a.printSent(o.output, result, "The run "+id+": "+cmp.Or(strings.Join(result.Answers, "; "), "sent reject"))
}
