package render

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/kyaml/kio"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/helm"
	"github.com/helmflow/helmflow/internal/redact"
)

// pathAnnotation takes a document's file through post-rendering. Programs written for Helm 4 may look for this name.
const pathAnnotation = "postrenderer.helm.sh/postrender-filename"

// transform turns one stream of objects into another.
type transform func(stream string) (string, error)

// postRender passes a revision through the user's program, and then through patches and images.
func postRender(r Request, rendered *revision, worker *parent) (warnings []string, err error) {
	if len(r.Helm.PostRenderer) > 0 {
		program := func(stream string) (string, error) {
			reply, err := worker.ask(kindPostRender, []byte(stream))
			return string(reply.Body), err
		}
		if r.PostRenderHooks {
			err = rendered.pipeAll(program)
		} else {
			rendered.Manifest, err = program(rendered.Manifest)
			rendered.documents = []helm.Document{{Path: generated(0), Content: rendered.Manifest}}
		}
	}
	if err != nil || len(r.Patches)+len(r.Images) == 0 {
		return nil, err
	}
	if r.Patches, err = rendered.tellFromDefault(r.Patches); err != nil {
		return nil, err
	}
	before, hooks := resources(rendered.Manifest), hookResources(rendered.Hooks)
	if _, replaced, err := withoutDuplicates(before); err == nil {
		for _, name := range replaced {
			warnings = append(warnings, name+" is rendered more than once, and the last one is used")
		}
	}
	if r.PostRenderHooks {
		err = rendered.customiseAll(r.Patches, r.Images)
	} else {
		rendered.Manifest, err = customise(rendered.Manifest, r.Patches, r.Images)
	}
	return append(warnings, misses(r, append(before, resources(rendered.Manifest)...), hooks)...), err
}

// customise is kustomize for a stream that may have an object twice.
func customise(stream string, patches []api.Patch, images []api.Image) (string, error) {
	manifest := []byte(stream)
	if distinct, replaced, err := withoutDuplicates(resources(stream)); err == nil && len(replaced) > 0 {
		if manifest, err = distinct.AsYaml(); err != nil {
			return "", err
		}
	}
	manifest, err := kustomize(manifest, patches, images)
	return string(manifest), err
}

// pipeAll sends hooks and other objects through in one stream, as Helm 4 does.
func (r *revision) pipeAll(through transform) error {
	all := slices.Clone(r.documents)
	for _, hook := range r.Hooks {
		all = append(all, helm.Document{Path: hook.Path, Content: hook.Manifest})
	}
	slices.SortStableFunc(all, func(a, b helm.Document) int { return strings.Compare(a.Path, b.Path) })
	files := output{}
	if err := files.pipe(all, through); err != nil {
		return err
	}
	return r.take(files)
}

// customiseAll takes each hook through Kustomize on its own. In one stream a hook could not share its
// name with a regular object or with another event's hook, nor go by a generateName.
func (r *revision) customiseAll(patches []api.Patch, images []api.Image) error {
	patches = oneByOne(patches)
	regular, hooks, files := resources(r.Manifest), hookResources(r.Hooks), output{}
	// A patch that names an object fails where that is missing, as it should if it is missing everywhere.
	forManifest := slices.DeleteFunc(slices.Clone(patches), func(p api.Patch) bool { return !names(p, regular) && names(p, hooks) })
	err := files.pipe(r.documents, func(stream string) (string, error) { return customise(stream, forManifest, images) })
	for i := 0; i < len(r.Hooks) && err == nil; i++ {
		hook := r.Hooks[i]
		own := hookResources(r.Hooks[i : i+1])
		forHook := slices.DeleteFunc(slices.Clone(patches), func(p api.Patch) bool { return p.Target == nil && !names(p, own) })
		err = files.pipe([]helm.Document{{Path: hook.Path, Content: hook.Manifest}}, whileNamed(func(stream string) (string, error) {
			return customise(stream, forHook, images)
		}))
	}
	if err != nil {
		return err
	}
	return r.take(files)
}

// oneByOne splits each patch that has no target and names several objects.
func oneByOne(patches []api.Patch) (single []api.Patch) {
	for _, patch := range patches {
		named := resources(patch.Patch)
		if patch.Target != nil || len(named) < 2 {
			single = append(single, patch)
			continue
		}
		for _, object := range named {
			single = append(single, api.Patch{Patch: object.MustString()})
		}
	}
	return single
}

// names reports whether a patch has no target, and names one of the objects.
func names(patch api.Patch, objects []*resource.Resource) bool {
	named := resources(patch.Patch)
	return patch.Target == nil && len(named) > 0 && slices.ContainsFunc(objects, func(object *resource.Resource) bool { return object.CurId().Equals(named[0].CurId()) })
}

// whileNamed lends each object that has only a generateName that name, as Kustomize needs one.
func whileNamed(through transform) transform {
	return func(stream string) (string, error) {
		lent := map[string]bool{}
		stream, err := edit(stream, func(object *kyaml.RNode) error {
			prefix, _ := object.GetString("metadata.generateName") // Without one, Kustomize names the fault.
			if object.GetName() != "" || prefix == "" {
				return nil
			}
			lent[prefix] = true
			return object.SetName(prefix)
		})
		if err == nil {
			stream, err = through(stream)
		}
		if err != nil {
			return "", err
		}
		return edit(stream, func(object *kyaml.RNode) error {
			if !lent[object.GetName()] {
				return nil
			}
			return object.PipeE(kyaml.Lookup("metadata"), kyaml.Clear("name"))
		})
	}
}

func edit(stream string, change func(*kyaml.RNode) error) (string, error) {
	objects, err := kio.ParseAll(stream)
	for i := 0; i < len(objects) && err == nil; i++ {
		err = change(objects[i])
	}
	if err != nil {
		return "", err
	}
	return kio.StringAll(objects)
}

// output is what post-rendering has made, by the file that it came from.
type output map[string]string

// generated is the file of an object that no template has made, by its place in the stream.
func generated(position int) string { return fmt.Sprintf("generated-by-postrender-%d.yaml", position) }

func (o output) pipe(documents []helm.Document, through transform) error {
	var parts []string
	for _, document := range documents {
		part, err := edit(document.Content, func(object *kyaml.RNode) error {
			return object.PipeE(kyaml.SetAnnotation(pathAnnotation, document.Path))
		})
		if err != nil {
			return redact.Errorf("%s: %w", document.Path, err)
		}
		if part != "" {
			parts = append(parts, part)
		}
	}
	stream, err := through(strings.Join(parts, "---\n"))
	if err != nil {
		return err
	}
	objects, err := kio.ParseAll(stream)
	for i := 0; i < len(objects) && err == nil; i++ {
		path := cmp.Or(objects[i].GetAnnotations()[pathAnnotation], generated(i))
		cleared := objects[i].PipeE(kyaml.ClearAnnotation(pathAnnotation))
		text, encoded := kio.StringAll(objects[i : i+1])
		o[path], err = o[path]+"---\n"+text, errors.Join(cleared, encoded)
	}
	if err != nil {
		return redact.Errorf("read what post-rendering has made: %w", err)
	}
	return nil
}
