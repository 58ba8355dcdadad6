package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/internal/report"
)

type validateOptions struct {
	stack  stackFlags
	target targetFlags
	output choice
}

func newValidate(a *app) *cobra.Command {
	var o validateOptions
	cmd := &cobra.Command{
		Use:   "validate",
		Short: "Check a stack file, with no cluster",
		Long: `Check a stack file, its values files and its local charts, and list every fault
with its file and line. It needs no cluster, no SOPS key and no secret variable.
With -o yaml or -o json it prints the resolved stack, with secrets masked.`,
		Example: `  helmflow validate
  helmflow validate -e production -o yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.stack.add(cmd)
	o.stack.addOverrides(cmd)
	o.output.addOutput(cmd)
	cmd.Flags().StringVarP(&o.target.kube.namespace, "namespace", "n", "", "namespace of releases that name none")
	return cmd
}

func (o *validateOptions) do(ctx context.Context, a *app) error {
	o.stack.Offline = true
	resolved, err := a.load(ctx, o.stack, &o.target)
	if err != nil {
		return err
	}
	masked := resolved.Masked()
	if err := packCharts(ctx, resolved); err != nil {
		return err
	}
	return a.print(o.output, masked, func() error {
		text := fmt.Sprintf("The stack %s is valid: %s", resolved.Name, count(len(resolved.Clusters[0].Stack.Releases), "release"))
		if resolved.Environment != "" {
			text += fmt.Sprintf(" on %s of %s", count(len(resolved.Clusters), "cluster"), resolved.Environment)
		}
		return report.Lines(a.stdout, text)
	})
}

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
