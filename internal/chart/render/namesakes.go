package render

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/resid"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/helmflow/helmflow/api"
)

// tellFromDefault gives the release's namespace to each object that has none and a namesake in "default", as Kustomize
// takes the two for one. It does the same for the patches that name such an object, and returns the patches.
func (r *revision) tellFromDefault(patches []api.Patch) ([]api.Patch, error) {
	if r.Namespace == resid.DefaultNamespace || !strings.Contains(r.Manifest, resid.DefaultNamespace) {
		return patches, nil
	}
	inDefault := map[resid.ResId]bool{}
	for _, object := range resources(r.Manifest) {
		if object.GetNamespace() == resid.DefaultNamespace && !object.GetGvk().IsClusterScoped() {
			inDefault[object.CurId()] = true
		}
	}
	if len(inDefault) == 0 {
		return patches, nil
	}
	tell := func(stream string) (string, error) {
		var nodes []*kyaml.RNode
		told := false
		for _, object := range resources(stream) {
			namesake := resid.NewResIdWithNamespace(object.GetGvk(), object.GetName(), resid.DefaultNamespace)
			if object.GetNamespace() == "" && inDefault[namesake] {
				if err := object.SetNamespace(r.Namespace); err != nil {
					return "", err
				}
				told = true
			}
			nodes = append(nodes, &object.RNode)
		}
		if !told {
			return stream, nil
		}
		return kio.StringAll(nodes)
	}
	patches = slices.Clone(patches)
	texts := []*string{&r.Manifest}
	for i := range r.documents {
		texts = append(texts, &r.documents[i].Content)
	}
	for i := range patches {
		if patches[i].Target == nil {
			texts = append(texts, &patches[i].Patch)
		}
	}
	for _, text := range texts {
		var err error
		if *text, err = tell(*text); err != nil {
			return nil, err
		}
	}
	return patches, nil
}
