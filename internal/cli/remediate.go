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
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type remediateOptions struct {
	signalFlags
	run    runFlags
	action choice
	policy api.Policy
	yes    bool
}

func newRemediate(a *app) *cobra.Command {
	var o remediateOptions
	cmd := &cobra.Command{
		Use:   "remediate RUN | NAMESPACE/NAME",
		Short: "Get a run or a release past what holds it up",
		Long: `Send force-remediate to a run. For a release that no run is working on, start a
repair instead, which needs no stack file and no chart.

  unblock     take over a lock or another tool's pending revision now, cut a
              backoff short, or retry a paused release; a repair closes the
              stuck revision
  retry       make a new revision, replacing hooks that still run; a repair
              repeats the newest revision, with its hooks
  rollback    return to the last good revision
  uninstall   remove the release; on a terminal it asks first
  skip        give the release up, and let its dependents go on
  extend      start the current timeout anew
  stop-hooks  delete a failed revision's hooks that still run, and no more`,
		Example: `  helmflow remediate shop/api
  helmflow remediate shop/api --action rollback --reason "bad migration"
  helmflow remediate shop-1225-101500-k3fx --release db --action extend`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.do(cmd.Context(), a, args[0]) },
	}
	o.target.add(cmd)
	o.addAsker(cmd)
	o.run.add(cmd)
	o.action.value = string(api.ActionUnblock)
	o.action.add(cmd, "action", "", "what to do", "unblock", "retry", "rollback", "uninstall", "skip", "extend", "stop-hooks")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask before an uninstall")
	cmd.Flags().StringVar(&o.signal.Release, "release", "", "the release of the run to act on")
	cmd.Flags().Var(duration{&o.policy.Timeout}, "timeout", "how long a repair waits for each hook and for readiness (default 5m)")
	return cmd
}

func (o *remediateOptions) do(ctx context.Context, a *app, target string) error {
	o.signal.Action = api.Action(o.action.value)
	if err := o.confirm(ctx, a, target); err != nil {
		return err
	}
	s, err := a.connect(ctx, &o.target, strings.Contains(target, "/"))
	if err != nil {
		return err
	}
	defer s.close()
	addressees, err := o.addressees(ctx, s, target)
	if err != nil {
		return err
	}
	if len(addressees) == 0 {
		return o.repair(ctx, a, s, target)
	}
	// Of several runs, an action is for the one that is at work, not for those in line behind it.
	atWork := slices.DeleteFunc(slices.Clone(addressees), func(to addressee) bool { return to.release.Phase == api.PhaseWaiting })
	if len(atWork) > 0 && o.signal.Action != api.ActionUnblock {
		addressees = atWork
	}
	result := sent{Signal: api.SignalRemediate}
	for _, to := range addressees {
		// A rollout may yet undo the release, which a skip would leave out.
		undoable := to.release.Cluster != "" && o.signal.Action == api.ActionSkip
		if to.release.Phase.Final() && to.signal.Cluster == to.release.Cluster && !undoable {
			const ended = "%s has already ended %s in that run; to repair it: helmflow remediate %s --action %s"
			return control.Inputf(ended, to.release.ID(), to.release.Phase, cmp.Or(to.address, target), o.signal.Action)
		}
		if err := a.order(ctx, &result, to.run, to.signal); err != nil {
			return err
		}
	}
	told := fmt.Sprintf("Sent %s to the run %s; to follow it: helmflow status %s --watch", o.signal.Action, strings.Join(result.Runs, " and "), result.Runs[0])
	return a.printSent(o.run.output, result, strings.Join(append([]string{told}, result.Answers...), "\n"))
}

func (o *remediateOptions) repair(ctx context.Context, a *app, s *session, target string) error {
	if action := o.signal.Action; action == api.ActionSkip || action == api.ActionExtend {
		return control.Inputf("no run is working on %s, so there is nothing to %s", target, action)
	}
	stack, err := s.onlyToChange(ctx, target, &o.target)
	if err != nil {
		return err
	}
	stack.Releases[0].Policy = keepingHistory(o.policy)
	request := single(api.OperationRepair, stack)
	request.Asked = o.payload()
	request.Origin.Actor, request.Origin.Reason = request.Asked.By, request.Asked.Reason
	a.addAudience(ctx, s, &request, o.signal.Action == api.ActionRollback || o.signal.Action == api.ActionUninstall)
	return a.carryOut(ctx, s, request, o.run)
}

// confirm asks before an uninstall, where there is somebody to ask.
func (o *remediateOptions) confirm(ctx context.Context, a *app, target string) error {
	if o.signal.Action != api.ActionUninstall || o.yes || !term.IsTerminal(int(os.Stdin.Fd())) {
		return nil
	}
	what := protocol.Joined(" of the run ", o.signal.Release, target)
	if a.prompt(ctx, "This uninstalls "+what+", and deletes its objects and their data. Type yes to go on.") == "yes" {
		return nil
	}
	a.sayf("Nothing was uninstalled")
	return exitCode(exitCancelled)
}

// keepingHistory keeps every revision: a command with no stack file cannot know how many are wanted.
func keepingHistory(policy api.Policy) api.Policy {
	policy.MaxHistory = cmp.Or(policy.MaxHistory, new(0))
	return policy
}
