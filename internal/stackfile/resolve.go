package stackfile

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
)

// draft is a release on one cluster, with its defaults and overlays applied.
type draft struct {
	settings
	name string
	at   position
	// ownNeeds is false where the needs come from defaults, which may name the release itself.
	ownNeeds bool
}

func (d *draft) namespace() string { return string(d.Namespace.value) }

func (d *draft) id() string { return d.namespace() + "/" + d.name }

func (l *loader) resolve(ctx context.Context, stack *stackSpec) *Resolved {
	l.parseSelectors()
	l.parseOverrides()
	if problem := dnsLabel(l.DefaultNamespace).check(decoder{}); problem != nil {
		l.report("--namespace", 0, problem.Error())
	}
	env, ok := l.environment(stack)
	if !ok || l.entries > maxEntries {
		return nil
	}
	resolved := &Resolved{
		Name:        string(stack.Name.value),
		Environment: l.Environment,
		Approval:    Approval{Waves: env.Approval.waves(), Timeout: api.Duration(env.Approval.Timeout)},
	}
	if !l.spend(len(env.Clusters) * len(l.declared) * releaseEntries) {
		return nil
	}
	declared := l.indexDeclared(&env)
	overlays := l.matchOverlays(declared, env.Releases)
	for _, spec := range env.Clusters {
		drafts := l.drafts(&env.Defaults, overlays, l.matchOverlays(declared, spec.value.Releases))
		if ctx.Err() != nil || l.entries > maxEntries {
			return nil
		}
		cluster := Cluster{Name: string(spec.value.Name), Wave: int(spec.value.wave()), KubeContext: spec.value.context()}
		cluster.Stack = api.Stack{Name: resolved.Name, Environment: l.Environment, Cluster: cluster.Name}
		cluster.Stack.Releases, cluster.Dependents, cluster.Declared = l.releases(ctx, drafts)
		cluster.Stack.Repositories = l.resolveRepositories(cluster.Stack.Releases)
		resolved.Clusters = append(resolved.Clusters, cluster)
	}
	l.reportIdleSelectors()
	slices.SortStableFunc(resolved.Clusters, func(a, b Cluster) int { return cmp.Compare(a.Wave, b.Wave) })
	return resolved
}

// drafts applies the precedence.
func (l *loader) drafts(envDefaults *settings, envOverlays, clusterOverlays map[int]*settings) []draft {
	drafts := make([]draft, len(l.declared))
	for i := range l.declared {
		declared, d := &l.declared[i], &drafts[i]
		d.name, d.at = string(declared.value.Name.value), declared.at
		d.settings = *declared.defaults
		d.apply(envDefaults)
		for _, own := range []*settings{&declared.value.settings, envOverlays[i], clusterOverlays[i]} {
			if own != nil {
				d.apply(own)
				d.ownNeeds = d.ownNeeds || own.Needs.isSet()
			}
		}
		d.Namespace.value = cmp.Or(d.Namespace.value, dnsLabel(l.DefaultNamespace))
		if !l.spend(len(d.Needs.value) + len(d.Labels) + d.valuesEntries() +
			len(d.Patches) + len(d.Images.value) + len(d.Health.value) + len(d.Drift.Ignore.value) + len(d.Manifests.value)) {
			return nil
		}
	}
	return drafts
}

// apply lays later settings over s. A new source of the chart first drops what
// only fitted the old one, so that one release can differ from the defaults.
func (s *settings) apply(later *settings) {
	if later.Chart.isSet() || later.ChartContent.isSet() || later.Manifests.isSet() {
		var none settings
		if s.Chart.isSet() && s.Chart.value != later.Chart.value || !later.Chart.isSet() {
			s.Digest = none.Digest
		}
		s.Chart, s.ChartContent, s.Manifests = none.Chart, none.ChartContent, none.Manifests
		if !later.Chart.isSet() || strings.Contains(later.Chart.value, "/") || looksLocal(later.Chart.value) {
			s.Repo = none.Repo
		}
		if !later.Chart.isSet() {
			s.Version, s.Verify = none.Version, none.Verify
		}
		if later.Manifests.isSet() {
			s.Values, s.Set, s.SetString, s.ValuesFrom, s.RequiredValues = nil, nil, nil, nil, none.RequiredValues
		}
	}
	overlay(reflect.ValueOf(s).Elem(), reflect.ValueOf(later).Elem())
}

// releases checks all of a cluster's releases, and returns the selected ones, the others that need those, and the IDs of all.
func (l *loader) releases(ctx context.Context, drafts []draft) (selected, dependents []api.Release, ids []string) {
	known := l.indexDrafts(drafts)
	needs := l.resolveNeeds(drafts, known)
	chosen := l.choose(drafts, needs)
	needs = l.needsAmong(needs, chosen)
	flags := l.matchOverrides(known)
	for i := range drafts {
		if ctx.Err() != nil {
			break
		}
		l.checkDraft(&drafts[i])
		release := drafts[i].release()
		for _, need := range needs[i] {
			release.Needs = append(release.Needs, known.ids[need])
		}
		if !chosen[i] && len(release.Needs) > 0 {
			dependents = append(dependents, release)
		}
		if !l.StructureOnly && cmp.Or(release.State, api.StatePresent) == api.StatePresent {
			release.Chart = l.chart(ctx, &drafts[i], chosen[i])
			release.Values = l.layers(ctx, &drafts[i], flags[i], chosen[i])
		}
		if chosen[i] {
			selected = append(selected, release)
		}
	}
	return selected, dependents, known.ids
}
