package stackfile

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile/vars"
)

// draft is a release on one cluster, with its defaults and overlays applied.
type draft struct {
	settings
	name string
	at   position
	// ownNeeds is false where the needs come from defaults, which may name the release itself.
	ownNeeds bool

	// scope is nil in a stack without variables. filling gathers what has come of the release's references.
	scope   *scope
	filling filling
	// filesDigest, unknown, uncompared and open are as in api.Provenance and Source.
	filesDigest string
	unknown     []string
	uncompared  []string
	open        bool
	// sources are the layers that a promotion compares, an encrypted file as its ciphertext.
	// outside says that the checkout alone does not give the release's input.
	sources []api.Values
	outside bool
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
	receivers, lasting := l.receivers(stack.Notify, env.Notify)
	resolved := &Resolved{
		Name:        string(stack.Name.value),
		Environment: l.Environment,
		Vars:        l.commonVars(), Given: l.givenVars(), Kept: l.keptNames(),
		Approval: Approval{Waves: env.Approval.waves(), Timeout: api.Duration(env.Approval.Timeout), SkipUnchanged: env.Approval.SkipUnchanged},
		Windows:  l.windows(env.Windows, true), Notify: receivers, Lasting: lasting,
		Budget: l.budget(&env.Rollout), Shared: env.Shared,
	}
	if !l.spend(len(env.Clusters) * len(l.declared) * releaseEntries) {
		return nil
	}
	declared := l.indexDeclared(&env)
	overlays := l.matchOverlays(declared, env.Releases)
	for _, spec := range env.Clusters {
		drafts := l.drafts(&spec.value, &env.Defaults, overlays, l.matchOverlays(declared, spec.value.Releases))
		if ctx.Err() != nil || l.entries > maxEntries {
			return nil
		}
		cluster := Cluster{Name: string(spec.value.Name), Wave: int(spec.value.wave()), KubeContext: spec.value.context()}
		cluster.WorkerKey = string(spec.value.WorkerKey)
		cluster.Stack = api.Stack{Name: resolved.Name, Environment: l.Environment, Cluster: cluster.Name, Soak: l.waveSoak(&env.Rollout, &spec.value)}
		l.releases(ctx, &cluster, drafts, l.repositoriesOn(&spec.value))
		resolved.Clusters, resolved.Partial = append(resolved.Clusters, cluster), resolved.Partial || len(cluster.Stack.Releases) < len(cluster.Declared)
	}
	l.reportIdleSelectors()
	resolved.Warnings = append(l.idleOverrides(), l.warnings...)
	slices.SortStableFunc(resolved.Clusters, func(a, b Cluster) int { return cmp.Compare(a.Wave, b.Wave) })
	return resolved
}

// drafts applies the precedence.
func (l *loader) drafts(cluster *clusterSpec, envDefaults *settings, envOverlays, clusterOverlays map[int]*settings) []draft {
	drafts := make([]draft, len(l.declared))
	for i := range l.declared {
		declared, d := &l.declared[i], &drafts[i]
		d.name, d.at = string(declared.value.Name.value), declared.at
		own := []*settings{&declared.value.settings, envOverlays[i], clusterOverlays[i]}
		if l.variables != nil {
			namespace := l.namespaceOf(&scope{loader: l, cluster: cluster, release: d.name}, append([]*settings{declared.defaults, envDefaults}, own...), true)
			d.scope = &scope{loader: l, cluster: cluster, release: d.name, namespace: namespace}
		}
		d.settings = *declared.defaults.in(d.scope)
		d.apply(envDefaults.in(d.scope))
		for _, later := range own {
			if later != nil {
				d.apply(later.in(d.scope))
				d.ownNeeds = d.ownNeeds || later.Needs.isSet()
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

// namespaceOf returns the namespace that the last of the settings names. With strict, it must not be named after itself.
func (l *loader) namespaceOf(s *scope, all []*settings, strict bool) string {
	var last field[dnsLabel]
	for _, later := range all {
		if later != nil && later.Namespace.isSet() {
			last = later.Namespace
		}
	}
	if last.written == "" {
		return cmp.Or(string(last.value), l.DefaultNamespace)
	}
	filler := &vars.Filler{Fault: func(int, string) {}, Lookup: func(name string, _ int) (vars.Value, bool) {
		m := s.lookup(name)
		if m.err != nil && strict {
			l.fault(last.at, "%v", m.err)
		}
		return m.Value, m.err == nil
	}}
	if filled := filler.Scalar(&yaml.Node{Value: last.written}); !filler.Incomplete {
		return filled.Text
	}
	return last.written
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

// releases checks all of a cluster's releases, and gives it the selected ones with their repositories.
func (l *loader) releases(ctx context.Context, cluster *Cluster, drafts []draft, repositories []repository) {
	known := l.indexDrafts(drafts)
	needs := l.resolveNeeds(drafts, known)
	chosen := l.choose(drafts, needs)
	needs = l.needsAmong(needs, chosen)
	flags := l.matchOverrides(known)
	cluster.Declared, cluster.Sources = known.ids, map[string]Source{}
	cluster.Entries = entriesOf(drafts)
	seen := map[string]bool{}
	for i := range drafts {
		if ctx.Err() != nil {
			break
		}
		l.checkDraft(&drafts[i])
		release := drafts[i].release()
		if namespace := release.RecordNamespace(); !seen[namespace] && release.State != api.StateIgnored {
			seen[namespace], cluster.Namespaces = true, append(cluster.Namespaces, namespace)
		}
		for _, need := range needs[i] {
			release.Needs = append(release.Needs, known.ids[need])
		}
		if !chosen[i] && len(release.Needs) > 0 {
			cluster.Stack.Dependents = append(cluster.Stack.Dependents, release)
		}
		present := release.State.Present()
		cluster.Adopters = cluster.Adopters || present && !chosen[i] && release.TakeOwnership
		release.Soak = l.soak(drafts[i].Soak, drafts[i].scope, present && chosen[i])
		if l.noteFields(&drafts[i], present && chosen[i]); present && !l.StructureOnly {
			l.readContent(ctx, &release, &drafts[i], flags[i], chosen[i], repositories)
		} else if chosen[i] && !l.StructureOnly && !l.ChartsOnly {
			l.noteOmitted(&release, &drafts[i])
		}
		if chosen[i] {
			cluster.Stack.Releases, cluster.Sources[release.ID()] = append(cluster.Stack.Releases, release), drafts[i].source()
		} else {
			named := api.Release{Name: release.Name, Namespace: release.Namespace}
			named.StorageNamespace = release.StorageNamespace
			cluster.Stack.Unselected = append(cluster.Stack.Unselected, named)
		}
	}
	l.noteUnused(drafts, cluster.Stack.Releases)
	cluster.Stack.Repositories = l.resolveRepositories(repositories, cluster.Stack.Releases)
}

// readContent gives a release its chart and its values.
func (l *loader) readContent(ctx context.Context, release *api.Release, d *draft, flags []override, chosen bool, repositories []repository) {
	if l.ChartsOnly && d.Manifests.isSet() {
		return
	}
	if release.Chart = l.chart(ctx, d, chosen); l.ChartsOnly {
		return
	}
	if release.Values = l.layers(ctx, d, flags, chosen); !chosen {
		return
	}
	for _, r := range repositories {
		if r.filling != nil && release.Chart.Path == "" && r.mayServe(*release) {
			d.filling.add(r.filling)
		}
	}
	l.reportMissing(&d.filling)
	l.checkReinstall(d)
	l.noteKept(release, d, l.provenance(d, len(flags) > 0))
}
