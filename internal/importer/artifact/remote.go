package artifact

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// Kustomize has no switch for the network, so it must never see a name that it would fetch.
var (
	remoteName = regexp.MustCompile(`(?i)^(?:[^=]*=)?(?:git::|(?:https?|ssh|file):|github\.com[/:]|[a-z][a-z0-9-]*@[^/:]*[/:])`)
	pluginKeys = []string{"generators", "transformers", "validators"}
	fileKeys   = append(strings.Fields("resources bases components crds configurations patchesstrategicmerge patches path paths files env envs targetfilepath"), pluginKeys...)

	builtinPlugin = regexp.MustCompile(`apiVersion\W+builtin\b`)
)

// withoutRemoteResources takes them out of a kustomization, so that the rest can be built, and returns its text.
func (d *disk) withoutRemoteResources(kustomization manifest.Document) []byte {
	for _, key := range []string{"resources", "bases"} {
		if list := yamlfile.Get(kustomization.Root, key); list != nil && list.Kind == yaml.SequenceNode {
			list.Content = slices.DeleteFunc(list.Content, func(item *yaml.Node) bool {
				remote := remoteName.MatchString(yamlfile.Text(item))
				if remote {
					d.built.Remote = append(d.built.Remote, manifest.Error{File: kustomization.File, Line: item.Line})
				}
				return remote
			})
		}
	}
	return yamlfile.Flow(kustomization.Root)
}

// remoteIn finds what a kustomization, or the settings of a built-in plugin, would fetch
// or give to Helm. n lies under key, which Kustomize reads in any case of letters.
func remoteIn(n *yaml.Node, key string) *yaml.Node {
	n, key = yamlfile.Resolve(n), strings.ToLower(strings.ToUpper(key))
	switch {
	case n == nil, strings.HasSuffix(key, "annotations"), strings.HasSuffix(key, "labels"):
		return nil
	case key == "helmcharts", key == "helmchartinflationgenerator",
		slices.Contains(fileKeys, key) && (remoteName.MatchString(n.Value) || n.ShortTag() == "!!binary"):
		return n
	case n.Kind == yaml.ScalarNode && slices.Contains(pluginKeys, key):
		inline, err := yamlfile.Documents([]byte(n.Value))
		if err != nil || slices.ContainsFunc(inline, func(root *yaml.Node) bool { return remoteIn(root, "") != nil }) {
			return n
		}
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			if found := remoteIn(item, key); found != nil {
				return found
			}
		}
	}
	for _, entry := range yamlfile.Entries(n) {
		if found := remoteIn(entry.Value, entry.Key.Value); found != nil {
			return found
		}
	}
	return nil
}
