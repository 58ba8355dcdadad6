package cli

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// stackFlags say which stack file to read, and which part of it.
type stackFlags struct{ stackfile.Options }

func (f *stackFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.Path, "file", "f", stackfile.DefaultPath, `stack file, or "-" for standard input`)
	flags.StringVarP(&f.Environment, "environment", "e", "", "environment of the stack file")
	flags.StringArrayVarP(&f.Selectors, "selector", "l", nil, "only the releases that match, such as tier=backend or name=api; may be repeated")
	flags.BoolVar(&f.IncludeNeeds, "include-needs", false, "also the releases that the selected ones need")
	flags.StringArrayVar(&f.Vars, "var", nil, "NAME=VALUE, one of the stack's variables; may be repeated")
	_ = cmd.MarkFlagFilename("file", "yaml", "yml") // The flag exists.
}

func (f *stackFlags) addOverrides(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.Overrides.Values, "values", nil, "RELEASE:FILE, a values file for one release")
	flags.StringArrayVar(&f.Overrides.Set, "set", nil, "RELEASE:KEY=VALUE, as Helm's --set")
	flags.StringArrayVar(&f.Overrides.SetString, "set-string", nil, "RELEASE:KEY=VALUE, as Helm's --set-string")
	flags.StringArrayVar(&f.Overrides.SetFile, "set-file", nil, "RELEASE:KEY=FILE, as Helm's --set-file")
}

// load reads the stack file. With environments, --cluster narrows it to one of the environment's.
func (a *app) load(ctx context.Context, f stackFlags, t *targetFlags) (*stackfile.Resolved, error) {
	f.Stdin, f.KnownRepository, f.DefaultNamespace = a.stdin, pack.KnownRepository, t.defaultNamespace()
	if f.Path == "-" {
		f.Stdin = a.stackFromStdin()
	}
	if f.Environment != "" {
		// The current context says nothing about an environment's clusters.
		f.DefaultNamespace = t.kube.defaultNamespace("", false)
	}
	resolved, err := stackfile.Load(ctx, f.Options)
	if err != nil {
		return nil, err
	}
	a.warnOf(resolved)
	for _, cluster := range resolved.Clusters {
		if _, known := a.workerKeys.LoadOrStore(cluster.Name, cluster.WorkerKey); known && cluster.WorkerKey != "" {
			a.workerKeys.Store(cluster.Name, cluster.WorkerKey)
		}
	}
	switch {
	case resolved.Environment == "":
		resolved.Clusters[0].Name = t.cluster
		return resolved, nil
	case t.kube.context != "" || t.kube.server != "":
		return nil, control.Inputf("the environment %s names its clusters' contexts; use --cluster to pick one, not --kube-context or --kube-apiserver", resolved.Environment)
	case t.cluster == "":
		return resolved, nil
	}
	var names []string
	for _, cluster := range resolved.Clusters {
		if cluster.Name == t.cluster {
			resolved.Clusters, resolved.Partial = []stackfile.Cluster{cluster}, resolved.Partial || len(resolved.Clusters) > 1
			return resolved, nil
		}
		names = append(names, cluster.Name)
	}
	return nil, control.Inputf("the environment %s has no cluster %q; it has %s", resolved.Environment, t.cluster, strings.Join(names, ", "))
}

func (a *app) warnOf(resolved *stackfile.Resolved) {
	for _, warning := range resolved.Warnings {
		a.sayf("Warning: %s", warning)
	}
}

// stackFromStdin lets a command read its stack for several environments.
func (a *app) stackFromStdin() io.Reader {
	seen := bytes.NewReader(a.stackText.Bytes())
	return io.MultiReader(seen, io.TeeReader(a.stdin, &a.stackText))
}

// packCharts replaces the paths of local charts by their content.
func packCharts(ctx context.Context, resolved *stackfile.Resolved) error {
	for i := range resolved.Clusters {
		stack := &resolved.Clusters[i].Stack
		stack.Releases, stack.Repositories = slices.Clone(stack.Releases), slices.Clone(stack.Repositories)
		if err := pack.Prepare(ctx, stack); err != nil {
			return control.Inputf("%w", err)
		}
	}
	return nil
}

// request groups the stack's clusters into waves.
func (s *session) request(resolved *stackfile.Resolved, operation api.Operation) (control.Request, error) {
	request := control.Request{Operation: operation, Settings: resolved.Settings(), Origin: ci.Origin()}
	request.Notify = s.notify(resolved.Notify, nil)
	request.Partial = resolved.Partial
	taken := map[string]string{}
	for _, cluster := range resolved.Clusters {
		target, err := s.Cluster(cluster.Name, cluster.KubeContext)
		if err != nil {
			return request, err
		}
		if other, ok := taken[target.ID]; ok {
			return request, control.Inputf("the clusters %s and %s are both the context %s", other, cluster.Name, target.Context)
		}
		taken[target.ID] = cluster.Name
		if len(request.Waves) == 0 || request.Waves[len(request.Waves)-1].Number != cluster.Wave {
			request.Waves = append(request.Waves, control.Wave{Number: cluster.Wave, NeedsApproval: slices.Contains(resolved.Approval.Waves, cluster.Wave)})
		}
		wave := &request.Waves[len(request.Waves)-1]
		cluster.Stack.Notify = resolved.Lasting
		wave.Stacks = append(wave.Stacks, &control.Stack{Stack: cluster.Stack, Target: target, Namespaces: cluster.Namespaces, Adopters: cluster.Adopters})
		wave.MaxParallel = resolved.Budget.Parallel(len(wave.Stacks))
	}
	return request, nil
}

// connectFor connects, and makes the request for an operation on a loaded stack. The caller closes the session.
func (a *app) connectFor(
	ctx context.Context, t *targetFlags, resolved *stackfile.Resolved, operation api.Operation,
) (*session, control.Request, error) {
	s, err := a.connect(ctx, t, true)
	if err != nil {
		return nil, control.Request{}, err
	}
	request, err := s.request(resolved, operation)
	if err != nil {
		s.close()
		return nil, control.Request{}, err
	}
	return s, request, nil
}
