package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
)

type deployOptions struct {
	intentFlags
	run         runFlags
	restraint   restraintFlags
	concurrency uint
	redeploy    bool
}

func newDeploy(a *app) *cobra.Command {
	var o deployOptions
	cmd := &cobra.Command{
		Use:   "deploy",
		Short: "Bring a stack's releases up to date, in dependency order",
		Long: `Install or upgrade the releases of a stack file. Each starts as soon as those it
needs are done. An unchanged release gets no new revision, and running the same
command again finishes whatever a killed one left.`,
		Example: `  helmflow deploy
  helmflow deploy -e staging --var tag=1.4.2
  helmflow deploy -e production --from staging
  helmflow deploy -l name=api --include-needs --set api:image.tag=1.4.2`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.add(cmd)
	o.run.add(cmd)
	o.run.addReason(cmd)
	o.restraint.add(cmd)
	cmd.Flags().Lookup("override").Usage += "; with --from, also deploy sources that differ"
	cmd.Flags().UintVar(&o.concurrency, "concurrency", 0, "most releases open at once, waiting ones included (default: only work is limited)")
	cmd.Flags().BoolVar(&o.redeploy, "redeploy", false, "make a new revision of unchanged releases too, and of input that a soak has rejected")
	return cmd
}

func (o *deployOptions) do(ctx context.Context, a *app) error {
	o.deploys, o.stack.Notifies, o.override = true, true, o.restraint.override
	return o.with(ctx, a, func(s *session, request control.Request) error {
		if err := o.unlessRejectedElsewhere(ctx, a, s, request); err != nil {
			return err
		}
		if o.prune {
			if err := s.Prune(ctx, request.Stacks()); err != nil {
				return err
			}
			o.guardOrphans(request.Stacks())
		}
		a.recordOmitted(ctx, s, request.Stacks())
		request.Operation, request.Concurrency, request.Redeploy = api.OperationDeploy, int(o.concurrency), o.redeploy
		o.restraint.apply(&request)
		return a.carryOut(ctx, s, request, o.run)
	})
}
