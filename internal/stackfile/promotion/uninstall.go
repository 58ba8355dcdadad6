package promotion

import (
	"cmp"
	"path"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// RequireGone notes a difference unless a listing shows that the environment is rid of a release for good.
// why says what asks for that.
func (p *Promotion) RequireGone(cluster string, listed protocol.Finding, why string) {
	switch {
	case listed.Listing == nil && listed.Reason != "":
		p.Differs("%s on %s was uninstalled by a run that has not succeeded everywhere", listed.ID(), cluster)
	case Installed(p.Stack, listed):
		p.Differs("%s on %s is still installed, and %s", listed.ID(), cluster, why)
	}
}

// Installed reports whether a listing shows a release that no other stack or environment has claimed.
func Installed(in *stackfile.Resolved, listed protocol.Finding) bool {
	return listed.Listing != nil && cmp.Or(listed.Stack, in.Name) == in.Name &&
		cmp.Or(listed.Listing.Environment, in.Environment) == in.Environment
}

// UnstagedUninstalls returns the releases that are absent on another environment's cluster, and not in this one.
func (p *Promotion) UnstagedUninstalls(to stackfile.Cluster) []api.Release {
	return slices.DeleteFunc(slices.Clone(to.Stack.Releases), func(r api.Release) bool {
		return r.State != api.StateAbsent || len(p.counterparts(to.Entries[r.ID()], r)) == 0
	})
}

// Namesakes returns where a cluster of this environment may still run a release that another environment is to prune.
// If the stack has another release of that name there, those that it lists here under other IDs stand for that one.
func Namesakes(on, to stackfile.Cluster, orphan api.Release) (places []api.Release) {
	nameStays := slices.ContainsFunc(to.Declared, func(id string) bool { return path.Base(id) == orphan.Name })
	for _, namespace := range append(slices.Clip(on.Namespaces), orphan.RecordNamespace()) {
		place := api.Release{Name: orphan.Name, Namespace: namespace}
		listed := slices.ContainsFunc(on.Stack.Releases, func(r api.Release) bool {
			return r.Name == orphan.Name && r.RecordNamespace() == namespace && r.ID() != orphan.ID()
		})
		if !nameStays || !listed {
			places = append(places, place)
		}
	}
	return places
}
