package cli

import (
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
		allowLossy    bool
		output        choice
		helm          helmVersionFlag
	)
	cmd := &cobra.Command{
		Use:   "import helmfile|flux|k3s PATH...",
		Short: "Turn another tool's files into a stack file",
		Long: `Read files, directories or "-", and print a stack file that does the same. Whatever
cannot be carried over is listed, and nothing is printed unless --allow-lossy is given.
For Flux, name a cluster's directory: its Kustomizations are followed from there.
For helmfile, give it the output of "helmfile build --embed-values".
Pass --helm-version 4 if the tool runs Helm 4: the stack then does too, with the
defaults that the tool has there.`,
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
			result, err := importer.Import(cmd.Context(), options)
			if err != nil {
				return control.Inputf("%w", err)
			}
			for _, warning := range result.Warnings {
				a.sayf("warning: %s", warning)
			}
			for _, loss := range result.Losses {
				a.sayf("not carried over: %s", loss)
			}
			if len(result.Losses) > 0 && !allowLossy {
				return control.Inputf("%s cannot be carried over; --allow-lossy prints the stack without", count(len(result.Losses), "setting"))
			}
			if err := result.WriteFiles(); err != nil {
				return control.Inputf("%w", err)
			}
			if output.value == formatJSON {
				return a.encode(formatJSON, struct {
					Stack string `json:"stack"`
					importer.Result
				}{string(result.YAML), result})
			}
			err = report.YAML(a.stdout, string(result.YAML))
			return err
		},
	}
	cmd.Flags().StringVar(&options.Name, "name", "", "the stack's name (default: the tool's)")
	cmd.Flags().StringVar(&options.HelmfileEnvironment, "helmfile-environment", "", "helmfile: the environment that it was built for, whose kube context the stack gets")
	cmd.Flags().StringVar(&options.ManifestsDir, "manifests-dir", "", "flux: write the objects that no file has as Flux builds them into this `directory`")
	cmd.Flags().StringArrayVar(&sources, "source", nil, "flux: where a source is checked out, as `[NAMESPACE/]NAME=DIR`")
	cmd.Flags().StringArrayVar(&vars, "var", nil, "flux: a variable, as `NAME[=VALUE]`; without a value, each deploy must give one")
	cmd.Flags().BoolVar(&allowLossy, "allow-lossy", false, "print the stack even if something cannot be carried over")
	helm.add(cmd, "the version of Helm that the tool runs, and that the stack gets")
	output.value = formatYAML
	output.add(cmd, "output", "o", "the stack file itself, or JSON that holds it with the losses", formatYAML, formatJSON)
	return cmd
}
