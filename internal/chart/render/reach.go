package render

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/release"
	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/helmflow/helmflow/api"
)

// resources reads objects as Kustomize does, which reports what does not parse.
func resources(manifest string) []*resource.Resource {
	all, _ := provider.NewDefaultDepProvider().GetResourceFactory().SliceFromBytes([]byte(manifest))
	return all
}

func title(object *resource.Resource) string { return object.GetKind() + "/" + object.GetName() }

// withoutDuplicates leaves the later of two objects with one identity, as an apply does: Kustomize would refuse both.
func withoutDuplicates(objects []*resource.Resource) (distinct resmap.ResMap, replaced []string, err error) {
	last := map[resid.ResId]*resource.Resource{}
	identity := func(object *resource.Resource) resid.ResId {
		id := object.CurId()
		id.Namespace = id.EffectiveNamespace()
		return id
	}
	for _, object := range objects {
		last[identity(object)] = object
	}
	distinct = resmap.New()
	for _, object := range objects {
		if last[identity(object)] != object {
			replaced = append(replaced, title(object))
		} else if err := distinct.Append(object); err != nil {
			return nil, nil, err
		}
	}
	return distinct, replaced, nil
}

// generateName lets Kustomize read a hook that has no name.
var generateName = regexp.MustCompile(`\bgenerateName:`)

func hookResources(hooks []*release.Hook) (all []*resource.Resource) {
	for _, hook := range hooks {
		found := resources(hook.Manifest)
		if len(found) == 0 {
			found = resources(generateName.ReplaceAllString(hook.Manifest, "name:"))
		}
		all = append(all, found...)
	}
	return all
}

// misses says which entries of patches and images find nothing in the objects, and which would find
// a hook that they do not reach. The objects are the manifest's, before and after Kustomize.
func misses(r Request, objects, hooked []*resource.Resource) (warnings []string) {
	switch {
	case r.PostRenderHooks:
		objects, hooked = append(objects, hooked...), nil
	case r.NoHooks:
		hooked = nil
	}
	report := func(entry string, matches, changes func(*resource.Resource) bool) {
		var missed []string
		for _, hook := range hooked {
			if matches(hook) && changes(hook) {
				missed = append(missed, title(hook))
			}
		}
		if len(missed) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s does not reach the hook %s, as hooks are not post-rendered; set postRenderHooks: true, or the chart's values", entry, strings.Join(missed, ", ")))
		} else if !slices.ContainsFunc(objects, matches) && !slices.ContainsFunc(hooked, matches) {
			warnings = append(warnings, entry+" matches nothing")
		}
	}
	for i, patch := range r.Patches {
		if selector := selectorOf(patch); selector != nil {
			report(fmt.Sprintf("entry %d of patches", i+1), func(object *resource.Resource) bool { return selects(*selector, object) }, func(*resource.Resource) bool { return true })
		}
	}
	for i, image := range r.Images {
		// Kustomize takes the name as a regular expression, before any tag and digest.
		name, err := regexp.Compile(`^` + image.Name + `(:[\w.{}-]*)?(@sha256:[\w.{}-]*)?$`)
		if err != nil || slices.ContainsFunc(r.Images[:i], func(earlier api.Image) bool { return name.MatchString(earlier.NewName) }) {
			continue
		}
		report(fmt.Sprintf("entry %d of images (%s)", i+1, image.Name),
			func(object *resource.Resource) bool { return slices.ContainsFunc(imagesOf(object), name.MatchString) },
			func(hook *resource.Resource) bool { return replaces(image, hook) })
	}
	return warnings
}

// selectorOf returns what a patch aims at: its target, or else the object that it names.
func selectorOf(patch api.Patch) *types.Selector {
	if patch.Target == nil {
		named := resources(patch.Patch)
		if len(named) == 0 {
			return nil
		}
		patch.Target = &api.Target{Kind: named[0].GetKind(), Name: regexp.QuoteMeta(named[0].GetName())}
	}
	var selector types.Selector
	if encoded, err := json.Marshal(patch.Target); err != nil || json.Unmarshal(encoded, &selector) != nil {
		return nil
	}
	return &selector
}

func selects(selector types.Selector, object *resource.Resource) bool {
	one := resmap.New()
	_ = one.Append(object)              // The first cannot be a duplicate.
	selected, _ := one.Select(selector) // Kustomize reports a selector that does not parse.
	return len(selected) > 0
}

func imagesOf(object *resource.Resource) (images []string) {
	var visit func(key string, node any)
	visit = func(key string, node any) {
		switch node := node.(type) {
		case string:
			if key == "image" || key == "reference" {
				images = append(images, node)
			}
		case map[string]any:
			for key, value := range node {
				visit(key, value)
			}
		case []any:
			for _, item := range node {
				visit("", item)
			}
		}
	}
	content, _ := object.Map() // It has been parsed.
	for _, part := range []string{"spec", "template"} {
		visit("", content[part])
	}
	return images
}

// replaces reports whether an entry would change a hook, which may have the wanted image already.
func replaces(image api.Image, hook *resource.Resource) bool {
	changed, err := kustomize([]byte(hook.MustYaml()), nil, []api.Image{image})
	after := resources(string(changed))
	return err != nil || len(after) != 1 || !slices.Equal(slices.Sorted(slices.Values(imagesOf(hook))), slices.Sorted(slices.Values(imagesOf(after[0]))))
}
