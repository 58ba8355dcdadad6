package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
)

// kustomize applies patches and images. The kustomization is built from fields
// that can name no file and no URL.
func kustomize(manifest []byte, patches []api.Patch, images []api.Image) ([]byte, error) {
	if len(patches)+len(images) == 0 || len(bytes.TrimSpace(manifest)) == 0 {
		return manifest, nil
	}
	patches = slices.Clone(patches)
	for i, patch := range patches {
		text := strings.TrimSpace(patch.Patch)
		if text == "" {
			return nil, redact.Errorf("patch %d is empty", i+1)
		}
		// Kustomize takes whatever starts with a bracket for JSON, though it may be YAML.
		if text[0] == '[' && !json.Valid([]byte(text)) {
			if converted, err := yaml.YAMLToJSON([]byte(text)); err == nil {
				patches[i].Patch = string(converted)
			}
		}
	}
	kustomization, err := json.Marshal(struct {
		Resources []string    `json:"resources"`
		Patches   []api.Patch `json:"patches,omitempty"`
		Images    []api.Image `json:"images,omitempty"`
	}{[]string{"manifest.yaml"}, patches, images})
	if err != nil {
		return nil, err
	}
	files := filesys.MakeFsInMemory()
	if err := errors.Join(files.WriteFile("/kustomization.yaml", kustomization), files.WriteFile("/manifest.yaml", manifest)); err != nil {
		return nil, err
	}
	objects, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, "/")
	if err != nil {
		return nil, redact.Errorf("apply patches and images: %w", err)
	}
	return objects.AsYaml()
}
