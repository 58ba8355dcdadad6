package values

import (
	"strings"

	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/stackfile/values/yamlfile"
)

// parseYAML parses twice: once into nodes, to check the limits and to know the
// lines, and once with Helm's parser, which alone gives Helm's types.
func parseYAML(data []byte) (map[string]any, error) {
	text, err := yamlfile.Normalize(data)
	if err != nil {
		return nil, err
	}
	root, err := yamlfile.First(text)
	if err != nil {
		return nil, err
	}
	parsed := map[string]any{}
	if err := helmyaml.Unmarshal(text, &parsed); err != nil {
		if located := Locate(root); located != nil {
			return nil, located
		}
		return nil, yamlfile.Explain(text, err)
	}
	return parsed, nil
}

// Locate finds the first place in a document that is valid YAML but cannot be
// values. It returns nil if there is none.
func Locate(root *yaml.Node) *yamlfile.Error {
	if yamlfile.IsNull(root) {
		return nil
	}
	if root.Kind != yaml.MappingNode {
		return &yamlfile.Error{Line: root.Line, Message: "values must be a map: write lines of the form key: value"}
	}
	return locate(root)
}

func locate(n *yaml.Node) *yamlfile.Error {
	if n.Kind == yaml.ScalarNode && n.Style&yaml.TaggedStyle != 0 && n.Decode(new(any)) != nil {
		return &yamlfile.Error{Line: n.Line, Message: "the value does not fit its !! tag: remove the tag"}
	}
	for i, child := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0
		target := child
		if child.Kind == yaml.AliasNode {
			target = child.Alias
		}
		switch {
		case isKey && target.Kind != yaml.ScalarNode:
			return &yamlfile.Error{Line: child.Line, Message: "a key is a map or a list, as in an unquoted {{ template }}: values are not templated, so quote it"}
		case isKey && yamlfile.IsNull(target):
			return &yamlfile.Error{Line: child.Line, Message: "a key is null: quote it"}
		case isKey && child.ShortTag() == "!!merge" && yamlfile.Merged(n.Content[i+1]) == nil:
			return &yamlfile.Error{Line: child.Line, Message: "a merge key (<<) takes a map or a list of maps"}
		case !isKey && target.ShortTag() == "!!float" && strings.ContainsAny(target.Value, "nN"):
			return &yamlfile.Error{Line: child.Line, Message: "Helm cannot hold an infinite number or NaN: quote it"}
		}
		if err := locate(child); err != nil {
			return err
		}
	}
	return nil
}
