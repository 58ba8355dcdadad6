package importer

import (
	"bytes"
	"context"
	"maps"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

const fluxKustomization = "kustomize.toolkit.fluxcd.io/Kustomization"

// The limits of following. docs/moving-in.md states them.
const (
	maxNesting        = 20
	maxKustomizations = 5000
	maxBuiltSize      = 256 << 20
	maxRounds         = 20
)

// kustomization is a Flux Kustomization with what it applies.
type kustomization struct {
	node
	parent   *kustomization
	children []*kustomization
	objects  []node
	build    *build
	// suspended is also set below one that is, whose children may never have been applied.
	suspended bool

	// releases are those of its HelmReleases, and manifests the one of its other objects.
	releases  []*release
	manifests *release
}

// follower builds the Kustomizations of the input, and those that they apply.
type follower struct {
	c      *conversion
	builds map[buildKey]*build
	// known holds the objects of the round before, by GROUP/KIND and NAMESPACE/NAME.
	known map[string]node
	round
}

// round is one pass over all Kustomizations. One may need a source or variables that another, or
// it itself, applies. Flux tries again until they are there, and so rounds go on until they find nothing new.
type round struct {
	all   []*kustomization
	byKey map[string]*kustomization
	// asked holds the IDs that were looked up in known, and read the files that builds have read.
	asked, read map[string]bool
	size        int
}

// followKustomizations replaces the objects of the input by those that Flux would apply.
func followKustomizations(ctx context.Context, c *conversion) *follower {
	given := c.objects
	roots := slices.DeleteFunc(slices.Clone(given), func(o node) bool { return o.groupKind() != fluxKustomization })
	f := &follower{c: c, builds: map[buildKey]*build{}, known: index(given)}
	for n := 1; len(roots) > 0; n++ {
		c.notes, c.vars.round = newNotes(), newVarsRound()
		f.round = round{byKey: map[string]*kustomization{}, asked: map[string]bool{}, read: map[string]bool{}}
		remaining := f.followRoots(ctx, roots)
		c.objects = nil
		for _, ks := range f.all {
			c.objects = append(c.objects, ks.objects...)
		}
		known := index(slices.Concat(c.objects, given))
		c.objects = append(c.objects, slices.DeleteFunc(slices.Clone(given), func(o node) bool { return wasRead(o, f.read) })...)
		if ctx.Err() != nil || len(remaining) == len(roots) && f.learnsNothing(known) {
			break
		}
		if n == maxRounds {
			roots[0].fail("the variables and sources still change after the limit of %d rounds: look for a ConfigMap that is substituted into itself", maxRounds)
			break
		}
		roots, f.known = remaining, known
	}
	return f
}

// followRoots returns the roots that no other root applies. The others count only as that one builds them.
func (f *follower) followRoots(ctx context.Context, roots []node) []node {
	applied := map[*object]bool{}
	for _, root := range roots {
		if applied[root.object] {
			continue
		}
		first, read := len(f.all), map[string]bool{}
		f.follow(ctx, root, nil)
		for _, ks := range f.all[first:] {
			if ks.build != nil {
				maps.Copy(read, ks.build.read)
			}
		}
		maps.Copy(f.read, read)
		for _, other := range roots {
			applied[other.object] = applied[other.object] || other.object != root.object && wasRead(other, read)
		}
	}
	return slices.DeleteFunc(slices.Clone(roots), func(o node) bool { return applied[o.object] })
}

func (f *follower) follow(ctx context.Context, o node, parent *kustomization) {
	depth := 0
	for above := parent; above != nil; above = above.parent {
		if depth++; above.key() == o.key() {
			return // Flux's own Kustomization applies itself.
		}
	}
	switch first := f.byKey[o.key()]; {
	case ctx.Err() != nil:
	case o.name() == "":
		o.fail("the Kustomization has no metadata.name: add one")
	case first != nil:
		if !sameSpec(first.node, o) {
			o.fail("Kustomization %s differs from the one at %s: import one cluster at a time, by naming only its directory", o.key(), first.place())
		}
	case depth >= maxNesting:
		o.fail("Kustomizations are nested deeper than the limit of %d: look for one that applies itself under a new name", maxNesting)
	case len(f.all) >= maxKustomizations || f.size > maxBuiltSize:
		if f.c.first("too many Kustomizations") {
			o.fail("the input exceeds the limit of %d Kustomizations or %d MiB of objects: import a part of it", maxKustomizations, maxBuiltSize>>20)
		}
	default:
		ks := &kustomization{node: o, parent: parent, suspended: o.get("spec", "suspend").flag(false) || isLeftAlone(o)}
		if f.all, f.byKey[o.key()] = append(f.all, ks), ks; parent != nil {
			parent.children, ks.suspended = append(parent.children, ks), ks.suspended || parent.suspended
		}
		f.apply(ks)
		for _, child := range ks.objects {
			if child.groupKind() == fluxKustomization {
				f.follow(ctx, child, ks)
			}
		}
	}
}

func sameSpec(a, b node) bool {
	specs := [2][]byte{asJSON(yamlfile.Get(a.Node, "spec")), asJSON(yamlfile.Get(b.Node, "spec"))}
	return bytes.Equal(specs[0], specs[1])
}

// index lets the first of two objects win. An ExternalArtifact stands for the generator that makes it.
func index(objects []node) map[string]node {
	byID := map[string]node{}
	for _, o := range slices.Backward(objects) {
		byID[o.id()] = o
		if o.groupKind() == fluxArtifactGenerator {
			for _, made := range o.get("spec", "artifacts").items() {
				byID[fluxSourceGroup+"/ExternalArtifact "+o.namespace()+"/"+made.get("name").text()] = o
			}
		}
	}
	return byID
}

func (f *follower) lookUp(groupKind, key string) (node, bool) {
	f.asked[groupKind+" "+key] = true
	o, found := f.known[groupKind+" "+key]
	return o, found
}

func (f *follower) learnsNothing(known map[string]node) bool {
	for id := range f.asked {
		if !bytes.Equal(asJSON(f.known[id].Node), asJSON(known[id].Node)) {
			return false
		}
	}
	return true
}

// wasRead reports whether an object of the input comes from one of the files.
func wasRead(o node, files map[string]bool) bool {
	if o.object.realFile == "" {
		o.object.realFile = realPath(o.object.File)
	}
	return files[o.object.realFile] || o.object.Built && slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
		return files[filepath.Join(o.object.realFile, name)]
	})
}

// realPath gives each file one name, as far as it can be found.
func realPath(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
