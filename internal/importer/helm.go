package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/importer/installed"
	"github.com/helmflow/helmflow/internal/stackfile/manifest"
)

// namedSecrets bounds the paths that one warning lists.
const namedSecrets = 20

func convertHelm(c *conversion) {
	for _, found := range c.options.Installed {
		id := found.Namespace + "/" + found.Name
		if found.Stack != "" {
			c.warnAt(id, "is left out, as the stack "+found.Stack+" has it")
			continue
		}
		root := &yaml.Node{Kind: yaml.MappingNode}
		from := node{Node: root, object: &object{Document: manifest.Document{File: id, Root: root}, conversion: c, marks: map[string]mark{}}}
		r := c.newRelease(from, id, found.Namespace, found.Name)
		r.putText("storageNamespace", found.StorageNamespace)
		r.putText("version", found.Version)
		r.putNumber("helmVersion", int(found.HelmVersion), int(api.Helm3))
		if found.Unsettled != "" {
			c.warn("%s: %s", id, found.Unsettled)
		}
		c.addSource(r, found)
		c.addValuesFile(r, found)
		for _, argument := range found.Sets {
			r.add("set", text(argument))
		}
	}
	if len(c.releases) > 1 {
		c.warn("Helm's records say nothing of order: add needs where a release must follow another")
	}
}

func (c *conversion) addSource(r *release, found installed.Release) {
	if len(found.Sources) == 0 {
		const wayOut = "add its repository with helm repo add, name its registry with --repo, or write its chart yourself"
		r.hold(r.from.child("chart", nil), "no source is known for %s %s (%s): %s", found.Chart, found.Version, found.Unsourced, wayOut)
		r.fields["state"].LineComment = "incomplete: add the source of the chart " + printable(found.Chart)
		return
	}
	source := found.Sources[0]
	address := pack.Redact(source.URL)
	switch {
	case address != source.URL && source.Name != "": // Its credentials stay in Helm's file.
		c.helmRepositories = append(c.helmRepositories, source.Name)
	default:
		entry := fields{}
		entry.putText("url", address)
		entry.putFlag("plainHttp", source.PlainHTTP, false)
		source.Name = c.addRepository(r.from, source.Name, entry)
	}
	r.putText("chart", source.Name+"/"+found.Chart)
	if source.Username != "" || len(source.Cert) > 0 {
		c.warn("the credentials of the repository %s stay in Helm's configuration: give it auth, to deploy from another machine", source.Name)
	}
	for _, other := range found.Sources[1:] {
		c.warnAt(r.key, fmt.Sprintf("its chart is taken from %s, and %s has one that renders the same", source.Name, cmp.Or(other.Name, pack.Redact(other.URL))))
	}
}

func (c *conversion) addValuesFile(r *release, found installed.Release) {
	if len(found.Values) == 0 {
		return
	}
	content, _, err := encodeAs(valueNode(found.Values), nil)
	if err != nil {
		content, _ = json.Marshal(found.Values) // They have been JSON, which is YAML too.
	}
	path := r.fileIn(c.options.ValuesDir)
	file := &generatedFile{File: File{Path: path, Content: content, Private: len(found.Secrets) > 0}, entry: text(path)}
	c.files = append(c.files, file)
	r.add("values", file.entry)
	if named := found.Secrets; file.Private {
		if len(named) > namedSecrets {
			named = append(named[:namedSecrets:namedSecrets], fmt.Sprintf("%d more", len(named)-namedSecrets))
		}
		c.warn("%s has values that look secret (%s), and only you may read it: encrypt it with SOPS before you commit it", path, strings.Join(named, ", "))
	}
}
