package importer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/dag"
)

// order turns the order of Kustomizations into needs between their releases. Within
// one, the manifests come first: its HelmReleases may need their Secrets and namespaces.
type order struct {
	byKey     map[string]*kustomization
	releases  map[string]*release
	dependsOn map[*kustomization][]dependency
	// needs and neededBy hold all edges so far, those of HelmReleases too.
	needs, neededBy map[*release][]*release
	starts, ends    map[*kustomization][]prerequisite
}

type dependency struct {
	on   *kustomization
	from node
}

// prerequisite is a release that must be done, with the field that says so.
type prerequisite struct {
	*release
	from node
}

func fluxOrder(c *conversion, f *follower) {
	o := &order{byKey: f.byKey, releases: map[string]*release{}, dependsOn: map[*kustomization][]dependency{},
		needs: map[*release][]*release{}, neededBy: map[*release][]*release{}, starts: map[*kustomization][]prerequisite{}, ends: map[*kustomization][]prerequisite{}}
	if len(f.all) == 0 || !o.readDependencies(f.all) {
		return
	}
	for _, r := range c.releases {
		o.releases[r.key] = r
	}
	for _, r := range c.releases {
		for _, need := range r.needs {
			if target := o.releases[need.key]; target != nil {
				o.link(r, target)
			}
		}
	}
	for _, ks := range f.all {
		if ks.manifests != nil {
			o.add(ks.manifests, o.start(ks))
		}
		for _, r := range ks.releases {
			o.add(r, o.applied(ks))
		}
	}
	o.addNamespaces(c.releases)
}

// readDependencies reports whether they have no cycle.
func (o *order) readDependencies(all []*kustomization) bool {
	edges := make([][]int, len(all))
	for i, ks := range all {
		for _, entry := range ks.get("spec", "dependsOn").items() {
			key := cmp.Or(entry.get("namespace").text(), ks.namespace()) + "/" + entry.get("name").text()
			if on := o.byKey[key]; on == nil {
				entry.lose("Kustomization %s is not in the input: import them together to keep the order", key)
			} else {
				o.dependsOn[ks], edges[i] = append(o.dependsOn[ks], dependency{on, entry}), append(edges[i], slices.Index(all, on))
			}
		}
	}
	cycles := dag.Cycles(edges)
	for _, cycle := range cycles {
		var keys []string
		for _, i := range append(cycle, cycle[0]) {
			keys = append(keys, all[i].key())
		}
		all[cycle[0]].get("spec", "dependsOn").fail("a cycle, %s, in which Flux would wait for ever too: remove one of these dependencies", strings.Join(keys, " -> "))
	}
	return len(cycles) == 0
}

// memoized also ends a recursion that comes back to its start, as when a child depends on a parent that waits for it.
func memoized(results map[*kustomization][]prerequisite, ks *kustomization, compute func() []prerequisite) []prerequisite {
	if _, started := results[ks]; !started {
		results[ks] = nil
		seen := map[*release]bool{}
		results[ks] = slices.DeleteFunc(compute(), func(p prerequisite) bool {
			repeated := seen[p.release]
			seen[p.release] = true
			return repeated
		})
	}
	return results[ks]
}

// start returns what must be done before Flux would apply a Kustomization.
func (o *order) start(ks *kustomization) []prerequisite {
	return memoized(o.starts, ks, func() (before []prerequisite) {
		if ks.parent != nil {
			before = append(before, o.applied(ks.parent)...)
		}
		for _, dependency := range o.dependsOn[ks] {
			for _, p := range o.end(dependency.on) {
				before = append(before, prerequisite{p.release, dependency.from})
			}
		}
		return before
	})
}

// applied returns what must be done before the HelmReleases and the Kustomizations in one exist.
func (o *order) applied(ks *kustomization) []prerequisite {
	if ks.manifests == nil {
		return o.start(ks)
	}
	return []prerequisite{{ks.manifests, ks.node}}
}

// end returns what must be done for a Kustomization to be ready. Nested ones count only if it waits for them.
func (o *order) end(ks *kustomization) []prerequisite {
	return memoized(o.ends, ks, func() (last []prerequisite) {
		for _, r := range ks.releases {
			last = append(last, prerequisite{r, ks.node})
		}
		if len(last) == 0 {
			last = append(last, o.applied(ks)...)
		}
		if ks.get("spec", "wait").flag(false) {
			for _, child := range ks.children {
				last = append(last, o.end(child)...)
			}
			return last
		}
		for _, check := range ks.get("spec", "healthChecks").items() {
			key := cmp.Or(check.get("namespace").text(), ks.namespace()) + "/" + check.get("name").text()
			if kind := check.get("kind").text(); kind == "HelmRelease" && o.releases[key] != nil {
				last = append(last, prerequisite{o.releases[key], check})
			} else if kind == "Kustomization" && o.byKey[key] != nil {
				last = append(last, o.end(o.byKey[key])...)
			}
		}
		return last
	})
}

func (o *order) link(r, on *release) {
	o.needs[r], o.neededBy[on] = append(o.needs[r], on), append(o.neededBy[on], r)
}

// reach returns r and all that edges lead to from it.
func reach(edges map[*release][]*release, r *release) map[*release]bool {
	found := map[*release]bool{r: true}
	for queue := []*release{r}; len(queue) > 0; queue = queue[1:] {
		for _, next := range edges[queue[0]] {
			if !found[next] {
				found[next], queue = true, append(queue, next)
			}
		}
	}
	return found
}

// add leaves out a need that would close a cycle. Flux has none there, as it does not always wait for releases.
func (o *order) add(r *release, prerequisites []prerequisite) {
	later := reach(o.neededBy, r)
	for _, p := range prerequisites {
		switch {
		case p.release == r, slices.Contains(o.needs[r], p.release):
		case later[p.release]:
			p.from.warn("release %s does not get the need %s, which needs it in turn", r.text("name"), p.text("name"))
		default:
			r.needs = append(r.needs, need{p.key, p.from})
			o.link(r, p.release)
		}
	}
}

// addNamespaces puts a release after the one that has its Namespace, for which Flux would just try again.
func (o *order) addNamespaces(releases []*release) {
	makers := map[string]*release{}
	for _, r := range releases {
		for _, object := range r.objects {
			if object.groupKind() == "Namespace" {
				makers[object.name()] = r
			}
		}
	}
	for _, r := range releases {
		namespaces := []string{r.text("namespace"), r.text("storageNamespace")}
		for _, object := range r.objects {
			namespaces = append(namespaces, object.ownNamespace())
		}
		slices.Sort(namespaces)
		for _, namespace := range slices.Compact(namespaces) {
			if maker := makers[namespace]; maker != nil && !reach(o.needs, r)[maker] && !reach(o.neededBy, r)[maker] {
				o.add(r, []prerequisite{{maker, r.from}})
			}
		}
	}
}
