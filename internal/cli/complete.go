package cli

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

const (
	// completionTime bounds the wait for Temporal while somebody types, and offeredRuns those that are offered.
	completionTime = 3 * time.Second
	offeredRuns    = 20
)

// offers returns the words that may come next in a command whose flags so far have been read.
type offers func(*cobra.Command) []string

func (o offers) complete(directive cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return slices.Compact(o(cmd)), directive | cobra.ShellCompDirectiveNoFileComp
	}
}

// addCompletion goes by a command's flags, and by the arguments that its usage names.
func (a *app) addCompletion(cmd *cobra.Command) {
	for flag, offer := range map[string]offers{
		"environment": environments, "from": environments, "cluster": clusters, "release": releases, "run": a.runs,
		"selector": func(cmd *cobra.Command) []string {
			return releaseWords(cmd, func(r api.Release) string { return "name=" + r.Name })
		},
	} {
		if cmd.Flags().Lookup(flag) != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag, offer.complete(0)) // The flag exists.
		}
	}
	if cmd.Flags().Lookup("var") != nil {
		_ = cmd.RegisterFlagCompletionFunc("var", offers(variables).complete(cobra.ShellCompDirectiveNoSpace))
	}
	takesRun, takesRelease := strings.Contains(strings.Replace(cmd.Use, "--run RUN", "", 1), "RUN"), strings.Contains(cmd.Use, "NAMESPACE/NAME")
	if !takesRun && !takesRelease {
		return
	}
	cmd.ValidArgsFunction = offers(func(cmd *cobra.Command) (words []string) {
		if takesRun {
			words = a.runs(cmd)
		}
		if takesRelease {
			words = append(words, releases(cmd)...)
		}
		return words
	}).complete(cobra.ShellCompDirectiveKeepOrder)
}

func given(cmd *cobra.Command, name string) string {
	if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed {
		return flag.Value.String()
	}
	return os.Getenv("HELMFLOW_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
}

func fileOf(cmd *cobra.Command) stackfile.Options {
	path := stackfile.DefaultPath
	if flag := cmd.Flags().Lookup("file"); flag != nil && flag.Value.String() != "-" {
		path = flag.Value.String()
	}
	return stackfile.Options{Path: path}
}

func environments(cmd *cobra.Command) []string { return stackfile.Environments(fileOf(cmd)) }

// entries returns the clusters of the environment that the command names, or else of all.
func entries(cmd *cobra.Command) (all []stackfile.Cluster) {
	names, options := environments(cmd), fileOf(cmd)
	if chosen := given(cmd, "environment"); chosen != "" || len(names) == 0 {
		names = []string{chosen}
	}
	for _, name := range names {
		options.Environment, options.DefaultNamespace = name, (&kubeFlags{namespace: given(cmd, "namespace")}).defaultNamespace("", name == "")
		if resolved := nearby(cmd.Context(), options); resolved != nil {
			all = append(all, resolved.Clusters...)
		}
	}
	return all
}

func clusters(cmd *cobra.Command) (names []string) {
	for _, cluster := range entries(cmd) {
		names = append(names, cluster.Name)
	}
	if given(cmd, "environment") == "" {
		raw, _ := (&kubeFlags{kubeconfig: given(cmd, "kubeconfig")}).loader("").RawConfig() // Then it offers none.
		names = slices.AppendSeq(names, maps.Keys(raw.Contexts))
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func releases(cmd *cobra.Command) []string { return releaseWords(cmd, api.Release.ID) }

func releaseWords(cmd *cobra.Command, word func(api.Release) string) (words []string) {
	for _, cluster := range entries(cmd) {
		for _, release := range cluster.Stack.Releases {
			words = append(words, word(release))
		}
	}
	slices.Sort(words)
	return words
}

func variables(cmd *cobra.Command) (words []string) {
	for _, name := range stackfile.Variables(fileOf(cmd)) {
		words = append(words, name+"=")
	}
	return words
}

func (a *app) runs(cmd *cobra.Command) (ids []string) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
	defer cancel()
	flags := &targetFlags{temporalFlags: temporalFlags{profile: given(cmd, "profile"), stateDir: given(cmd, "state-dir")}}
	s, err := a.connect(ctx, flags, false)
	if err != nil {
		return nil
	}
	defer s.close()
	runs, _ := s.Runs(ctx, control.Filter{Limit: offeredRuns}) // Then it offers none.
	for _, run := range runs {
		ids = append(ids, cobra.CompletionWithDesc(run.ID, protocol.Joined(" ", string(run.Operation), run.Environment, string(run.Phase))))
	}
	return ids
}
