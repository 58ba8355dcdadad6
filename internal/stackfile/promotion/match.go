package promotion

import (
	"path"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile"
)

func (p *Promotion) declare(entry string, r *running) {
	for _, key := range []string{entry, r.id, path.Base(r.id)} {
		p.declared[key] = append(p.declared[key], r)
	}
}

// counterparts returns what stands for a release of another environment: the releases of its entry in the stack file.
// Environments may have entries of their own, so failing that it is those with its ID, or else with its name.
// It is empty only if this environment is known to have none of them.
func (p *Promotion) counterparts(entry string, release api.Release) []*running {
	own, shared := p.declared[entry]
	switch {
	case len(own) > 0, shared && release.State == api.StateAbsent:
		return own
	case len(p.declared[release.ID()]) > 0:
		return p.declared[release.ID()]
	}
	return p.declared[release.Name]
}

// withSource returns those of the releases that were looked at, and have that source.
func withSource(releases []*running, source stackfile.Source) []*running {
	other := func(r *running) bool { return r.unproved != "" || !sameSource(r.source, source) }
	return slices.DeleteFunc(slices.Clone(releases), other)
}
