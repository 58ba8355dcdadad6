package artifact

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
)

// Overlay is the part of a Flux Kustomization's spec that decides what is built.
type Overlay struct {
	Path                    string        `json:"path"`
	TargetNamespace         string        `json:"targetNamespace"`
	NamePrefix              string        `json:"namePrefix"`
	NameSuffix              string        `json:"nameSuffix"`
	Patches                 []types.Patch `json:"patches"`
	Images                  []types.Image `json:"images"`
	Components              []string      `json:"components"`
	IgnoreMissingComponents bool          `json:"ignoreMissingComponents"`
	BuildMetadata           []string      `json:"buildMetadata"`
}

// kustomizationIn returns the kustomization file of a directory, or "".
func (a *Artifact) kustomizationIn(dir string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if file := path.Join(dir, name); a.files[file] != "" {
			return file
		}
	}
	return ""
}

// resourcesIn lists what Flux takes from a directory that has no kustomization:
// the YAML files at any depth, and whole those directories that have one.
func (a *Artifact) resourcesIn(dir string) []string {
	var resources []string
	for _, file := range a.under(dir) {
		resource, wanted := file, path.Ext(file) == ".yaml" || path.Ext(file) == ".yml"
		for above := path.Dir(file); above != dir; above = path.Dir(above) {
			if a.kustomizationIn(above) != "" {
				resource, wanted = above, true
			}
		}
		if wanted {
			resources = append(resources, "./"+strings.TrimPrefix(resource, dir+"/"))
		}
	}
	return slices.Compact(resources)
}

// edit changes the directory's own kustomization, as Flux does. So a namespace or a prefix
// replaces the one there, where one more layer would add to it.
func (o Overlay) edit(k *types.Kustomization, exists func(component string) bool) {
	k.Namespace = cmp.Or(o.TargetNamespace, k.Namespace)
	k.NamePrefix = cmp.Or(o.NamePrefix, k.NamePrefix)
	k.NameSuffix = cmp.Or(o.NameSuffix, k.NameSuffix)
	k.Patches = append(k.Patches, o.Patches...)
	for _, component := range o.Components {
		if !o.IgnoreMissingComponents || exists(component) {
			k.Components = append(k.Components, component)
		}
	}
	for _, image := range o.Images {
		i := slices.IndexFunc(k.Images, func(own types.Image) bool { return own.Name == image.Name })
		if i < 0 {
			k.Images = append(k.Images, image)
			continue
		}
		own := &k.Images[i]
		if own.NewName = cmp.Or(image.NewName, own.NewName); image.NewTag+image.Digest != "" {
			own.NewTag, own.Digest = image.NewTag, image.Digest
		}
	}
	if len(o.BuildMetadata) > 0 {
		k.BuildMetadata = o.BuildMetadata
	}
}
