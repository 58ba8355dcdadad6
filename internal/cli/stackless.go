package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// homeTime bounds the wait of a command for a cluster to say who is to be told of it.
const homeTime = 3 * time.Second

// takeCluster returns a release's name without the CLUSTER: that may stand before it. A context may hold colons and slashes.
func (t *targetFlags) takeCluster(text string) (string, error) {
	at := strings.LastIndex(text, ":")
	if t.bare = t.bare || at < 0 && text != ""; t.bare && (t.prefixed || at >= 0) && !t.flagged() {
		return "", control.Inputf("some releases are named with their cluster and some without: name it for all, or use --cluster")
	} else if at < 0 {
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
	contexts := s.ContextsOf(ctx, t.cluster)
	if err == nil {
		contexts = append(contexts, t.cluster)
	}
	for _, environment := range stackfile.Environments(stackfile.Options{}) {
		for _, entry := range cmp.Or(nearby(ctx, stackfile.Options{Environment: environment}), &stackfile.Resolved{}).Clusters {
			if entry.Name == t.cluster {
				contexts = append(contexts, cmp.Or(entry.KubeContext, entry.Name))
			}
		}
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

func (s *session) notify(receivers []api.Receiver, about *protocol.About) control.Notify {
	notify := control.Notify{Receivers: receivers, About: about, Resends: s.local}
	if !s.local {
		notify.Page = s.ui() // A local link holds a secret, and ends with the command.
	}
	return notify
}

// audience is who is told of some releases, which are all if it names none.
type audience struct {
	control.Notify
	releases []string
}

// audiences returns who is to be told of a change to some releases, for each stack that has one of them. Those are the
// receivers of the stack file at hand, if it is that stack's, and else those that its last deploy has left in the cluster.
func (a *app) audiences(ctx context.Context, s *session, stack *control.Stack) (all []audience) {
	soon, cancel := context.WithTimeout(ctx, homeTime)
	defer cancel()
	findings, _ := s.Inspect(soon, stack.Names(), protocol.QuestionHome) // The command itself says what is wrong with the cluster.
	for _, finding := range findings {
		home := finding.Home
		if home == nil {
			continue
		}
		sameStack := func(other audience) bool {
			return other.About.Stack == home.Stack && other.About.Environment == home.Environment
		}
		if at := slices.IndexFunc(all, sameStack); at >= 0 {
			all[at].releases = append(all[at].releases, finding.ID())
			continue
		}
		resolved := nearby(ctx, stackfile.Options{Environment: home.Environment, Notifies: true, NotifiesIfItCan: true})
		if resolved != nil && resolved.Name == home.Stack {
			home.Receivers = resolved.Notify
			a.warnOf(resolved)
		}
		all = append(all, audience{s.notify(home.Receivers, &home.About), []string{finding.ID()}})
	}
	return all
}

// addAudience has a run with no stack file tell the receivers of its releases' stack. With takesBack, the commit that has
// deployed them last gets a status that says so.
func (a *app) addAudience(ctx context.Context, s *session, request *control.Request, takesBack bool) {
	about := request.About
	for _, notify := range a.audiences(ctx, s, request.Stacks()[0]) {
		if !takesBack {
			notify.About.Commit = ""
		}
		if about == nil || about.Stack == notify.About.Stack {
			request.Notify = notify.Notify
			request.About = cmp.Or(about, notify.About)
		}
	}
}
