package importer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

const environmentName = "default"

// finish loads the stack as a deploy would, and turns whatever the stack file
// refuses into a loss, until it loads.
func (c *conversion) finish(ctx context.Context) ([]byte, error) {
	if err := c.encodeFiles(); err != nil {
		return nil, err
	}
	unstage, err := c.stageFiles()
	if err != nil {
		return nil, err
	}
	defer unstage()
	for len(c.releases) > 0 {
		c.linkNeeds()
		written, parsed, err := encode(withTrialValues(c.stack(fields{})))
		if err != nil {
			return nil, err
		}
		options := stackfile.Options{Path: "-", Stdin: bytes.NewReader(written), Offline: true,
			KnownRepository: func(name string) bool { return slices.Contains(c.helmRepositories, name) }}
		if c.kubeContext != "" {
			options.Environment = c.environment
		}
		_, err = stackfile.Load(ctx, options)
		if err == nil {
			unstage()
			written, _, err = encode(c.stack(c.defaults()))
			return written, err
		}
		if faults, ok := errors.AsType[stackfile.Faults](err); !ok || !c.shed(parsed, faults) {
			return nil, fmt.Errorf("the imported stack does not load: %w", err)
		}
	}
	if len(c.losses) == 0 {
		return nil, fmt.Errorf("found nothing to import: the input has no %s", map[string]string{
			Helm: "release that no stack has; name another namespace with -n, or all with -A",
			Flux: "HelmRelease", K3s: "HelmChart of helm.cattle.io", Helmfile: "releases; pass the output of helmfile build --embed-values"}[c.tool])
	}
	var faults stackfile.Faults
	for _, loss := range c.losses {
		faults = append(faults, stackfile.Fault{File: loss.File, Line: loss.Line, Message: loss.Field + ": " + loss.Reason})
	}
	return nil, faults
}

// withTrialValues gives a value to the vars that each deploy must give.
func withTrialValues(stack *yaml.Node) *yaml.Node {
	vars := yamlfile.Get(stack, "vars")
	for _, entry := range yamlfile.Entries(vars) {
		if yamlfile.IsNull(entry.Value) {
			setEntry(vars, entry.Key.Value, text("value"))
		}
	}
	return stack
}

func (c *conversion) linkNeeds() {
	byKey, namesakes := map[string]*release{}, map[string]int{}
	for _, r := range c.releases {
		byKey[r.key] = r
		namesakes[r.text("name")]++
	}
	for _, r := range c.releases {
		delete(r.fields, "needs")
		for _, need := range r.needs {
			switch target := byKey[need.key]; {
			case target == nil:
				need.from.lose("%s is not among the imported releases: import them together to keep the order", need.key)
			case namesakes[target.text("name")] > 1:
				r.add("needs", text(cmp.Or(target.text("namespace"), "default")+"/"+target.text("name")))
			default:
				r.add("needs", text(target.text("name")))
			}
		}
	}
}

var notInName = regexp.MustCompile(`[^\w.-]+`)

func (c *conversion) stack(defaults fields) *yaml.Node {
	stack := fields{"apiVersion": text("helmflow/v1"), "name": text(c.name)}
	if c.helm == api.Helm4 {
		defaults.put("helmVersion", plain("4"))
	}
	stack.put("defaults", defaults.node())
	for _, r := range c.repositories {
		stack.add("repositories", r.node())
	}
	for _, r := range c.releases {
		own := maps.Clone(r.fields)
		maps.DeleteFunc(own, func(key string, _ *yaml.Node) bool { return defaults[key] != nil })
		stack.add("releases", own.node())
	}
	if c.kubeContext != "" {
		name := notInName.ReplaceAllString(c.kubeContext[strings.LastIndex(c.kubeContext, "/")+1:], "-")
		environment := fields{}
		environment.add("clusters", fields{"name": text(cmp.Or(strings.Trim(name[:min(len(name), 63)], "-_."), "cluster")), "kubeContext": text(c.kubeContext)}.node())
		stack.put("environments", fields{c.environment: environment.node()}.node())
	}
	for key, section := range stack {
		stack[key] = c.vars.refer(section, len(c.vars.declared) > 0)
	}
	vars := &yaml.Node{Kind: yaml.MappingNode}
	for _, name := range slices.Sorted(maps.Keys(c.vars.declared)) {
		vars.Content = append(vars.Content, text(name), c.vars.declared[name])
	}
	stack.put("vars", vars)
	return stack.node()
}

// defaults returns the policies that all releases share.
func (c *conversion) defaults() fields {
	shared := fields{}
	for _, key := range strings.Fields(`namespace storageNamespace helmVersion createNamespace timeout wait waitForJobs test onInstallFailure
		onUpgradeFailure onImmutableChange retries crds maxHistory takeOwnership forceReplace cleanupOnFail disableHooks skipSchemaValidation
		serverSideApply forceConflicts postRenderHooks`) {
		first := c.releases[0]
		if len(c.releases) > 1 && first.fields[key] != nil && !slices.ContainsFunc(c.releases, func(r *release) bool { return r.text(key) != first.text(key) }) {
			shared.put(key, first.fields[key])
		}
	}
	return shared
}

// shed removes what the faults point at, and reports whether it removed anything.
func (c *conversion) shed(stack *yaml.Node, faults stackfile.Faults) (changed bool) {
	gone := map[*yaml.Node]bool{}
	for _, fault := range faults {
		section, entries := entryAt(stack, fault.Line)
		if fault.File != "stdin" {
			changed = c.shedFile(fault) || changed
			continue
		}
		i := len(entries.Content) - 1
		for i > 0 && entries.Content[i].Line > fault.Line {
			i--
		}
		switch section {
		case "repositories":
			c.repositories[i].from.lose("%s; the repository is left out", fault.Message)
			gone[c.repositories[i].fields["name"]], changed = true, true
		case "releases":
			key, _ := entryAt(entries.Content[i], fault.Line)
			if !c.releases[i].shed(key, fault.Message) {
				gone[c.releases[i].fields["name"]] = true
			}
			changed = true
		}
	}
	c.repositories = slices.DeleteFunc(c.repositories, func(r *repository) bool { return gone[r.fields["name"]] })
	c.releases = slices.DeleteFunc(c.releases, func(r *release) bool { return gone[r.fields["name"]] })
	return changed
}

// shedFile holds the releases that name a file with a fault of its own.
func (c *conversion) shedFile(fault stackfile.Fault) (changed bool) {
	for _, r := range c.releases {
		for _, key := range []string{"values", "manifests"} {
			if r.fields[key] != nil && r.text("state") == "" && slices.ContainsFunc(r.fields[key].Content, func(path *yaml.Node) bool {
				return path.Value != "" && strings.HasPrefix(fault.File, strings.TrimPrefix(path.Value, "./"))
			}) {
				r.hold(r.from, "%s", fault)
				changed = true
			}
		}
	}
	return changed
}

// entryAt returns the entry of a map that holds a line.
func entryAt(n *yaml.Node, line int) (key string, value *yaml.Node) {
	value = &yaml.Node{}
	for _, entry := range yamlfile.Entries(n) {
		if entry.Key.Line <= line {
			key, value = entry.Key.Value, entry.Value
		}
	}
	return key, value
}

// shed removes a field that the stack file refuses, and reports whether the release can stay.
func (r *release) shed(key, reason string) bool {
	switch key {
	case "name", "namespace", "storageNamespace", "state":
		r.from.lose("%s; the release is left out", reason)
		return false
	case "needs":
		r.needs = nil
		fallthrough
	case "labels", "health", "drift", "retries", "maxHistory":
		r.from.lose("%s; release %s is written without %s", reason, r.text("name"), key)
	default:
		r.hold(r.from, "%s", reason)
	}
	delete(r.fields, key)
	return true
}
