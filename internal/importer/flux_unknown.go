package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// unknown is a variable whose value the import has not got, or may not copy. Objects hold a
// stand-in for it, which passes through the patches and variables of nested Kustomizations.
type unknown struct {
	name string
	// kind and key name the object that surely has it. Otherwise candidates lists those that may.
	kind, key, candidates string
	secret                bool
	// deferred says that each deploy will give the value. derived says that the stand-in is for a function of it.
	deferred, derived bool
}

var standIn = regexp.MustCompile(`helmflowunknown\d{8}`)

func (v *variables) standIn(u unknown) string {
	i := slices.Index(v.unknowns, u)
	if i < 0 {
		i, v.unknowns = len(v.unknowns), append(v.unknowns, u)
	}
	return fmt.Sprintf("helmflowunknown%08d", i)
}

func (u unknown) changed() unknown {
	u.derived = true
	return u
}

// unknownsIn has an entry for each stand-in, even for a word of the input's own that looks like one.
func (v *variables) unknownsIn(text string) []unknown {
	var found []unknown
	for _, token := range standIn.FindAllString(text, -1) {
		u, _ := numbered(v.unknowns, token)
		found = append(found, u)
	}
	return found
}

// reveal gives stand-ins the form that the source had. With refer, a deferred one becomes a reference.
func (v *variables) reveal(text string, refer bool) string {
	return standIn.ReplaceAllStringFunc(text, func(token string) string {
		switch u, found := numbered(v.unknowns, token); {
		case !found:
			return token
		case refer && u.deferred && !u.derived:
			v.declared[u.name] = plain("null")
			return "$(vars." + u.name + ")"
		default:
			return "${" + u.name + "}"
		}
	})
}

// String gives the cause and the way out.
func (u unknown) String() string {
	source := cmp.Or(u.candidates, u.kind+" "+u.key)
	switch {
	case u.deferred:
		return fmt.Sprintf("${%[1]s} is needed now, as a reference to vars cannot stand here: import with --var %[1]s=VALUE", u.name)
	case u.secret && u.candidates != "":
		return fmt.Sprintf("${%[1]s} is left to %[2]s, which the input lacks: pass that too (of a Secret only the keys are read), or --var %[1]s=VALUE if it is no secret", u.name, source)
	case u.secret:
		return fmt.Sprintf("${%[1]s} is left to %[2]s, and vars are not secret: keep this in a SOPS file, or if plans may show it, import with --var %[1]s to give it at each deploy", u.name, source)
	}
	return fmt.Sprintf("${%[1]s} is left to %[2]s, which the input lacks: pass that too, or --var %[1]s=VALUE", u.name, source)
}

// eachUnknown reports, once each, the variables under n that the stack cannot supply.
// mayRefer says where a reference to vars would take effect.
func (n node) eachUnknown(mayRefer func(at node) bool, report func(at node, u unknown)) {
	v, seen := &n.object.conversion.vars, map[string]bool{}
	if len(v.unknowns) == 0 {
		return
	}
	n.walk(func(at node, isKey bool) {
		for _, u := range v.unknownsIn(at.Value) {
			supplied := u.deferred && !u.derived && !isKey && mayRefer(at) && !strings.Contains(at.Value, "$helmflowunknown")
			if !supplied && !seen[u.name] {
				seen[u.name] = true
				report(at, u)
			}
		}
	})
}

func anywhere(node) bool { return true }

func nowhere(node) bool { return false }

// holdForUnknown holds the release for each variable under n that the stack cannot supply.
func (r *release) holdForUnknown(n node, mayRefer func(at node) bool) {
	n.eachUnknown(mayRefer, func(at node, u unknown) { r.hold(at, "%s", u) })
}

// fluxUnknowns deals with the variables of a HelmRelease that have no value.
func fluxUnknowns(c *conversion, r *release, o node) {
	if len(c.vars.unknowns) == 0 {
		return
	}
	var layers []*yaml.Node
	if r.fields["values"] != nil {
		layers = r.fields["values"].Content
	}
	for i, layer := range layers {
		fluxSecretValues(c, r, node{Node: layer, object: o.object}, layers[i+1:])
		if layer != yamlfile.Get(o.Node, "spec", "values") {
			node{Node: layer, object: o.object}.eachUnknown(anywhere, func(_ node, u unknown) { r.hold(o.get("spec", "valuesFrom"), "%s", u) })
		}
	}
	r.holdForUnknown(o.get("metadata", "name"), nowhere)
	r.holdForUnknown(o.get("metadata", "namespace"), nowhere)
	r.holdForUnknown(o.get("spec"), func(at node) bool {
		return len(at.path) > 1 && (at.path[1] == "values" || at.path[1] == "postRenderers")
	})
}

var escapeKey = strings.NewReplacer(`\`, `\\`, ".", `\.`, "[", `\[`, "=", `\=`, ",", `\,`)

// fluxSecretValues has each value that is a Secret's key and nothing else read from that Secret at every deploy.
func fluxSecretValues(c *conversion, r *release, layer node, later []*yaml.Node) {
	var entries, moved []*yaml.Node
	layer.walk(func(at node, isKey bool) {
		if isKey || at.Value == "" || standIn.FindString(at.Value) != at.Value {
			return
		}
		u, path := c.vars.unknownsIn(at.Value)[0], targetPath(layer.Node, at.path)
		if !u.secret || u.derived || u.kind == "" || values.CheckPath(path) != nil {
			return
		}
		// A targetPath wins over all values, and so must not undo a later one.
		if moved = append(moved, at.Node); !slices.ContainsFunc(later, func(n *yaml.Node) bool { return overrides(n, at.path) }) {
			namespace, name, _ := strings.Cut(u.key, "/")
			entries = append(entries, fields{valuesSources[u.kind]: text(r.qualify(namespace, name)), "key": text(u.name), "targetPath": text(path)}.node())
			c.warn("values that Flux took from %s %s are now read from it by valuesFrom, and are always strings: keep it in the cluster", u.kind, u.key)
		}
	})
	for _, n := range moved {
		*n = *text("")
		n.LineComment = "see valuesFrom"
	}
	if len(entries) == 0 {
		return
	}
	if own := r.fields["valuesFrom"]; own != nil {
		entries = append(entries, own.Content...)
	}
	r.put("valuesFrom", &yaml.Node{Kind: yaml.SequenceNode, Content: entries})
}

// targetPath writes a path under n as for --set.
func targetPath(n *yaml.Node, path []string) string {
	var written strings.Builder
	for _, step := range path {
		if n = yamlfile.Resolve(n); n.Kind == yaml.SequenceNode {
			var i int
			_, _ = fmt.Sscanf(step, "[%d]", &i) // walk has written it.
			written.WriteString(step)
			n = n.Content[i]
		} else {
			written.WriteString("." + escapeKey.Replace(step))
			n = yamlfile.Get(n, step)
		}
	}
	return strings.TrimPrefix(written.String(), ".")
}

// overrides reports whether inline values replace what earlier ones have at a path.
func overrides(layer *yaml.Node, path []string) bool {
	if layer.Kind != yaml.MappingNode {
		return false
	}
	for _, step := range path {
		if layer = yamlfile.Get(layer, step); layer == nil || layer.Kind != yaml.MappingNode {
			return layer != nil
		}
	}
	return true
}
