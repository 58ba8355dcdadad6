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
	if t.kube.context != "" && !t.prefixed && !t.flagged() {
		t.cluster = "" // The flag wins over the setting.
	}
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
	if err != nil {
		return nil, err
	}
	stack := &control.Stack{Target: cluster, Stack: api.Stack{Releases: []api.Release{release}}}
	return stack, s.locate(ctx, stack, t)
}

// onlyToChange is only, but also refuses a CLUSTER: of which nothing shows that it means the context of that name.
func (s *session) onlyToChange(ctx context.Context, argument string, t *targetFlags) (*control.Stack, error) {
	stack, err := s.only(ctx, argument, t)
	if err != nil || !t.tookContext(stack.Target) || len(stackfile.Contexts(stackfile.Options{}, t.cluster)) > 0 {
		return stack, err
	}
	found := stack.Homes[0]
	if found.Revision == 0 || found.Home != nil && found.Home.Cluster != "" {
		return stack, nil
	}
	const unsure = "no stack calls the context %s by that name in the records of %s, so %[1]s: may mean another; " +
		"choose the context, as in: helmflow status %[3]s"
	return nil, control.Inputf(unsure, t.cluster, found.ID(), stack.Target.Address(stack.Releases[0]))
}

// locate gives releases that a person has named both their namespaces, and refuses those of another cluster. If the cluster
// does not answer, the names stand as they are, unless their CLUSTER: is in doubt.
func (s *session) locate(ctx context.Context, stack *control.Stack, t *targetFlags) error {
	findings, err := s.askSoon(ctx, stack, protocol.QuestionFind)
	stack.Homes = append([]protocol.Finding{}, findings...)
	for i, found := range findings {
		err = cmp.Or(err, control.FindingError(found))
		release := &stack.Releases[i]
		release.Namespace, release.StorageNamespace = found.Namespace, found.StorageNamespace
		if found.Home != nil && t.mistakes(stack.Target, found.Home.Cluster) {
			return otherCluster(stack.Target, found.Home.Cluster, *release)
		}
	}
	if !t.tookContext(stack.Target) {
		return nil
	}
	return err
}

// tookContext reports whether a CLUSTER: has led to the context of that name, which a stack file may have meant for another.
func (t *targetFlags) tookContext(cluster protocol.Cluster) bool {
	return t.prefixed && cluster.Context == t.cluster
}

// mistakes reports whether such a context holds a release whose stack has another name for it.
func (t *targetFlags) mistakes(cluster protocol.Cluster, name string) bool {
	return t.tookContext(cluster) && name != "" && name != t.cluster
}

func otherCluster(cluster protocol.Cluster, name string, release api.Release) error {
	const other = "the context %s is the cluster %s to %s, so %[1]s: may mean another; choose the context, as in: helmflow status %[4]s"
	return control.Inputf(other, cluster.Context, name, release.ID(), cluster.Address(release))
}

// single returns the request to do an operation to one release, with no stack file.
func single(operation api.Operation, stack *control.Stack) control.Request {
	return control.Request{Operation: operation, Origin: ci.Origin(), Waves: []control.Wave{{Stacks: []*control.Stack{stack}}}}
}
