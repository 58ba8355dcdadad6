package importer

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// cluster holds the Kubernetes objects of the input, by GROUP/KIND and NAMESPACE/NAME.
type cluster struct {
	objects []node
	byID    map[string]node
	// taken marks the objects that the stack file stands for.
	taken map[*object]bool
}

func (n node) groupKind() string {
	version := yamlfile.Text(n.Node, "apiVersion")
	return version[:strings.LastIndex(version, "/")+1] + yamlfile.Text(n.Node, "kind")
}

func (n node) name() string { return yamlfile.Text(n.Node, "metadata", "name") }

func (n node) kind() string { return yamlfile.Text(n.Node, "kind") }

func (n node) ownNamespace() string { return yamlfile.Text(n.Node, "metadata", "namespace") }

// namespace lets objects without one find each other.
func (n node) namespace() string { return cmp.Or(n.ownNamespace(), "default") }

func (n node) key() string { return n.namespace() + "/" + n.name() }

func (n node) id() string { return n.groupKind() + " " + n.key() }

// newCluster indexes the objects. Two different ones of the same name are a fault, if their group is among groups.
func (c *conversion) newCluster(groups ...string) *cluster {
	k := &cluster{byID: map[string]node{}, taken: map[*object]bool{}}
	for _, o := range c.objects {
		id := o.id()
		group, _, _ := strings.Cut(o.groupKind(), "/")
		switch first, repeated := k.byID[id]; {
		case yamlfile.Text(o.Node, "kind") == "":
		case o.name() == "" && slices.Contains(groups, group):
			o.fail("the %s has no metadata.name: add one", yamlfile.Text(o.Node, "kind"))
		case !repeated:
			k.byID[id], k.objects = o, append(k.objects, o)
		case o.object.owner != nil && sameSpec(first, o):
		case slices.Contains(groups, group) && !bytes.Equal(yamlfile.Flow(first.Node), yamlfile.Flow(o.Node)):
			o.fail("%s %s differs between %s and %s: import one cluster at a time, by naming only its overlay",
				yamlfile.Text(o.Node, "kind"), o.key(), first.object.File, o.object.File)
		}
	}
	return k
}

func (k *cluster) take(groupKind, key string) (node, bool) {
	o, found := k.byID[groupKind+" "+key]
	if found {
		k.taken[o.object] = true
	}
	return o, found
}

// all takes every object of a kind.
func (k *cluster) all(groupKind string) []node {
	var found []node
	for _, o := range k.objects {
		if o.groupKind() == groupKind {
			k.taken[o.object], found = true, append(found, o)
		}
	}
	return found
}

// createsNamespace reports whether the input makes the namespace, which a release must then do.
func (k *cluster) createsNamespace(name string) bool {
	o, found := k.take("Namespace", "default/"+name)
	if found && o.object.owner == nil && (!isBlank(yamlfile.Get(o.Node, "metadata", "labels")) || !isBlank(yamlfile.Get(o.Node, "metadata", "annotations"))) {
		o.get("metadata").warn("createNamespace makes namespace %s without its labels and annotations: to keep them, list its file under manifests", name)
	}
	return found
}

// reportRest names the objects that were not taken. One that has the group or
// the kind of a release is a loss, so that a slip in either drops none quietly.
func (k *cluster) reportRest(c *conversion, group, kind string) {
	kinds := map[string]map[string]bool{}
	for _, o := range k.objects {
		switch {
		case k.taken[o.object]:
		case strings.HasPrefix(o.groupKind(), group+"/"), yamlfile.Text(o.Node, "kind") == kind && !strings.HasPrefix(o.groupKind(), fluxSourceGroup):
			o.lose("%s is left out: only the kind %s of %s is read", o.key(), kind, group)
		default:
			if kinds[o.object.File] == nil {
				kinds[o.object.File] = map[string]bool{}
			}
			kinds[o.object.File][yamlfile.Text(o.Node, "kind")] = true
		}
	}
	for _, file := range slices.Sorted(maps.Keys(kinds)) {
		c.warn("%s: objects that are no Helm releases were left out (%s): deploy those that you need as a release with manifests",
			file, strings.Join(slices.Sorted(maps.Keys(kinds[file])), ", "))
	}
}
