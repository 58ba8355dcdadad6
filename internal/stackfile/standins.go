package stackfile

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
)

var notInStandIn = regexp.MustCompile(`[^a-z0-9]+`)

// standIn names a source in a text that is safe wherever a template puts it.
func standIn(source string) string {
	return values.StandIn + strings.Trim(notInStandIn.ReplaceAllString(strings.ToLower(source), "-"), "-")
}

// withStandIns returns layers that all have their content, and notes what the release lacks.
func (d *draft) withStandIns(list layerList) (layers []api.Values) {
	for i, layer := range list.layers {
		name := layer.Name
		if layer.From != nil && layer.From.Key != "" {
			name += ", key " + layer.From.Key
		}
		switch unknown := slices.Contains(list.unknown, i); {
		case unknown && layer.TargetPath == "":
			d.unknown, d.open = append(d.unknown, "the values in "+name), true
			continue
		case unknown:
			d.unknown = append(d.unknown, layer.TargetPath+" from "+name)
			layer = api.Values{Name: layer.Name, TargetPath: layer.TargetPath, Data: []byte(standIn(name))}
		case layer.Sensitive && layer.TargetPath == "" && values.Encrypted(layer.Data):
			d.unknown = append(d.unknown, "the values in the SOPS file "+name)
			tree, _ := values.Merge(d.helm(), []api.Values{layer}) // It has been checked.
			delete(tree, "sops")
			layer.Sensitive = false
			layer.Data, _ = json.Marshal(withoutCiphertext(tree, "sops")) // It came from JSON.
		}
		layers = append(layers, layer)
	}
	return layers
}

func withoutCiphertext(node any, path string) any {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			node[key] = withoutCiphertext(value, path+"."+key)
		}
	case []any:
		for i, value := range node {
			node[i] = withoutCiphertext(value, path+"."+strconv.Itoa(i))
		}
	case string:
		if strings.HasPrefix(node, "ENC[") {
			return standIn(path)
		}
	}
	return node
}
