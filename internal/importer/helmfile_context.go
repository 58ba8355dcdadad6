package importer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// helmfileEnvironments returns the environments that the input may have been built
// for. helmfile build prints them all, and not which one it has used.
func helmfileEnvironments(c *conversion) []string {
	names := []string{environmentName} // helmfile has it without a declaration.
	for _, o := range c.objects {
		for _, entry := range yamlfile.Entries(yamlfile.Get(o.Node, "environments")) {
			names = append(names, entry.Key.Value)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	chosen := c.options.HelmfileEnvironment
	if chosen == "" {
		return names
	}
	if !slices.Contains(names, chosen) && len(c.objects) > 0 {
		c.objects[0].get("environments").fail("there is no environment %q: give --helmfile-environment one of %s", chosen, strings.Join(names, ", "))
	}
	return []string{chosen}
}

// kubeContext follows helmfile's precedence. It is empty for the current context.
func (s helmfileState) kubeContext(spec node) string {
	own, fallback := cmp.Or(s.get("kubeContext").text(), spec.get("kubeContext").text()), s.get("helmDefaults", "kubeContext").text()
	if own != "" {
		return own
	}
	setting := func(environment string) node { return s.get("environments", environment, "kubeContext") }
	first := setting(s.environments[0])
	for _, environment := range s.environments {
		if other := setting(environment); cmp.Or(other.text(), fallback) != cmp.Or(first.text(), fallback) {
			written(other, first).fail("the kube context depends on the environment, and helmfile build does not say which one it was run for: pass --helmfile-environment with one of %s",
				strings.Join(s.environments, ", "))
			break
		}
	}
	return cmp.Or(first.text(), fallback)
}
