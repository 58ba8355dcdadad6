package cli

import (
	"bufio"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
)

type destroyOptions struct {
	stack              stackFlags
	target             targetFlags
	run                runFlags
	restraint          restraintFlags
	yes, dryRun, purge bool
}

func newDestroy(a *app) *cobra.Command {
	var o destroyOptions
	cmd := &cobra.Command{
		Use:   "destroy",
		Short: "Uninstall a stack's releases, dependents first",
		Long: `Uninstall the releases of a stack file, each after those that need it are gone,
finalizers included. It first shows what it would delete, and asks.

These stay: objects with a helm.sh/resource-policy, CRDs from crds/, the release's
own namespace, and a namespace, CRD or volume that holds anything of others'.
So do the claims of StatefulSets and the namespaces that it has created, unless
you pass --purge. A release that another stack owns is refused.`,
		Example: `  helmflow destroy
  helmflow destroy -e preview --purge --dry-run
  helmflow destroy -e preview --purge --yes`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.stack.add(cmd)
	o.target.add(cmd)
	o.run.add(cmd)
	o.run.addReason(cmd)
	o.restraint.add(cmd)
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "only show what would be deleted, and what would stay")
	cmd.Flags().BoolVar(&o.purge, "purge", false, "also delete the claims of StatefulSets, and the created namespaces that nothing else uses")
	return cmd
}

func (o *destroyOptions) do(ctx context.Context, a *app) error {
	o.stack.StructureOnly, o.stack.Notifies = true, true
	resolved, err := a.load(ctx, o.stack, &o.target)
	if err != nil {
		return err
	}
	if o.purge && o.run.detach {
		return control.Inputf("--purge follows the run's end, which --detach does not wait for: leave one out")
	}
	if !o.yes && !o.dryRun && (o.stack.Path == "-" || !term.IsTerminal(int(os.Stdin.Fd()))) {
		return control.Inputf("destroy asks before it uninstalls, and there is no terminal to ask on; add --yes")
	}
	if err := o.target.mayChange(resolved); err != nil && !o.dryRun {
		return err
	}
	s, request, err := a.connectFor(ctx, &o.target, resolved, api.OperationUninstall)
	if err != nil {
		return err
	}
	defer s.close()
	request.Selection = selection(o.stack, resolved, "")
	for _, stack := range request.Stacks() {
		stack.Purges = o.purge
	}
	if o.dryRun {
		findings, err := planDestroy(ctx, s, request)
		if a.warnOfDependents(ctx, s, resolved, request); err != nil {
			return err
		}
		return a.show(findingFlags{output: o.run.output}, request.Stacks()[0], findings, planView)
	}
	if !o.yes {
		if err := a.previewDestroy(ctx, s, request); err != nil {
			return err
		}
	}
	a.warnOfDependents(ctx, s, resolved, request)
	if !o.yes && a.prompt(ctx, "Type yes to go on.") != "yes" {
		a.sayf("Nothing was uninstalled")
		return exitCode(exitCancelled)
	}
	o.restraint.apply(&request)
	if err := a.carryOut(ctx, s, request, o.run); err != nil || o.run.detach {
		return err
	}
	if !s.local && len(o.stack.Selectors) == 0 {
		if _, err := s.RemoveDriftSchedules(ctx, request.Stacks(), !request.Partial); err != nil {
			return err
		}
	}
	return o.finish(ctx, a, s, request)
}

// prompt returns the next line from the terminal.
func (a *app) prompt(ctx context.Context, question string) string {
	a.sayf("%s", question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // No answer is no.
		answer <- strings.TrimSpace(line)
	}()
	select {
	case line := <-answer:
		return line
	case <-ctx.Done():
		return ""
	}
}
