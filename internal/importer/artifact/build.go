package artifact

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// ErrNoDirectory is the error for a path that the artifact does not have.
var ErrNoDirectory = errors.New("there is no such directory")

// Built is what Kustomize has made of a directory.
type Built struct {
	Objects []Object
	// Files are those that were read, by their paths on disk, with their YAML documents.
	Files map[string][]manifest.Document
	// Remote has the places that name resources on the network, which are left out.
	Remote []manifest.Error
}

// Object is one object, before any substitution.
type Object struct {
	// YAML is the text in which Flux substitutes. Its quotes decide which types the values get.
	YAML []byte
	// File is the path on disk of the file that declares it, or of the kustomization that generates it. It may be empty.
	File string
}

// Build builds the overlay's directory. An error that lies in a file is a *manifest.Error. None quotes a file's content.
func (a *Artifact) Build(overlay Overlay) (*Built, error) {
	dir, ok := inside(overlay.Path)
	switch {
	case !ok:
		return nil, errors.New("it leaves the source: write it without \"..\"")
	case !a.dirs[dir]:
		return nil, ErrNoDirectory
	}
	d := &disk{artifact: a, built: &Built{Files: map[string][]manifest.Document{}}}
	var k types.Kustomization
	file := a.kustomizationIn(dir)
	if file == "" {
		file, k.Resources = path.Join(dir, konfig.DefaultKustomizationFileName()), a.resourcesIn(dir)
	} else if text, err := d.ReadFile(path.Join(mount, file)); err != nil {
		return nil, d.explain(err)
	} else if err := yaml.Unmarshal(text, &k); err != nil {
		return nil, &manifest.Error{File: a.files[file], Message: "is no kustomization: " + withoutContent(err)}
	}
	overlay.edit(&k, func(component string) bool { return a.dirs[path.Join(dir, component)] })
	keepOrigins := slices.Contains(k.BuildMetadata, types.OriginAnnotations)
	k.BuildMetadata = append(slices.Clip(k.BuildMetadata), types.OriginAnnotations)
	if err := d.replace(file, k); err != nil {
		return nil, err
	}
	resources, err := kustomize(d, path.Join(mount, dir))
	if err != nil || d.refused != nil {
		return nil, d.explain(err)
	}
	for _, resource := range resources.Resources() {
		var object Object
		if origin, _ := resource.GetOrigin(); origin != nil { // A patch may have replaced all annotations.
			object.File = a.files[path.Join(dir, origin.Path+origin.ConfiguredIn)]
		}
		if !keepOrigins {
			err = resource.SetOrigin(nil)
		}
		if err == nil {
			object.YAML, err = resource.AsYAML()
		}
		if err != nil {
			return nil, d.explain(err)
		}
		d.built.Objects = append(d.built.Objects, object)
	}
	return d.built, nil
}

// replace has Kustomize read a kustomization that is in no file.
func (d *disk) replace(file string, k types.Kustomization) error {
	text, err := yaml.Marshal(k)
	if err != nil {
		return errors.New(withoutContent(err))
	}
	root, err := yamlfile.First(text)
	if err != nil {
		return err
	}
	if remoteIn(root, "") != nil {
		return errors.New("a component or a patch is remote: download it, and name the copy")
	}
	d.topFile, d.topText = file, text
	return nil
}

// schema guards Kustomize's OpenAPI schema, which is global.
var schema sync.Mutex

func kustomize(d *disk, dir string) (resources resmap.ResMap, err error) {
	schema.Lock()
	defer schema.Unlock()
	defer func() {
		if d.ownSchema {
			openapi.ResetOpenAPI()
		}
		if recover() != nil { // Kustomize panics on some malformed objects.
			err = errors.New("an object or a patch is malformed")
		}
	}()
	return krusty.MakeKustomizer(&krusty.Options{LoadRestrictions: types.LoadRestrictionsNone, PluginConfig: types.DisabledPluginConfig()}).Run(d, dir)
}

// explain prefers what the disk has seen to Kustomize's own error, which has no lines.
func (d *disk) explain(err error) error {
	switch {
	case d.refused != nil:
		return d.refused
	case d.missing != "" && strings.Contains(err.Error(), d.missing+": "+errMissing.Error()):
		return fmt.Errorf("it needs %s, which the source lacks: add it, and check that it is no symbolic link and not in .sourceignore", strings.TrimPrefix(d.missing, mount+"/"))
	case d.malformed != nil:
		return d.malformed
	}
	return errors.New("kustomize cannot build it: " + strings.ReplaceAll(withoutContent(err), mount+"/", ""))
}

var quotation = regexp.MustCompile("(?s)(\n|\\{|map\\[|`|literal source|\\[patch:|invalid utf8).*")

// withoutContent cuts an error where Kustomize starts to quote its input, which may be a Secret.
func withoutContent(err error) string {
	return quotation.ReplaceAllString(err.Error(), "... (flux build kustomization shows the rest)")
}
