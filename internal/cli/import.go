package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/internal/importer"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
)

func newImport(a *app) *cobra.Command {
	var (
		options       importer.Options
		sources, vars []string
		f             importFlags
		helm          helmVersionFlag
	)
	cmd := &cobra.Command{
		Use:   "import helmfile|flux|k3s PATH...",
		Short: "Turn another tool's files, or a cluster's releases, into a stack file",
		Long: `Read files, directories or "-", and print a stack file that does the same. Whatever
cannot be carried over is listed, and nothing is printed unless --allow-lossy is given.
For Flux, name a cluster's directory: its Kustomizations are followed from there.
For helmfile, give it the output of "helmfile build --embed-values".
Pass --helm-version 4 if the tool runs Helm 4: the stack then does too, with the
defaults that the tool has there. For releases of Helm itself, see "helmflow import helm".`,
		Example: `  helmflow import flux clusters/production --manifests-dir manifests > helmflow.yaml
  helmflow import k3s --helm-version 4 /var/lib/rancher/k3s/server/manifests
  helmfile build --embed-values | helmflow import helmfile - | helmflow deploy -f -`,
		Args:      cobra.MinimumNArgs(2),
		ValidArgs: []string{importer.Helmfile, importer.Flux, importer.K3s},
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Tool, options.Paths, options.Stdin, options.HelmVersion = args[0], args[1:], a.stdin, helm.version()
			options.Sources, options.Vars = map[string]string{}, map[string]*string{}
			for _, source := range sources {
				name, dir, _ := strings.Cut(source, "=")
				options.Sources[name] = dir
			}
			for _, variable := range vars {
				name, value, given := strings.Cut(variable, "=")
				if options.Vars[name] = nil; given {
					options.Vars[name] = &value
				}
			}
			return f.carryOut(cmd.Context(), a, options)
		},
	}
	f.add(cmd)
	cmd.Flags().StringVar(&options.HelmfileEnvironment, "helmfile-environment", "", "helmfile: the environment that it was built for, whose kube context the stack gets")
	cmd.Flags().StringVar(&options.ManifestsDir, "manifests-dir", "", "flux: write the objects that no file has as Flux builds them into this `directory`")
	cmd.Flags().StringArrayVar(&sources, "source", nil, "flux: where a source is checked out, as `[NAMESPACE/]NAME=DIR`")
	cmd.Flags().StringArrayVar(&vars, "var", nil, "flux: a variable, as `NAME[=VALUE]`; without a value, each deploy must give one")
	helm.add(cmd, "the version of Helm that the tool runs, and that the stack gets")
	cmd.AddCommand(newImportHelm(a))
	return cmd
}

// importFlags are those of every import.
type importFlags struct {
	name       string
	allowLossy bool
	output     choice
}

func (f *importFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.name, "name", "", "the stack's name (default: the tool's)")
	cmd.Flags().BoolVar(&f.allowLossy, "allow-lossy", false, "print the stack even if something cannot be carried over")
	f.output.value = formatYAML
	f.output.add(cmd, "output", "o", "the stack file itself, or JSON that holds it with the losses", formatYAML, formatJSON)
}

func (f *importFlags) carryOut(ctx context.Context, a *app, options importer.Options) error {
	options.Name = f.name
	result, err := importer.Import(ctx, options)
	if err != nil {
		return control.Inputf("%w", err)
	}
	for _, warning := range result.Warnings {
		a.sayf("warning: %s", warning)
	}
	for _, loss := range result.Losses {
		a.sayf("not carried over: %s", loss)
	}
	if len(result.Losses) > 0 && !f.allowLossy {
		return control.Inputf("%s cannot be carried over; --allow-lossy prints the stack without", count(len(result.Losses), "setting"))
	}
	if err := result.WriteFiles(); err != nil {
		return control.Inputf("%w", err)
	}
	if f.output.value == formatJSON {
		return a.encode(formatJSON, struct {
			Stack string `json:"stack"`
			importer.Result
		}{string(result.YAML), result})
	}
	return report.YAML(a.stdout, string(result.YAML))
}
