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
	stack     stackFlags
	target    targetFlags
	run       runFlags
	restraint restraintFlags
	yes       bool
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
A release that another stack owns is refused.`,
		Example: `  helmflow destroy
  helmflow destroy -e preview --yes`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.stack.add(cmd)
	o.target.add(cmd)
	o.run.add(cmd)
	o.restraint.add(cmd)
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	return cmd
}

func (o *destroyOptions) do(ctx context.Context, a *app) error {
	o.stack.StructureOnly, o.stack.Notifies = true, true
	resolved, err := a.load(ctx, o.stack, &o.target)
	if err != nil {
		return err
	}
	if !o.yes && (o.stack.Path == "-" || !term.IsTerminal(int(os.Stdin.Fd()))) {
		return control.Inputf("destroy asks before it uninstalls, and there is no terminal to ask on; add --yes")
	}
	s, request, err := a.connectFor(ctx, &o.target, resolved, api.OperationUninstall)
	if err != nil {
		return err
	}
	defer s.close()
	if request.Selection = selection(o.stack, resolved, ""); !o.yes {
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
	return a.carryOut(ctx, s, request, o.run)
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
