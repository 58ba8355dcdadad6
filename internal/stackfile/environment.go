package stackfile

import (
	"cmp"
	"maps"
	"slices"
)

// environment checks every environment, and returns the chosen one. A stack
// without any gets one with a nameless cluster.
func (l *loader) environment(stack *stackSpec) (environmentSpec, bool) {
	names := slices.Sorted(maps.Keys(stack.Environments))
	for _, name := range names {
		l.checkEnvironment(name, stack.Environments[name])
	}
	chosen, known := stack.Environments[l.Environment]
	at := position{source: l.root}
	switch {
	case len(names) == 0 && l.Environment == "":
		return environmentSpec{Clusters: make([]field[clusterSpec], 1)}, true
	case len(names) == 0:
		l.fault(at, "there is no environment %q, as the stack has none: leave out -e", l.Environment)
	case l.Environment == "":
		l.fault(at, "the stack has environments, so choose one with -e: %s", listed(names, ", "))
	case !known:
		l.fault(at, "there is no environment %q: %s", l.Environment, l.suggest(l.Environment, names, "choose one of "+listed(names, ", ")))
	default:
		return chosen.value, true
	}
	return environmentSpec{}, false
}

func (l *loader) checkEnvironment(name string, env field[environmentSpec]) {
	if problem := placeName(name).check(decoder{}); problem != nil {
		l.fault(env.at, "environments: %s", problem)
	}
	if !l.spend(len(l.declared)) {
		return
	}
	l.checkSettings(&env.value.Defaults)
	l.windows(env.value.Windows, false)
	declared := l.indexDeclared(&env.value)
	l.checkOverlays(declared, env.value.Releases)
	names, contexts, waves := map[placeName]position{}, map[string]position{}, map[wave]bool{}
	for _, cluster := range env.value.Clusters {
		c := cluster.value
		l.checkOverlays(declared, c.Releases)
		if first, ok := names[c.Name]; ok && c.Name != "" {
			l.fault(cluster.at, "cluster %q is already listed at %s: rename or remove one", c.Name, first)
		} else if first, ok := contexts[c.context()]; ok && c.context() != "" {
			l.fault(cluster.at, "kubeContext %q is already that of the cluster at %s: give each cluster its own", c.context(), first)
		}
		names[c.Name], contexts[c.context()], waves[c.wave()] = cluster.at, cluster.at, true
	}
	for _, w := range env.value.Approval.Waves {
		if w.usable() && !waves[w.value] {
			l.fault(w.at, "approval: no cluster is in wave %d: give one wave: %d, or remove it here", w.value, w.value)
		}
	}
}

func (c clusterSpec) context() string { return cmp.Or(c.KubeContext, string(c.Name)) }

func (c clusterSpec) wave() wave { return cmp.Or(c.Wave, 1) }

// indexDeclared indexes the releases as overlays name them: by their namespace before any overlay.
func (l *loader) indexDeclared(env *environmentSpec) *index {
	declared := newIndex()
	for _, d := range l.declared {
		name := string(d.value.Name.value)
		declared.add(l.namespaceOf(&scope{loader: l, release: name}, []*settings{d.defaults, &env.Defaults, &d.value.settings}, false), name)
	}
	return declared
}

func (l *loader) checkOverlays(declared *index, overlays map[string]field[settings]) {
	for _, s := range l.matchOverlays(declared, overlays) {
		l.checkSettings(s)
	}
}

// matchOverlays returns the overlays by the number of their release.
func (l *loader) matchOverlays(declared *index, overlays map[string]field[settings]) map[int]*settings {
	matched := map[int]*settings{}
	for _, key := range slices.Sorted(maps.Keys(overlays)) {
		entry := overlays[key]
		switch i, problem := l.find(declared, key); {
		case problem != nil:
			l.fault(entry.at, "releases: %s", problem)
		case matched[i] != nil:
			l.fault(entry.at, "releases: %s has two overlays here, under its name and under its namespace and name: join them", declared.ids[i])
		default:
			matched[i] = &entry.value
		}
	}
	return matched
}

func (a approvalSpec) waves() []int {
	var waves []int
	for _, w := range a.Waves {
		waves = append(waves, int(w.value))
	}
	slices.Sort(waves)
	return slices.Compact(waves)
}
