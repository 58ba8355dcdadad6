package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/spf13/cobra"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/release/offline"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
)

type templateOptions struct {
	stack                  stackFlags
	target                 targetFlags
	output                 choice
	lock, dir, kubeVersion string
	apiVersions            []string
	showSecrets            bool
}

func newTemplate(a *app) *cobra.Command {
	var o templateOptions
	cmd := &cobra.Command{
		Use:   "template",
		Short: "Render a stack, with no cluster",
		Long: `Print the objects that an install of the stack would apply, as "helm template" does
for one chart. It needs no cluster, no Temporal and no key. Secrets are masked, and
what only a cluster knows is named on standard error.`,
		Example: `  helmflow template -e production --var tag=1.4.2
  helmflow template -e production --output-dir rendered --kube-version 1.34`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.stack.add(cmd)
	o.stack.addOverrides(cmd)
	o.output.value = formatYAML
	o.output.add(cmd, "output", "o", "the objects themselves, or JSON that holds them by release", formatYAML, formatJSON)
	flags := cmd.Flags()
	flags.StringVarP(&o.target.kube.namespace, "namespace", "n", "", "namespace of releases that name none")
	flags.StringVar(&o.target.cluster, "cluster", "", "only this cluster of the environment")
	flags.StringVar(&o.lock, "lock", "", "use exactly the charts and the variables of this lock file")
	flags.StringVar(&o.dir, "output-dir", "", "write a file for each object into this folder, in place of those of the last time")
	flags.StringVar(&o.kubeVersion, "kube-version", "", "version of Kubernetes that templates see (default: the one that helmflow is built for)")
	flags.StringSliceVarP(&o.apiVersions, "api-versions", "a", nil, "APIs that templates see beside the built-in ones, such as monitoring.coreos.com/v1")
	flags.BoolVar(&o.showSecrets, "show-secrets", false, "mask nothing, and leave random values as they are")
	return cmd
}

func (o *templateOptions) capabilities() (render.Capabilities, error) {
	text := o.kubeVersion
	if text == "" {
		text = strings.Replace(moduleVersion("k8s.io/client-go"), "v0.", "v1.", 1)
	}
	version, err := semver.NewVersion(text)
	if err != nil {
		return render.Capabilities{}, control.Inputf("--kube-version: %q is not a version: write 1.34 or 1.34.3", text)
	}
	return render.Capabilities{
		Version: "v" + version.String(), Major: strconv.FormatUint(version.Major(), 10), Minor: strconv.FormatUint(version.Minor(), 10),
		APIVersions: slices.Concat(chartutil.DefaultVersionSet, o.apiVersions),
	}, nil
}

func (o *templateOptions) do(ctx context.Context, a *app) error {
	capabilities, err := o.capabilities()
	if err != nil {
		return err
	}
	if o.dir != "" {
		if err := offline.CheckTree(o.dir); err != nil {
			return control.Inputf("--output-dir: %w", err)
		}
	}
	here := offline.New(offline.Options{Capabilities: capabilities, ShowSecrets: o.showSecrets})
	defer here.Close()
	here.Warm()
	o.stack.Offline, o.stack.StandIns = true, true
	resolved, _, err := a.loadLocked(ctx, o.stack, &o.target, o.lock)
	if err != nil {
		return err
	}
	releases := []offline.Rendered{}
	for _, cluster := range resolved.Clusters {
		cluster.Stack.Releases = present(cluster.Stack.Releases)
		releases = append(releases, here.Render(ctx, cluster.Stack, cluster.Sources)...)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if o.dir != "" {
		if err := offline.WriteTree(o.dir, resolved.Environment, releases, len(o.stack.Selectors) == 0); err != nil {
			return control.Inputf("--output-dir: %w", err)
		}
	}
	if o.output.value == formatJSON {
		err = a.encode(formatJSON, struct {
			Stack       string             `json:"stack"`
			Environment string             `json:"environment,omitempty"`
			KubeVersion string             `json:"kubeVersion"`
			Releases    []offline.Rendered `json:"releases"`
		}{resolved.Name, resolved.Environment, capabilities.Version, releases})
	} else if o.dir == "" {
		err = a.printObjects(releases)
	}
	if err != nil {
		return err
	}
	return exitWith(a.concludeTemplate(releases, capabilities.Version))
}

func renderedName(r offline.Rendered) string {
	return strings.TrimPrefix(r.Cluster+":"+r.Namespace+"/"+r.Name, ":")
}

func (a *app) printObjects(releases []offline.Rendered) error {
	for _, r := range releases {
		var text strings.Builder
		for _, object := range r.Objects {
			text.WriteString("---\n# Release: " + renderedName(r) + "\n" + object.Text())
		}
		if err := report.YAML(a.stdout, text.String()); err != nil {
			return err
		}
	}
	return nil
}

// concludeTemplate names all that the objects do not tell, and returns the exit code.
func (a *app) concludeTemplate(releases []offline.Rendered, kubeVersion string) (code int) {
	objects, missing := 0, 0
	for _, r := range releases {
		name := renderedName(r)
		for _, unknown := range r.Unknown {
			a.sayf("%s: not known here: %s", name, unknown)
		}
		for _, warning := range r.Warnings {
			a.sayf("%s: warning: %s", name, warning)
		}
		switch objects += len(r.Objects); {
		case r.Unrendered != "":
			a.sayf("%s: not rendered, as it needs a cluster: %s", name, r.Unrendered)
		case r.Error == "":
			continue
		case r.Unreachable && code != exitFailed:
			a.sayf("%s: error: %s", name, r.Error)
			code = exitUnreachable
		default:
			a.sayf("%s: error: %s", name, r.Error)
			code = exitFailed
		}
		missing++
	}
	text := fmt.Sprintf("Rendered %s of %s, as an install on Kubernetes %s", count(objects, "object"), count(len(releases)-missing, "release"), kubeVersion)
	if missing > 0 {
		text += fmt.Sprintf("; %d not rendered", missing)
	}
	a.sayf("%s", text)
	return code
}
