package importer

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// helmFlag is a flag for the Helm CLI, as helmfile splits its arguments.
type helmFlag struct {
	name, value string
	// spaced says that the value is a word of its own, which a boolean flag does not take.
	spaced bool
}

func splitArgs(list *yaml.Node) (flags []helmFlag) {
	for _, item := range list.Content {
		for word := range strings.FieldsSeq(yamlfile.Text(item)) {
			if last := len(flags) - 1; strings.HasPrefix(word, "-") {
				name, value, _ := strings.Cut(word, "=")
				flags = append(flags, helmFlag{name: name, value: value})
			} else if last >= 0 && flags[last].value == "" {
				flags[last].value, flags[last].spaced = word, true
			}
		}
	}
	return flags
}

// meaning returns the keys of a release that the flag stands for, if any, and their value.
func (f helmFlag) meaning() (keys []string, value string, onlyHelm4 bool) {
	if f.name == "--server-side" && f.value != "" {
		return []string{"serverSide"}, f.value, true
	}
	if f.spaced {
		return nil, "", false
	}
	if waits := map[string]string{"watcher": "true", "legacy": "true", "hookOnly": "false"}[f.value]; f.name == "--wait" && waits != "" {
		return []string{"wait"}, waits, true
	}
	on, err := strconv.ParseBool(f.value)
	if err != nil && f.value != "" {
		return nil, "", false
	}
	value = strconv.FormatBool(on || f.value == "")
	switch f.name {
	case "--force-conflicts":
		return []string{"forceConflicts"}, value, true
	case "--force-replace", "--force":
		return []string{"force"}, value, f.name != "--force"
	case "--rollback-on-failure", "--atomic":
		return []string{"rollbackOnFailure", "atomic"}, value, f.name != "--atomic"
	case "--wait":
		return []string{"wait"}, value, false
	}
	return nil, "", false
}

// convertArgs reads Helm 4's flags for applying, waiting and rolling back. Those
// that Helm 3 has too count only in a stack for Helm 4. Any other flag is a loss.
func (s helmfileState) convertArgs(list node) {
	if !list.exists() || list.Kind != yaml.SequenceNode {
		return
	}
	var rest []string
	flags := splitArgs(list.Node)
	for _, flag := range flags {
		keys, value, onlyHelm4 := flag.meaning()
		if keys == nil || !onlyHelm4 && s.c.helm != api.Helm4 {
			rest = append(rest, flag.name) // Its value may be a secret.
			continue
		}
		list.whole()
		list.isForHelm4()
		for _, key := range keys {
			s.flags[key] = node{plain(value), list.object, list.path}
		}
		if flag.name == "--wait" && flag.value == "legacy" {
			list.warn(noLegacyWait)
		}
	}
	// A list of which nothing is carried is lost whole, with the other fields.
	if len(rest) > 0 && len(rest) < len(flags) {
		list.lose("%s in place of %s", helmfileReasons["args"], strings.Join(rest, ", "))
	}
}
