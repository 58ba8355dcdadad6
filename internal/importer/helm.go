package importer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/stackfile/manifest"
)

// Installed is a release that a cluster has. It is a survey.Release, whose package reads clusters as this one may not.
type Installed struct {
	Name, Namespace, StorageNamespace string
	Chart, Version                    string
	HelmVersion                       api.HelmVersion
	Sources                           []api.Repository
	Unsourced                         string
	Values                            map[string]any
	Sets                              []string
	Secrets                           []string
	Stack, Unsettled                  string
}

// namedSecrets bounds the paths that one warning lists.
const namedSecrets = 20

func convertHelm(c *conversion) {
	for _, installed := range c.options.Installed {
		id := installed.Namespace + "/" + installed.Name
		if installed.Stack != "" {
			c.warnAt(id, "is left out, as the stack "+installed.Stack+" has it")
			continue
		}
		root := &yaml.Node{Kind: yaml.MappingNode}
		from := node{Node: root, object: &object{Document: manifest.Document{File: id, Root: root}, conversion: c, marks: map[string]mark{}}}
		r := c.newRelease(from, id, installed.Namespace, installed.Name)
		r.putText("storageNamespace", installed.StorageNamespace)
		r.putText("version", installed.Version)
		r.putNumber("helmVersion", int(installed.HelmVersion), int(api.Helm3))
		if installed.Unsettled != "" {
			c.warn("%s: %s", id, installed.Unsettled)
		}
		c.addSource(r, installed)
		c.addValuesFile(r, installed)
	}
	if len(c.releases) > 1 {
		c.warn("Helm's records say nothing of order: add needs where a release must follow another")
	}
}

func (c *conversion) addSource(r *release, installed Installed) {
	if len(installed.Sources) == 0 {
		const wayOut = "add its repository with helm repo add, name its registry with --repo, or write its chart yourself"
		r.hold(r.from.child("chart", nil), "no source is known for %s %s (%s): %s", installed.Chart, installed.Version, installed.Unsourced, wayOut)
		r.fields["state"].LineComment = "incomplete: add the source of the chart " + printable(installed.Chart)
		return
	}
	source := installed.Sources[0]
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
	r.putText("chart", source.Name+"/"+installed.Chart)
	if source.Username != "" || len(source.Cert) > 0 {
		c.warn("the credentials of the repository %s stay in Helm's configuration: give it auth, to deploy from another machine", source.Name)
	}
	for _, other := range installed.Sources[1:] {
		c.warnAt(r.key, fmt.Sprintf("its chart is taken from %s, and %s has one that renders the same", source.Name, cmp.Or(other.Name, pack.Redact(other.URL))))
	}
}

func (c *conversion) addValuesFile(r *release, installed Installed) {
	if len(installed.Values) == 0 {
		return
	}
	content, _, err := encodeAs(valueNode(installed.Values), nil)
	if err != nil {
		content, _ = json.Marshal(installed.Values) // They have been JSON, which is YAML too.
	}
	path := r.fileIn(c.options.ValuesDir)
	file := &generatedFile{File: File{Path: path, Content: content, Private: len(installed.Secrets) > 0}, entry: text(path)}
	c.files = append(c.files, file)
	r.add("values", file.entry)
	for _, argument := range installed.Sets {
		r.add("set", text(argument))
	}
	if named := installed.Secrets; file.Private {
		if len(named) > namedSecrets {
			named = append(named[:namedSecrets:namedSecrets], fmt.Sprintf("%d more", len(named)-namedSecrets))
		}
		c.warn("%s has values that look secret (%s), and only you may read it: encrypt it with SOPS before you commit it", path, strings.Join(named, ", "))
	}
}
