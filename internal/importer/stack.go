package importer

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// release is an entry of the stack file in the making.
type release struct {
	fields
	from node
	// key is how the source's other releases name this one.
	key   string
	needs []need
	// objects are those of its manifests.
	objects []node
}

type need struct {
	key  string
	from node
}

type repository struct {
	fields
	from node
}

// fields are the keys of a map in the stack file. A blank value is left out.
type fields map[string]*yaml.Node

func (f fields) put(key string, value *yaml.Node) {
	if yamlfile.IsNull(value) || value.Value == "" && len(value.Content) == 0 {
		delete(f, key)
	} else {
		f[key] = value
	}
}

func (f fields) text(key string) string { return yamlfile.Text(f[key]) }

func (f fields) putText(key, value string) { f.put(key, text(value)) }

func (f fields) putFlag(key string, value, fallback bool) {
	if value != fallback {
		f.put(key, plain(strconv.FormatBool(value)))
	}
}

func (f fields) putNumber(key string, value, fallback int) {
	if value != fallback {
		f.put(key, plain(strconv.Itoa(value)))
	}
}

func (f fields) putTimeout(timeout time.Duration) {
	if timeout == 0 || api.Duration(timeout) == (api.Policy{}).WithDefaults().Timeout {
		return
	}
	short := timeout.String()
	for _, zero := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(short, zero) {
			short = short[:len(short)-2]
		}
	}
	f.putText("timeout", short)
}

func (f fields) add(key string, item *yaml.Node) {
	if f[key] == nil {
		f[key] = &yaml.Node{Kind: yaml.SequenceNode}
	}
	f[key].Content = append(f[key].Content, item)
}

func (c *conversion) newRelease(from node, key, namespace, name string) *release {
	r := &release{fields: fields{}, from: from, key: key}
	r.putText("name", name)
	r.putText("namespace", namespace)
	c.releases = append(c.releases, r)
	return r
}

// hold reports a loss without which a deploy would do harm. The release keeps
// its place in the file, but is left alone until someone has completed it.
func (r *release) hold(at node, format string, args ...any) {
	at.lose("%s; release %s is written with state: ignored", fmt.Sprintf(format, args...), r.text("name"))
	r.putText("state", string(api.StateIgnored))
	r.fields["state"].LineComment = "incomplete: see " + at.object.conversion.shown(cmp.Or(at.field(), at.kind())) + " in the source"
}

// leaveAlone keeps the comment of a release that is held.
func (r *release) leaveAlone() {
	if r.text("state") == "" {
		r.putText("state", string(api.StateIgnored))
	}
}

// addValues adds an inline map.
func (r *release) addValues(from node) {
	if isBlank(from.whole()) {
		return
	}
	if err := values.Locate(from.Node); err != nil {
		from.fail("%s", err.Message)
	}
	r.add("values", from.Node)
}

// addValuesText adds a values file that lies in a string, as that version of Helm reads it, and reports whether it holds any.
func (r *release) addValuesText(from node, reader api.HelmVersion) bool {
	content := []byte(from.text())
	merged, err := values.Merge(reader, []api.Values{{Name: "line", Data: content}})
	if err != nil {
		from.fail("in this text, %s", strings.Replace(err.Error(), "line:", "line ", 1))
		return false
	}
	content, _ = yamlfile.Normalize(content) // Merge has accepted the text.
	root, _ := yamlfile.First(content)
	if reader == api.Helm4 && documentsMatter(content) {
		// As entries of their own, a document's null would also clear what earlier entries have set.
		root = valueNode(merged)
	}
	if !isBlank(root) {
		from.object.conversion.vars.alignText(root, from.Node)
		r.add("values", root)
	}
	return !isBlank(root)
}

// documentsMatter reports whether Helm 4 makes something else of a values file than Helm 3, which reads only its first document.
func documentsMatter(content []byte) bool {
	first, _ := values.Merge(api.Helm3, []api.Values{{Data: content}}) // A text that is refused gives nil.
	all, _ := values.Merge(api.Helm4, []api.Values{{Data: content}})
	return !reflect.DeepEqual(first, all)
}

// addRepository returns the repository's name in the stack. The same settings
// are listed once, and others under the same name get a number.
func (c *conversion) addRepository(from node, name string, f fields) string {
	name = cmp.Or(name, "charts")
	for n := 1; ; n++ {
		f.putText("name", name)
		if n > 1 {
			f.putText("name", fmt.Sprintf("%s-%d", name, n))
		}
		i := slices.IndexFunc(c.repositories, func(r *repository) bool { return r.text("name") == f.text("name") })
		if i < 0 {
			c.repositories = append(c.repositories, &repository{f, from})
		}
		if i < 0 || bytes.Equal(yamlfile.Flow(c.repositories[i].node()), yamlfile.Flow(f.node())) {
			return f.text("name")
		}
	}
}

// addAccess lists a chart's URL as a repository, if reaching it takes any
// settings. Its parent would lend them to the charts beside it.
func (c *conversion) addAccess(from node, name, chartURL string, f fields) {
	if len(f) > 0 {
		url, _, _ := strings.Cut(chartURL, "?")
		f.putText("url", url)
		c.addRepository(from, name, f)
	}
}

// qualify names an object as a release in another namespace must.
func (r *release) qualify(namespace, name string) string {
	if namespace == r.text("namespace") || namespace == "" {
		return name
	}
	return namespace + "/" + name
}

func (r *release) addPatch(patch *yaml.Node, target node) {
	entry := fields{"patch": patch}
	if target.exists() {
		entry["target"] = target.whole()
	}
	r.add("patches", entry.node())
}

// addMetadataPatch adds labels or annotations to the objects of a target.
func (r *release) addMetadataPatch(target, metadata fields) {
	metadata.putText("name", "any")
	patch := fields{"apiVersion": text("v1"), "kind": text("Any"), "metadata": metadata.node()}
	r.add("patches", fields{"target": target.node(), "patch": patchText(patch.node())}.node())
}

// addStructuredPatches adds patches that the source holds as YAML, not as text.
func (r *release) addStructuredPatches(strategic, json6902 node) {
	for _, patch := range strategic.items() {
		if patch.isA(yaml.MappingNode, "a map") {
			r.addPatch(patchText(patch.whole()), node{})
		}
	}
	for _, patch := range json6902.items() {
		if operations := patch.get("patch"); operations.isA(yaml.SequenceNode, "a list of operations") {
			r.addPatch(patchText(operations.whole()), patch.get("target"))
		}
	}
}
