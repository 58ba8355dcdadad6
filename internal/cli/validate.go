package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/offline"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/stackfile"
)

type validateOptions struct {
	stack  stackFlags
	target targetFlags
	output choice
	policy string
}

func newValidate(a *app) *cobra.Command {
	var o validateOptions
	cmd := &cobra.Command{
		Use:   "validate",
		Short: "Check a stack file, with no cluster",
		Long: `Check a stack file, its values files and the syntax of its local charts, and list every
fault with its file and line. It needs no cluster, no SOPS key and no secret variable.
"helmflow template" goes further, and renders the charts.
With -o yaml or -o json it prints the resolved stack, with secrets masked.`,
		Example: `  helmflow validate
  helmflow validate -e production -o yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.stack.add(cmd)
	o.stack.addOverrides(cmd)
	o.output.addOutput(cmd)
	cmd.Flags().StringVar(&o.policy, "policy", "", "check this policy of a worker, and no stack file")
	cmd.Flags().StringVarP(&o.target.kube.namespace, "namespace", "n", "", "namespace of releases that name none")
	return cmd
}

func (o *validateOptions) do(ctx context.Context, a *app) error {
	if o.policy != "" {
		return a.validatePolicy(o.policy, o.output)
	}
	o.stack.Offline = true
	resolved, err := a.load(ctx, o.stack, &o.target)
	if err != nil {
		return err
	}
	masked := resolved.Masked()
	if err := packAndParse(ctx, resolved); err != nil {
		return err
	}
	return a.print(o.output, masked, func() error {
		text := fmt.Sprintf("The stack %s is valid: %s", resolved.Name, count(len(resolved.Clusters[0].Stack.Releases), "release"))
		if resolved.Environment != "" {
			text += fmt.Sprintf(" on %s of %s", count(len(resolved.Clusters), "cluster"), resolved.Environment)
		}
		if window, _ := outlook(resolved.Windows); resolved.Windows != nil {
			text += "\nNow " + window
		}
		return report.Lines(a.stdout, text)
	})
}

var parseError = regexp.MustCompile(`(?s)^parse error at \([^/]+/(.+?):(\d+)\): (.*)`)

// packAndParse checks the local charts, each once for every way in which it is used.
func packAndParse(ctx context.Context, resolved *stackfile.Resolved) error {
	var paths []string
	for _, stack := range stacksOf(resolved) {
		for _, release := range stack.Releases {
			paths = append(paths, release.Chart.Path)
		}
	}
	if err := packCharts(ctx, resolved); err != nil {
		return err
	}
	var local []api.Release
	var folders []string
	seen := map[string]bool{}
	for _, stack := range stacksOf(resolved) {
		for _, release := range stack.Releases {
			path := paths[0]
			key := fmt.Sprint(path, release.HelmVersion)
			if _, err := os.Stat(filepath.Join(path, "charts")); err == nil {
				key += release.ID() // Its values choose the subcharts.
			}
			if paths = paths[1:]; path != "" && !seen[key] {
				seen[key], local, folders = true, append(local, release), append(folders, path)
			}
		}
	}
	capabilities, err := new(templateOptions).capabilities()
	if err != nil {
		return err
	}
	here := offline.New(offline.Options{Capabilities: capabilities})
	defer here.Close()
	var faults stackfile.Faults
	for i, err := range here.Parse(ctx, local) {
		if fault := templateFault(folders[i], err); err != nil && !slices.Contains(faults, fault) {
			faults = append(faults, fault)
		}
	}
	if faults == nil {
		return nil
	}
	return faults
}

func templateFault(chart string, err error) stackfile.Fault {
	if dir, dirErr := os.Getwd(); dirErr == nil {
		chart = strings.TrimPrefix(chart, dir+string(filepath.Separator))
	}
	fault := stackfile.Fault{File: chart, Message: fmt.Sprint(err)}
	if at := parseError.FindStringSubmatch(fault.Message); at != nil {
		fault.File, fault.Message = filepath.Join(chart, at[1]), "the template does not parse: "+at[3]
		fault.Line, _ = strconv.Atoi(at[2]) // It has only digits.
	}
	return fault.Printable()
}

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
