package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// building guards Kustomize's OpenAPI schema, which is global.
var building sync.Mutex

func isKustomization(path string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
}

func (r *Reader) kustomize(dir string) error {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(abs); err == nil {
		abs = target
	}
	disk := &guardedDisk{FileSystem: filesys.MakeFsOnDisk(), reader: r, dir: dir, abs: abs, sources: map[string][]Document{}}
	text, err := build(disk, abs)
	switch {
	case disk.refused != nil:
		return disk.refused
	case err != nil && disk.malformed != nil:
		return disk.malformed
	case err != nil:
		return fmt.Errorf("kustomize cannot build it: %s", withoutContent(err))
	}
	documents, err := parse(dir, text)
	for _, document := range documents {
		document.Built, document.Sources = true, disk.sources[kindAndName(document.Root)]
		r.Documents = append(r.Documents, document)
	}
	return err
}

func build(disk filesys.FileSystem, dir string) (text []byte, err error) {
	building.Lock()
	defer building.Unlock()
	defer func() {
		if recover() != nil { // Kustomize panics on some malformed objects.
			err = errors.New("an object or a patch is malformed")
		}
	}()
	options := krusty.MakeDefaultOptions() // Plugins and Helm are off.
	options.LoadRestrictions = types.LoadRestrictionsNone
	resources, err := krusty.MakeKustomizer(options).Run(disk, dir)
	if err != nil {
		return nil, err
	}
	return resources.AsYaml()
}

var quotedContent = regexp.MustCompile("(?s)(\n|\\{|map\\[|`|literal source|\\[patch:|invalid utf8).*")

// withoutContent cuts an error where Kustomize starts to quote its input.
func withoutContent(err error) string {
	if cut := quotedContent.ReplaceAllString(err.Error(), ""); cut != err.Error() {
		return cut + "... (kustomize build shows the rest)"
	}
	return err.Error()
}

func kindAndName(root *yaml.Node) string {
	return yamlfile.Text(root, "kind") + "/" + yamlfile.Text(root, "metadata", "name")
}

// guardedDisk sees each file before Kustomize does. Kustomize has no switch for
// the network, so a file that names a remote source is withheld from it.
type guardedDisk struct {
	filesys.FileSystem
	reader   *Reader
	dir, abs string
	sources  map[string][]Document
	refused  *Error
	// malformed may be a generator's input, so it counts only if the build fails.
	malformed *Error
}

func (g *guardedDisk) ReadFile(path string) ([]byte, error) {
	data, err := g.reader.readFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	name := path
	if relative, err := filepath.Rel(g.abs, path); err == nil {
		name = filepath.Join(g.dir, relative)
	}
	documents, err := parse(name, data)
	if textErr, ok := errors.AsType[*yamlfile.Error](err); ok && (textErr.OverLimit || isKustomization(path)) {
		g.refused = cmp.Or(g.refused, fileError(name, err))
	} else if err != nil && isYAML(path) {
		g.malformed = cmp.Or(g.malformed, fileError(name, err))
	}
	for _, document := range documents {
		g.sources[kindAndName(document.Root)] = append(g.sources[kindAndName(document.Root)], document)
		if isKustomization(path) || yamlfile.Text(document.Root, "apiVersion") == konfig.BuiltinPluginApiVersion {
			if found := outsideReference(document.Root, ""); found != nil {
				g.refused = cmp.Or(g.refused, &Error{name, found.Line, found.Message})
			}
		}
	}
	if g.refused != nil {
		return nil, g.refused
	}
	if isKustomization(path) || isYAML(path) && err == nil && bytes.IndexByte(data, 0) >= 0 {
		return yamlfile.Normalize(data) // Other text stays as it is, for the generators.
	}
	return data, nil
}

var (
	remote     = regexp.MustCompile(`(?i)^(?:[^=\s]*=)?(?:git::|(?:https?|ssh|file):|github\.com[/:]|[a-z][a-z0-9-]*@[^/:]*[/:])`)
	pluginKeys = []string{"generators", "transformers", "validators"}
	pathKeys   = append([]string{"resources", "bases", "components", "crds", "configurations", "patchesstrategicmerge",
		"patches", "path", "paths", "files", "env", "envs", "targetfilepath"}, pluginKeys...)
)

// outsideReference finds what a kustomization, or the settings of a built-in
// plugin, would fetch or run. key is the lower-case key that n lies under.
func outsideReference(n *yaml.Node, key string) *yamlfile.Error {
	n = yamlfile.Resolve(n)
	switch {
	case key == "helmcharts", key == "helmchartinflationgenerator":
		return &yamlfile.Error{Line: n.Line, Message: "a kustomization may not run Helm: make the chart a release of its own"}
	case n.Kind == yaml.ScalarNode && slices.Contains(pathKeys, key) && remote.MatchString(n.Value):
		return &yamlfile.Error{Line: n.Line, Message: "a kustomization may not fetch remote files: download them, and name the copy"}
	case n.Kind == yaml.ScalarNode && slices.Contains(pluginKeys, key):
		inline, _ := yamlfile.Documents([]byte(n.Value))
		for _, root := range inline {
			if found := outsideReference(root, ""); found != nil {
				return &yamlfile.Error{Line: n.Line, Message: found.Message}
			}
		}
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			if found := outsideReference(item, key); found != nil {
				return found
			}
		}
	}
	for _, entry := range yamlfile.Entries(n) {
		child := strings.ToLower(entry.Key.Value)
		if strings.HasSuffix(child, "annotations") || strings.HasSuffix(child, "labels") {
			continue
		}
		if found := outsideReference(entry.Value, child); found != nil {
			return found
		}
	}
	return nil
}
