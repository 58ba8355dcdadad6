package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type rollbackOptions struct {
	target       targetFlags
	run          runFlags
	of           string
	policy       api.Policy
	wait, dryRun bool
	keep         int
}

func newRollback(a *app) *cobra.Command {
	o := rollbackOptions{wait: true}
	cmd := &cobra.Command{
		Use:   "rollback NAMESPACE/NAME [REVISION] | --run RUN",
		Short: "Take a release, or all that a run changed, back",
		Long: `Roll a release back to a revision, by default the last good one before the newest.
With --run, roll back each release that the run upgraded, dependents first and with
the run's own settings. A release that has changed again since is left alone,
and so are those that it needs. --cluster leaves the other clusters alone.`,
		Example: `  helmflow rollback shop/api
  helmflow rollback shop/api 7
  helmflow rollback --run shop-1225-101500-k3fx --dry-run`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, name := range []string{"wait", "wait-for-jobs", "no-hooks", "force", "force-replace", "force-conflicts", "cleanup-on-fail", "history-max", "timeout"} {
				if o.of != "" && cmd.Flags().Changed(name) {
					return control.Inputf("--%s does not go with --run, which uses the run's own settings", name)
				}
			}
			return o.do(cmd.Context(), a, args)
		},
	}
	o.target.add(cmd)
	o.run.add(cmd)
	o.run.addReason(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.of, "run", "", "the run to undo")
	flags.Var(duration{&o.policy.Timeout}, "timeout", "how long to wait for each hook and for readiness (default 5m)")
	addWait(flags, &o.wait)
	addForce(cmd, &o.policy)
	flags.BoolVar(&o.policy.WaitForJobs, "wait-for-jobs", false, "also wait until Jobs have finished")
	flags.BoolVar(&o.policy.DisableHooks, "no-hooks", false, "run no hooks")
	flags.BoolVar(&o.policy.CleanupOnFail, "cleanup-on-fail", false, "delete the objects that a failed rollback created")
	flags.IntVar(&o.keep, "history-max", 0, "most revisions to keep; 0 keeps all")
	flags.BoolVar(&o.dryRun, "dry-run", false, "show what would be rolled back, with diffs, and change nothing")
	refuseLacking(flags)
	return cmd
}

func (o *rollbackOptions) do(ctx context.Context, a *app, args []string) error {
	if (o.of == "") == (len(args) == 0) {
		return control.Inputf("give either NAMESPACE/NAME or --run RUN")
	}
	s, err := a.connect(ctx, &o.target, true)
	if err != nil {
		return err
	}
	defer s.close()
	request, err := o.request(ctx, s, args)
	if err != nil {
		return err
	}
	if o.dryRun {
		return o.preview(ctx, a, s, request.Stacks())
	}
	request.Origin = ci.Origin()
	a.addAudience(ctx, s, &request, true)
	return a.carryOut(ctx, s, request, o.run)
}

func (o *rollbackOptions) preview(ctx context.Context, a *app, s *session, stacks []*control.Stack) error {
	findings, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) { return s.PlanRollback(ctx, stack) })
	if err != nil {
		return err
	}
	return a.show(findingFlags{output: o.run.output}, stacks[0], findings, findingView{text: report.Plan, differs: func(f protocol.Finding) bool {
		return f.Answer == protocol.AnswerRollback
	}})
}

func (o *rollbackOptions) request(ctx context.Context, s *session, args []string) (control.Request, error) {
	if o.of != "" {
		run, err := s.Run(ctx, o.of)
		if err != nil {
			return control.Request{}, err
		}
		stacks, err := stacksIn(ctx, run)
		if err != nil {
			return control.Request{}, err
		}
		cluster, err := o.target.clusterIn(run.ID, stacks, false)
		if err != nil {
			return control.Request{}, err
		}
		return s.Undo(ctx, run, cluster)
	}
	stack, err := s.onlyToChange(ctx, args[0], &o.target)
	if err != nil {
		return control.Request{}, err
	}
	release := &stack.Releases[0]
	var target protocol.Target
	if len(args) == 2 {
		if target.Revision, err = strconv.Atoi(args[1]); err != nil || target.Revision < 0 {
			return control.Request{}, control.Inputf("%q is not a revision; to list them: helmflow status %s", args[1], stack.Target.Address(*release))
		}
	}
	release.Policy = o.policy
	release.Wait, release.MaxHistory = &o.wait, &o.keep
	stack.Rollbacks = map[string]protocol.Target{release.ID(): target}
	return single(api.OperationRollback, stack), nil
}
