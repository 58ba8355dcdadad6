// Package freeze keeps freezes in the cluster: in one Lease for each namespace that has frozen releases.
package freeze

import (
	"context"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Board is the name of that Lease.
const Board = "helmflow-freeze"

const board lease.Note[[]entry] = Board

// Anchor is a namespace that every cluster has and no tenant may write. A freeze of the whole cluster that lies there
// also covers the namespaces that are created later, for each run that may read it.
const Anchor = metav1.NamespaceSystem

// Scope is a stack on one cluster. Its zero value is that of a command without a stack.
type Scope struct {
	Stack       string `json:"stack,omitempty"`
	Environment string `json:"environment,omitempty"`
	// Cluster is the environment's entry. Several may stand for one real cluster.
	Cluster string `json:"cluster,omitempty"`
}

// ScopeOf returns that of a run.
func ScopeOf(call protocol.Call) Scope {
	scope := Scope{Stack: call.Run.Stack, Environment: call.Run.Environment}
	if scope.Environment != "" {
		scope.Cluster = call.Cluster
	}
	return scope
}

// entry is one freeze, as far as it lies in one namespace.
type entry struct {
	protocol.Freeze
	Scope
	// Selection is what chose the releases. Empty means the whole stack, with whatever it gains later.
	Selection string `json:"selection,omitempty"`
	// Releases are frozen for every run, and Except have been taken out of the whole, singly or as NAMESPACE/*.
	Releases []string `json:"releases,omitempty"`
	Except   []string `json:"except,omitempty"`
}

// Set is the freezes that one look has found, by namespace.
type Set map[string]*[]entry

// Over returns the freezes that cover a release, for a run of that scope.
func (s Set) Over(scope Scope, release string) (freezes []protocol.Freeze) {
	for _, namespace := range slices.Sorted(maps.Keys(s)) {
		for _, e := range *s[namespace] {
			whole := e.Selection == "" && e.Scope == scope || e.Selection == protocol.WholeCluster || e.Selection == anyIn(path.Dir(release))
			if slices.Contains(e.Releases, release) || whole && !s.frees(e, release) {
				freezes = append(freezes, e.Freeze)
			}
		}
	}
	return freezes
}

// frees reports whether a release has been taken out of a freeze. One of the whole cluster has a copy in each namespace,
// and whoever frees a release may be able to write only the one beside it.
func (s Set) frees(e entry, release string) bool {
	copies := []entry{e}
	if e.Selection == protocol.WholeCluster {
		for _, entries := range s.In(path.Dir(release)) {
			copies = append(copies, *entries...)
		}
	}
	return slices.ContainsFunc(copies, func(other entry) bool {
		same := other.Selection == e.Selection && other.By == e.By && other.Since.Equal(e.Since)
		return same && other.excepts(release)
	})
}

func (e entry) excepts(release string) bool {
	return slices.Contains(e.Except, release) || slices.Contains(e.Except, anyIn(path.Dir(release)))
}

// In returns the part that every run in a namespace heeds.
func (s Set) In(namespace string) Set {
	part := Set{namespace: s[namespace], Anchor: s[Anchor]}
	maps.DeleteFunc(part, func(_ string, entries *[]entry) bool { return entries == nil })
	return part
}

// Anchored reports whether a freeze covers the namespaces that are yet to be created.
func (s Set) Anchored() bool {
	return s[Anchor] != nil && slices.ContainsFunc(*s[Anchor], func(e entry) bool { return e.Selection == protocol.WholeCluster })
}

func anyIn(namespace string) string { return namespace + "/" + protocol.AnyRelease }

// Longest returns the freeze that holds a release longest, or nil if none does now.
func (s Set) Longest(scope Scope, release string) *protocol.Freeze {
	return hold.Longest(time.Now(), s.Over(scope, release))
}

// Shown is Longest for people. A freeze of the whole cluster is Partial in a namespace that it has not reached.
func (s Set) Shown(scope Scope, release api.Release) *protocol.Freeze {
	firm := Set{}
	for namespace, entries := range s {
		firm[namespace] = new(slices.DeleteFunc(slices.Clone(*entries), func(e entry) bool {
			return e.Selection == protocol.WholeCluster && namespace != release.RecordNamespace()
		}))
	}
	longest := s.Longest(scope, release.ID())
	if longest != nil && firm.Longest(scope, release.ID()) == nil {
		longest.Partial = true
	}
	return longest
}

// manyNamespaces is where one list costs less than reading each.
const manyNamespaces = 8

// Find reads the freezes in the releases' namespaces, and in those that their stack has besides: a stack's freeze also covers
// a release in a namespace that it did not have then. It heeds no other namespace but the Anchor, so that no tenant
// can freeze another's releases.
func Find(ctx context.Context, cluster *kube.Cluster, releases []api.Release, besides []string) (Set, error) {
	return find(ctx, cluster, releases, append(slices.Clip(besides), Anchor))
}

// FindBeside reads only the freezes in a release's own namespace, with one request.
func FindBeside(ctx context.Context, cluster *kube.Cluster, release api.Release) (Set, error) {
	return find(ctx, cluster, []api.Release{release}, nil)
}

func find(ctx context.Context, cluster *kube.Cluster, releases []api.Release, besides []string) (Set, error) {
	own := byNamespace(releases)
	namespaces := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(besides), maps.Keys(own)))))
	if len(namespaces) > manyNamespaces && cluster.Admit("") == nil {
		if all, err := board.ReadAll(ctx, cluster, namespaces); !apierrors.IsForbidden(err) {
			return all, err
		}
	}
	var mu sync.Mutex
	set := Set{}
	return set, kube.Each(len(namespaces), func(i int) error {
		entries, err := board.Read(ctx, cluster, namespaces[i])
		if entries != nil {
			mu.Lock()
			defer mu.Unlock()
			set[namespaces[i]] = entries
		} else if err != nil && own[namespaces[i]] == nil && outOfBounds(cluster, namespaces[i], err) {
			return nil // Whoever deploys a part of a stack may have rights to that part alone.
		}
		return err
	})
}

// outOfBounds reports whether an error says that the namespace is not the caller's. A gateway may say so of the Anchor.
func outOfBounds(cluster *kube.Cluster, namespace string, err error) bool {
	return apierrors.IsForbidden(err) || cluster.Admit(namespace) != nil || namespace == Anchor && fault.Classify(err).Barred
}

// Among reports whether a namespace may have a freeze, from what lease.List has found there.
func Among(leases lease.Listing) bool { return leases.Has(string(board)) }

func byNamespace(releases []api.Release) map[string][]string {
	ids := map[string][]string{}
	for _, release := range releases {
		ids[release.RecordNamespace()] = append(ids[release.RecordNamespace()], release.ID())
	}
	return ids
}
