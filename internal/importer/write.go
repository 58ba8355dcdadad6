package importer

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// fieldOrder is the order of the keys in every map that the importer makes.
var fieldOrder = strings.Fields(`apiVersion kind name vars namespace storageNamespace state url auth
	secret configMap env file key targetPath optional afterValues usernameEnv passwordEnv
	chart repo version manifests verify keyring needs labels helmVersion
	createNamespace timeout wait waitForJobs test onInstallFailure onUpgradeFailure onImmutableChange retries crds maxHistory
	takeOwnership forceReplace cleanupOnFail disableHooks skipSchemaValidation serverSideApply forceConflicts postRenderHooks
	target ready failed mode ignore paths patch op path drift health valuesFrom values set setString patches images chartContent
	repositories defaults releases environments`)

func (f fields) node() *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	rank := func(key string) int {
		return (slices.Index(fieldOrder, key) + len(fieldOrder) + 1) % (len(fieldOrder) + 1)
	}
	keys := slices.Sorted(maps.Keys(f))
	slices.SortStableFunc(keys, func(a, b string) int { return rank(a) - rank(b) })
	for _, key := range keys {
		n.Content = append(n.Content, text(key), f[key])
	}
	return n
}

func plain(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// longWord is too long for one of YAML's booleans, and starts like no number.
var longWord = regexp.MustCompile(`^[A-Za-z][\w./-]{5,}$`)

// text is a string, in quotes where a reader would take it for something else.
func text(value string) *yaml.Node {
	n := plain(value)
	if strings.Contains(value, "\n") {
		n.Style = yaml.LiteralStyle
	} else if !longWord.MatchString(value) {
		if read, _ := helmyaml.YAMLToJSON([]byte(value)); string(read) != strconv.Quote(value) {
			n.Style = yaml.DoubleQuotedStyle
		}
	}
	return n
}

// valueNode writes values that Helm has read.
func valueNode(value any) *yaml.Node {
	switch value := value.(type) {
	case map[string]any:
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			n.Content = append(n.Content, text(key), valueNode(value[key]))
		}
		return n
	case []any:
		n := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range value {
			n.Content = append(n.Content, valueNode(item))
		}
		return n
	case string:
		return text(value)
	}
	scalar, _ := json.Marshal(value) // Helm has read it from JSON.
	return plain(string(scalar))
}

// tidy copies a node in block style without aliases. With safe set it drops the
// comments and the block texts too, which the encoder can get wrong.
func tidy(source *yaml.Node, safe bool) *yaml.Node {
	source = yamlfile.Resolve(source)
	n := &yaml.Node{Kind: source.Kind, Value: source.Value, Style: source.Style &^ yaml.FlowStyle}
	if n.Style&yaml.TaggedStyle != 0 {
		n.Tag = source.Tag
	}
	if !safe {
		n.HeadComment, n.LineComment = source.HeadComment, source.LineComment
	}
	switch multiline := strings.Contains(n.Value, "\n"); {
	case n.Kind != yaml.ScalarNode:
	case n.Style == 0 && n.Value == "":
		n.Value = "null"
	case multiline && !safe:
		n.Style = n.Style&yaml.TaggedStyle | yaml.LiteralStyle
	case multiline, n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		n.Style = n.Style&yaml.TaggedStyle | yaml.DoubleQuotedStyle
	}
	for _, child := range source.Content {
		n.Content = append(n.Content, tidy(child, safe))
	}
	return n
}

var sectionStart = regexp.MustCompile(`(?m)^(vars:|repositories:|defaults:|releases:|environments:|  - name: )`)

// encode writes the stack, and reads it back to prove that it means the same.
func encode(root *yaml.Node) (written []byte, parsed *yaml.Node, err error) {
	return encodeAs(root, func(text []byte) []byte {
		return bytes.ReplaceAll(sectionStart.ReplaceAll(text, []byte("\n$1")), []byte(":\n\n  - name: "), []byte(":\n  - name: "))
	})
}

// encodeAs is encode with any layout, or with none.
func encodeAs(root *yaml.Node, layout func([]byte) []byte) (written []byte, parsed *yaml.Node, err error) {
	want := yamlfile.Flow(root)
	for _, safe := range []bool{false, true} {
		var out bytes.Buffer
		encoder := yaml.NewEncoder(&out)
		encoder.SetIndent(2)
		if err = errors.Join(encoder.Encode(tidy(root, safe)), encoder.Close()); err != nil {
			continue
		}
		if written = out.Bytes(); layout != nil {
			written = layout(written)
		}
		if parsed, err = yamlfile.First(written); err == nil && bytes.Equal(yamlfile.Flow(parsed), want) {
			return written, parsed, nil
		}
	}
	return nil, nil, errors.Join(errors.New("the stack cannot be written as YAML without changing it: import fewer releases at a time to find the cause"), err)
}

// patchText writes a structured patch as the text that a stack file holds.
func patchText(patch *yaml.Node) *yaml.Node {
	written, _, err := encode(patch)
	if err != nil {
		written = yamlfile.Flow(patch)
	}
	return text(string(written))
}
