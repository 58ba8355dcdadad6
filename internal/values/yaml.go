package values

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// parseYAML parses twice: once into nodes, to check the limits and to know the
// lines, and once with Helm's parser, which alone gives Helm's types.
func parseYAML(helm api.HelmVersion, data []byte) (map[string]any, error) {
	text, err := yamlfile.Normalize(data)
	if err != nil {
		return nil, err
	}
	if helm == api.Helm4 {
		return parseAll(text)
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

// crowdedSeparator is a line that starts a document and goes on, which YAML allows and Helm 4 does not.
var crowdedSeparator = regexp.MustCompile(`(?m)^---[ \t]*[^\s#]`)

// parseAll merges every document of a text, where Helm 3 reads only the first.
func parseAll(text []byte) (map[string]any, error) {
	roots, err := yamlfile.Documents(text)
	if err != nil {
		return nil, err
	}
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(slices.Clip(text), '\n') // Helm's reader loses an unended line that exactly fills its buffer.
	}
	parsed, err := loader.LoadValues(bytes.NewReader(text))
	if err == nil {
		return parsed, nil
	}
	if at := crowdedSeparator.FindIndex(text); at != nil {
		return nil, &yamlfile.Error{Line: 1 + bytes.Count(text[:at[0]], []byte("\n")), Message: "Helm 4 takes nothing but a comment after ---: move the rest to the next line"}
	}
	for _, root := range roots {
		if located := Locate(root); located != nil {
			return nil, located
		}
	}
	return nil, yamlfile.Explain(text, err)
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
