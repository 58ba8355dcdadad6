package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/internal/report"
)

// version is set by the linker in a release build.
var version string

// moduleVersion returns the version of a module that is built in, or with no path of helmflow itself.
func moduleVersion(path string) string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	for _, module := range info.Deps {
		if module.Path == path {
			return module.Version
		}
	}
	return info.Main.Version
}

func currentVersion() string { return cmp.Or(version, moduleVersion("")) }

func newVersion(a *app) *cobra.Command {
	var output choice
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the versions of helmflow and of the Helm and Temporal in it",
		Example: `  helmflow version -o json`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version  string `json:"version"`
				Helm     string `json:"helm"`
				Helm4    string `json:"helm4"`
				Temporal string `json:"temporal"`
				Go       string `json:"go"`
			}{currentVersion(), moduleVersion("helm.sh/helm/v3"), moduleVersion("helm.sh/helm/v4"), moduleVersion("go.temporal.io/server"), runtime.Version()}
			return a.print(output, v, func() error {
				return report.Lines(a.stdout, fmt.Sprintf("helmflow %s (Helm %s and %s, Temporal %s, %s)", v.Version, v.Helm, v.Helm4, v.Temporal, v.Go))
			})
		},
	}
	output.addOutput(cmd)
	return cmd
}
