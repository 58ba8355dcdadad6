package importer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/importer/artifact"
	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// build is the outcome of one run of Kustomize, which all rounds share.
type build struct {
	*artifact.Built
	err error
	// read holds the real paths of Files, and namesakes their documents by kind and name.
	read      map[string]bool
	namesakes map[string][]manifest.Document
}

type buildKey struct {
	source  *artifact.Artifact
	overlay string
}

// apply finds the objects that a Kustomization applies.
func (f *follower) apply(ks *kustomization) {
	spec := ks.get("spec")
	leaveOut := func(at node, cause any) {
		at.lose("%v; Kustomization %s is left out with all that it applies", cause, ks.key())
		spec.whole()
	}
	if remote := spec.get("kubeConfig"); remote.exists() {
		leaveOut(remote, "it is for another cluster, so it belongs in that cluster's stack")
		return
	}
	source, err := f.source(spec.get("sourceRef"), ks.namespace(), 0)
	if err != nil {
		leaveOut(spec.get("sourceRef"), err)
		return
	}
	overlay := overlayOf(spec)
	b := f.build(source, overlay)
	if errors.Is(b.err, artifact.ErrNoDirectory) {
		leaveOut(spec.get("path"), fmt.Sprintf("the source has no files under %s: check the path and .sourceignore, or name the source's root with --source %s=DIR",
			overlay.Path, spec.get("sourceRef", "name").text()))
		return
	} else if b.err != nil {
		leaveOut(spec.get("path"), b.err)
		return
	}
	ks.build = b
	for _, remote := range b.Remote {
		f.c.lose(remote.File, remote.Line, "resources", "import fetches nothing, so this is left out: download it, and name the copy")
	}
	scope, patches := f.scopeOf(ks), inlinePatches(spec)
	for _, built := range b.Objects {
		f.size += len(built.YAML)
		o, err := f.object(ks, built, patches)
		if err != nil {
			spec.get("path").lose("an object that it builds cannot be read, and is left out: %v", err)
		} else if err := scope.substitute(&o, built.YAML); err != nil {
			o.lose("%v; %s is left out", err, o.name())
		} else {
			addCommonMetadata(o, spec.get("commonMetadata"))
			ks.objects = append(ks.objects, o)
		}
	}
}

func overlayOf(spec node) artifact.Overlay {
	overlay := artifact.Overlay{Path: spec.get("path").text(), TargetNamespace: spec.get("targetNamespace").text(),
		NamePrefix: spec.get("namePrefix").text(), NameSuffix: spec.get("nameSuffix").text(),
		IgnoreMissingComponents: spec.get("ignoreMissingComponents").flag(false)}
	decodeItems(spec.get("patches"), &overlay.Patches, "a patch as text, with an optional target")
	decodeItems(spec.get("images"), &overlay.Images, "name, newName, newTag and digest as text")
	decodeItems(spec.get("components"), &overlay.Components, "a path")
	decodeItems(spec.get("buildMetadata"), &overlay.BuildMetadata, "the name of an option")
	// Before v1 of its API, a Kustomization could also hold patches as YAML.
	old := &release{fields: fields{}}
	if old.addStructuredPatches(spec.get("patchesStrategicMerge"), spec.get("patchesJson6902")); old.fields["patches"] != nil {
		decodeItems(spec.child("patchesJson6902", old.fields["patches"]), &overlay.Patches, "a patch with its target")
	}
	return overlay
}

func decodeItems[T any](list node, into *[]T, what string) {
	for _, item := range list.items() {
		var value T
		if json.Unmarshal(asJSON(item.whole()), &value) != nil {
			item.fail("expected %s", what)
		} else {
			*into = append(*into, value)
		}
	}
}

// asJSON gives equal bytes for equal content. It is nil for what Kubernetes would not read.
func asJSON(n *yaml.Node) []byte {
	if n == nil {
		return nil
	}
	text, _ := helmyaml.YAMLToJSON(yamlfile.Flow(n))
	return text
}

func (f *follower) build(source *artifact.Artifact, overlay artifact.Overlay) *build {
	text, _ := json.Marshal(overlay) // It has only texts and flags.
	key := buildKey{source, string(text)}
	if b := f.builds[key]; b != nil {
		return b
	}
	b := &build{read: map[string]bool{}, namesakes: map[string][]manifest.Document{}}
	if b.Built, b.err = source.Build(overlay); b.err == nil {
		for _, file := range slices.Sorted(maps.Keys(b.Files)) {
			b.read[realPath(file)] = true
			for _, document := range b.Files[file] {
				b.namesakes[kindAndName(document.Root)] = append(b.namesakes[kindAndName(document.Root)], document)
			}
		}
	}
	f.builds[key] = b
	return b
}

func kindAndName(root *yaml.Node) string {
	return yamlfile.Text(root, "kind") + "/" + yamlfile.Text(root, "metadata", "name")
}

// object parses what was built, and finds the documents in which a message should point at its fields.
func (f *follower) object(ks *kustomization, built artifact.Object, patches []manifest.Document) (node, error) {
	root, err := yamlfile.First(built.YAML)
	if err != nil {
		return node{}, err
	}
	o := node{Node: root, object: &object{Document: manifest.Document{File: built.File, Root: root, Built: true}, conversion: f.c, marks: map[string]mark{}, owner: ks}}
	if built.File == "" {
		o.object.File, _ = ks.where()
	}
	otherKind := func(d manifest.Document) bool { return yamlfile.Text(d.Root, "kind") != o.kind() }
	candidates := slices.DeleteFunc(slices.Clone(ks.build.Files[built.File]), otherKind)
	if len(candidates) == 0 {
		return o, nil
	}
	// Prefixes and suffixes keep the name within the new one.
	nearness := func(d manifest.Document) int {
		if name := yamlfile.Text(d.Root, "metadata", "name"); strings.Contains(o.name(), name) {
			return len(name)
		}
		return 0
	}
	origin := slices.MaxFunc(candidates, func(a, b manifest.Document) int { return nearness(a) - nearness(b) })
	o.object.Sources = slices.Concat(slices.DeleteFunc(slices.Clone(patches), otherKind), ks.build.namesakes[kindAndName(origin.Root)], []manifest.Document{origin})
	return o, nil
}

// inlinePatches returns the strategic merge patches of a Kustomization, with the lines that they have in its file.
func inlinePatches(spec node) []manifest.Document {
	var documents []manifest.Document
	for _, item := range spec.get("patches").items() {
		patch := item.get("patch")
		file, line := patch.where()
		if !strings.Contains(strings.TrimSpace(patch.text()), "\n") {
			line = max(line-1, 0) // Only a block starts below its key.
		}
		if root, err := yamlfile.First([]byte(strings.Repeat("\n", line) + patch.text())); err == nil && root != nil {
			documents = append(documents, manifest.Document{File: file, Root: root})
		}
	}
	return documents
}

// addCommonMetadata comes after the substitutions, and leaves selectors and templates alone.
func addCommonMetadata(o, common node) {
	for _, key := range []string{"labels", "annotations"} {
		for _, name := range common.get(key).keys() {
			metadata := yamlfile.Get(o.Node, "metadata")
			if own := yamlfile.Get(metadata, key); own == nil || own.Kind != yaml.MappingNode {
				setEntry(metadata, key, &yaml.Node{Kind: yaml.MappingNode})
			}
			setEntry(yamlfile.Get(metadata, key), name, common.get(key, name).scalar())
		}
	}
}

// setEntry changes a map that has no merge keys.
func setEntry(n *yaml.Node, key string, value *yaml.Node) {
	if n == nil || n.Kind != yaml.MappingNode {
		return
	}
	for i := 0; i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			n.Content[i+1] = value
			return
		}
	}
	n.Content = append(n.Content, text(key), value)
}
