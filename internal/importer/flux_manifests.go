package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// fluxManifests makes a release of the objects of a Kustomization that are not Flux's own.
func fluxManifests(c *conversion, k *cluster, ks *kustomization) {
	var objects, encrypted []node
	for _, o := range ks.objects {
		if carries(c, k, o) {
			objects = append(objects, o)
		}
	}
	// Kustomize names a generated Secret by its decrypted content, so whatever refers to one has the wrong name.
	objects = slices.DeleteFunc(objects, func(o node) bool {
		generated := !isEncrypted(o.Node) && holdsCiphertext(o)
		if generated {
			encrypted = append(encrypted, o)
		}
		return generated
	})
	if len(objects) > 0 {
		r := newManifestsRelease(c, k, ks, objects)
		rest := r.nameOriginals(ks, objects)
		rest = slices.DeleteFunc(rest, func(o node) bool {
			if isEncrypted(o.Node) {
				o.lose("Flux changes this encrypted %s, or applies it more than once, and SOPS files can only be named as they are: write %s to a SOPS file of its own, and list that under manifests", o.kind(), o.key())
			}
			return isEncrypted(o.Node)
		})
		if c.generate(r, ks.node, rest); r.fields["manifests"] == nil && r.text("state") == "" {
			c.releases = c.releases[:len(c.releases)-1]
		} else {
			ks.manifests, r.objects = r, objects
			fluxManifestsPolicy(c, r, ks)
		}
	}
	for _, o := range encrypted {
		const advice = "Flux makes %s %s from a file that it decrypts first: write the whole object to a SOPS file, and list that under manifests"
		o.lose(advice, o.kind(), o.name())
		for _, r := range ks.all() {
			if o.isGenerated() && r.mentions(o.name()) {
				r.hold(r.from, "it refers to %s %s, whose name in the cluster may end in another hash: correct the name", o.kind(), o.name())
			}
		}
	}
}

// isGenerated reports whether no file declares the object.
func (n node) isGenerated() bool { return n.object.Built && len(n.object.Sources) == 0 }

// all returns the releases that stand for a Kustomization's own objects.
func (ks *kustomization) all() []*release {
	if ks.manifests == nil {
		return ks.releases
	}
	return append([]*release{ks.manifests}, ks.releases...)
}

// mentions reports whether any text of the release or of its objects has a name in it.
func (r *release) mentions(name string) bool {
	return mentions(r.fields["values"], name) || mentions(r.fields["valuesFrom"], name) || mentions(r.fields["patches"], name) ||
		slices.ContainsFunc(r.objects, func(o node) bool { return mentions(o.Node, name) })
}

func mentions(n *yaml.Node, name string) bool {
	n = yamlfile.Resolve(n)
	return n != nil && (strings.Contains(n.Value, name) || slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return mentions(child, name) }))
}

// carries reports whether an object belongs into the manifests, and says why where it is left out.
func carries(c *conversion, k *cluster, o node) bool {
	group, _, _ := strings.Cut(o.groupKind(), "/")
	label := func(name string) string {
		return yamlfile.Text(o.Node, "metadata", "labels", "app.kubernetes.io/"+name)
	}
	copied, first := k.taken[o.object] && o.groupKind() != "Namespace", k.byID[o.id()]
	k.taken[o.object] = k.taken[o.object] || group != fluxHelmGroup && o.kind() != "HelmRelease"
	switch {
	case group == fluxHelmGroup, o.kind() == "HelmRelease", group == fluxSourceGroup, o.groupKind() == fluxKustomization, o.groupKind() == fluxArtifactGenerator:
	case o.groupKind() == "fluxcd.controlplane.io/ResourceSet":
		o.lose("its templates are not run, so what %s makes is left out: pass the output of flux-operator build resourceset too", o.key())
	case strings.HasSuffix(group, ".toolkit.fluxcd.io"), group == "fluxcd.controlplane.io":
		c.warn("objects of the kind %s of %s only steer Flux, and are left out", o.kind(), group)
	case label("part-of") == "flux" && label("instance") != "" && strings.HasSuffix(o.object.File, "gotk-components.yaml"):
		c.warnAt(o.object.File, "Flux's own installation is left out")
	case copied && !isNeededBesideValues(c, o):
	case isLeftAlone(o):
		c.warn("%s: %s %s is left out, as it tells Flux not to apply it", o.place(), o.kind(), o.name())
	case o.hasMark("ssa", "IfNotPresent"):
		o.lose("Flux only creates %s, where helmflow would also overwrite it, so it is left out: create it by other means", o.name())
	case o.name() == "" || o.kind() == "" || yamlfile.Text(o.Node, "apiVersion") == "":
		o.lose("an object needs apiVersion, kind and metadata.name, so this one is left out")
	case first.object != o.object:
		if string(asJSON(first.Node)) != string(asJSON(o.Node)) {
			o.lose("Kustomization %s applies another %s %s, and an object has one owner: that one is kept", first.object.owner.key(), o.kind(), o.name())
		}
	case o.ownNamespace() == "" && needsNamespace(o):
		o.get("metadata").lose("%s %s has no namespace, which Flux refuses too, so it is left out: add one, or a targetNamespace", o.kind(), o.name())
	case isEncrypted(o.Node) && !o.object.owner.get("spec", "decryption").exists():
		o.lose("helmflow would decrypt %s, and its Kustomization does not, so it is left out", o.name())
	default:
		complete := true
		o.eachUnknown(func(at node) bool { return at.field() != "metadata.name" && at.field() != "metadata.namespace" }, func(at node, u unknown) {
			at.lose("%s; %s %s is left out", u, o.kind(), o.name())
			complete = false
		})
		return complete
	}
	return false
}

// isNeededBesideValues reports whether anything may still use an object whose content a release now has as values.
func isNeededBesideValues(c *conversion, o node) bool {
	return len(yamlfile.Entries(yamlfile.Get(o.Node, "data"))) > 1 ||
		slices.ContainsFunc(c.releases, func(r *release) bool { return r.mentions(o.name()) }) ||
		slices.ContainsFunc(o.object.owner.objects, func(other node) bool {
			return other.object != o.object && !strings.Contains(other.groupKind(), ".fluxcd.io/") && mentions(other.Node, o.name())
		})
}

// needsNamespace knows only Kubernetes' own kinds. Any other that Flux can apply without a namespace needs none.
func needsNamespace(o node) bool {
	namespaced, known := openapi.IsNamespaceScoped(kyaml.TypeMeta{APIVersion: yamlfile.Text(o.Node, "apiVersion"), Kind: o.kind()})
	return known && namespaced
}

// newManifestsRelease chooses a namespace for the release's records alone, as each object has its own.
// Without one of the objects', it is not Flux's, which goes when Flux is uninstalled.
func newManifestsRelease(c *conversion, k *cluster, ks *kustomization, objects []node) *release {
	namespace := ""
	for _, o := range objects {
		namespace = cmp.Or(namespace, o.ownNamespace())
	}
	namespace = cmp.Or(namespace, "kube-system")
	name := fluxReleaseName(ks.name()+"-manifests", "", "")
	for n := 2; slices.ContainsFunc(c.releases, func(r *release) bool { return r.text("name") == name && r.text("namespace") == namespace }); n++ {
		name = fluxReleaseName(fmt.Sprintf("%s-manifests-%d", ks.name(), n), "", "")
	}
	r := c.newRelease(ks.node, "Kustomization "+ks.key(), namespace, name)
	r.putFlag("createNamespace", k.createsNamespace(namespace), false)
	return r
}

// nameOriginals lists the user's own files that already say what Flux would apply, and returns the other objects.
func (r *release) nameOriginals(ks *kustomization, objects []node) (rest []node) {
	byFile, named := map[string][]node{}, map[*object]bool{}
	for _, o := range objects {
		byFile[o.object.File] = append(byFile[o.object.File], o)
	}
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		documents, left := ks.build.Files[file], byFile[file]
		var matches []node
		for _, document := range documents {
			if i := slices.IndexFunc(left, func(o node) bool { return r.getsFrom(document, o) }); i >= 0 {
				matches = append(matches, left[i])
				left = slices.Delete(left, i, i+1)
			}
		}
		if len(matches) == 0 || len(matches) < len(documents) {
			continue
		}
		r.add("manifests", text(localPath(file)))
		for i, o := range matches {
			if named[o.object] = true; isEncrypted(o.Node) {
				r.patchMetadata(documents[i], o)
				o.warnOfEncryption()
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(objects), func(o node) bool { return named[o.object] })
}

// getsFrom reports whether the release would make o of a document. It can patch the metadata of an encrypted one.
func (r *release) getsFrom(document manifest.Document, o node) bool {
	if kind := yamlfile.Text(document.Root, "kind"); kind != o.kind() {
		return false
	}
	source := asJSON(document.Root)
	var own, wanted map[string]any
	if json.Unmarshal(source, &own) != nil || json.Unmarshal(asJSON(o.Node), &wanted) != nil || stackReference.Match(source) {
		return false
	}
	if metadata, _ := own["metadata"].(map[string]any); isEncrypted(o.Node) {
		own["metadata"] = wanted["metadata"]
	} else if metadata != nil && metadata["namespace"] == nil && o.ownNamespace() == r.text("namespace") {
		metadata["namespace"] = o.ownNamespace()
	}
	return reflect.DeepEqual(own, wanted)
}
