package cli

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/importer"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/survey"
	"github.com/helmflow/helmflow/internal/run/control"
)

type importHelmOptions struct {
	importFlags
	kube           kubeFlags
	all, plainHTTP bool
	valuesDir      string
	repos          []string
}

func newImportHelm(a *app) *cobra.Command {
	o := &importHelmOptions{}
	cmd := &cobra.Command{
		Use:   "helm",
		Short: "Turn the Helm releases of a cluster into a stack file",
		Long: `Read the releases of a namespace, or of all, and print a stack file for which a plan
shows no change. Their values go into files. It needs your kubeconfig, and changes nothing.
A record does not say where its chart came from. So each of your Helm repositories,
and each --repo, is tried, and counts only if its chart renders the same.`,
		Example: `  helmflow import helm -A --name platform > helmflow.yaml
  helmflow import helm -n shop --repo oci://registry.example.com/charts > helmflow.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	flags := cmd.Flags()
	o.add(cmd)
	flags.Lookup("name").Usage = "the stack's name (default: the namespace's, or helm with -A)"
	o.kube.add(flags)
	flags.StringVarP(&o.kube.namespace, "namespace", "n", "", "namespace whose releases are read")
	flags.BoolVarP(&o.all, "all-namespaces", "A", false, "read the releases of all namespaces")
	flags.StringVar(&o.valuesDir, "values-dir", "values", "write each release's values into this `directory`")
	flags.StringArrayVar(&o.repos, "repo", nil, "also look for charts under this oci:// or https:// `URL`; may be repeated")
	flags.BoolVar(&o.plainHTTP, "plain-http", false, "reach the registries of --repo without TLS")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	return cmd
}

func (o *importHelmOptions) do(ctx context.Context, a *app) error {
	options, err := o.survey()
	if err != nil {
		return err
	}
	imported := importer.Options{Tool: importer.Helm, ValuesDir: o.valuesDir}
	o.name = cmp.Or(o.name, options.Namespace, importer.Helm)
	taken, err := options.HasStack(ctx, o.name)
	if taken { // Its releases would be the new file's orphans.
		return control.Inputf("the cluster has a stack named %s already: choose another name with --name", o.name)
	} else if err == nil {
		imported.Installed, err = survey.Releases(ctx, options)
	}
	if err != nil && fault.Classify(err).Class == fault.ClassTransient {
		return control.Unreachablef("%w", err)
	} else if err != nil {
		return err
	}
	return o.carryOut(ctx, a, imported)
}

func (o *importHelmOptions) survey() (options survey.Options, err error) {
	for _, address := range o.repos {
		if scheme, _, _ := strings.Cut(address, "://"); !slices.Contains([]string{"oci", "https", "http"}, scheme) {
			return options, control.Inputf("--repo takes a URL: write oci://HOST/PATH or https://HOST/PATH")
		}
		if pack.Redact(address) != address {
			return options, control.Inputf("--repo takes no credentials: give them to helm repo add, or to helm registry login")
		}
		plain := o.plainHTTP && strings.HasPrefix(address, "oci://")
		options.Repositories = append(options.Repositories, api.Repository{URL: address, Access: api.Access{PlainHTTP: plain}})
	}
	added, err := pack.HelmRepositories()
	if err != nil {
		return options, control.Inputf("%w", err)
	}
	if options.Repositories = append(options.Repositories, added...); !o.all {
		options.Namespace = o.kube.defaultNamespace("", true)
	}
	if options.Driver, err = record.NewDriver(os.Getenv("HELM_DRIVER")); err != nil {
		return options, control.Inputf("%w", err)
	}
	config, err := o.kube.restConfig("")
	if err == nil {
		options.Cluster, err = kube.New(config, nil)
	}
	return options, err
}
