package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// takeCluster returns a release's name without the CLUSTER: that may stand before it. A context may hold colons and slashes.
func (t *targetFlags) takeCluster(text string) (string, error) {
	at := strings.LastIndex(text, ":")
	if at < 0 {
		return text, nil
	}
	if cluster := text[:at]; cluster == "" || cluster != t.cluster && (t.prefixed || t.flagged()) {
		return "", control.Inputf("%s does not name the cluster %q, as the rest of the command does: name one cluster", text, t.cluster)
	} else if t.kube.context != "" && t.kube.context != cluster {
		return "", control.Inputf("%s names its cluster: leave that or --kube-context out", text)
	}
	t.cluster, t.prefixed = text[:at], true
	return text[at+1:], nil
}

// releaseArgument reads [CLUSTER:]NAMESPACE/NAME, or a name in the default namespace.
func releaseArgument(text string, t *targetFlags) (api.Release, error) {
	text, err := t.takeCluster(text)
	if err != nil {
		return api.Release{}, err
	}
	release := api.Release{Name: text}
	if namespace, name, ok := strings.Cut(text, "/"); ok {
		release.Namespace, release.Name = namespace, name
	} else {
		release.Namespace = t.defaultNamespace()
	}
	if err := release.Validate(); err != nil {
		return release, control.Inputf("%w", err)
	}
	return release, nil
}

// target resolves the one cluster of a command that has no stack file. In local mode, tables name a cluster as its
// environment does, which need not be the name of its context.
func (s *session) target(ctx context.Context, t *targetFlags) (protocol.Cluster, error) {
	cluster, err := s.Cluster(t.cluster, "")
	if !s.local || t.cluster == "" {
		return cluster, err
	}
	contexts := append(s.ContextsOf(ctx, t.cluster), stackfile.Contexts(stackfile.Options{}, t.cluster)...)
	if err == nil {
		contexts = append(contexts, t.cluster)
	}
	switch contexts = slices.Compact(slices.Sorted(slices.Values(contexts))); len(contexts) {
	case 0:
		return cluster, fmt.Errorf("%w; where a stack file has its own name for a cluster, write the context's in its place", err)
	case 1:
		return s.Cluster(t.cluster, contexts[0])
	}
	const several = "%s may be any of the contexts %s: write NAMESPACE/NAME alone, and choose one with --kube-context"
	return cluster, control.Inputf(several, t.cluster, strings.Join(contexts, ", "))
}

// nearby reads the structure of a stack file, by default the one in the working directory. It returns nil if there is no sound one.
func nearby(ctx context.Context, options stackfile.Options) *stackfile.Resolved {
	options.Path, options.StructureOnly = cmp.Or(options.Path, stackfile.DefaultPath), true
	resolved, err := stackfile.Load(ctx, options)
	if err != nil {
		return nil
	}
	return resolved
}

// only returns the stack of the one release that an argument names.
func (s *session) only(ctx context.Context, argument string, t *targetFlags) (*control.Stack, error) {
	release, err := releaseArgument(argument, t)
	if err != nil {
		return nil, err
	}
	cluster, err := s.target(ctx, t)
	return &control.Stack{Target: cluster, Stack: api.Stack{Releases: []api.Release{release}}}, err
}

// single returns the request to do an operation to one release, with no stack file.
func single(operation api.Operation, stack *control.Stack) control.Request {
	return control.Request{Operation: operation, Origin: ci.Origin(), Waves: []control.Wave{{Stacks: []*control.Stack{stack}}}}
}
