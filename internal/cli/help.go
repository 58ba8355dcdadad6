package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// flagGroups follow a command's own flags in its help, as they say where it works and not what it does.
var flagGroups = []struct {
	title string
	has   func(name string) bool
}{
	{"Flags for Temporal", func(name string) bool {
		return slices.Contains([]string{"profile", "state-dir", "ui-port", "ui-url", "worker-timeout", "lease-duration"}, name)
	}},
	{"Flags for the cluster, in local mode", func(name string) bool {
		return name == "kubeconfig" || strings.HasPrefix(name, "kube-") && name != "kube-version"
	}},
}

const helpWidth = 80

func groupFlags(root *cobra.Command) {
	cobra.AddTemplateFunc("grouped", func(flags *pflag.FlagSet) string {
		sets := make([]pflag.FlagSet, len(flagGroups)+1)
		flags.VisitAll(func(flag *pflag.Flag) {
			at := 0
			for i, group := range flagGroups {
				if group.has(flag.Name) {
					at = i + 1
				}
			}
			sets[at].SortFlags = true
			sets[at].AddFlag(flag)
		})
		text := sets[0].FlagUsagesWrapped(helpWidth)
		for i, group := range flagGroups {
			text += protocol.Labelled("\n"+group.title+":\n", sets[i+1].FlagUsagesWrapped(helpWidth))
		}
		return text
	})
	root.SetUsageTemplate(strings.NewReplacer(
		".LocalFlags.FlagUsages", "grouped .LocalFlags", ".InheritedFlags.FlagUsages", "grouped .InheritedFlags",
	).Replace(root.UsageTemplate()))
}
