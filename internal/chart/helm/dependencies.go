package helm

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/helmflow/helmflow/internal/redact"
)

// Dependency is an entry of a chart's list of them.
type Dependency struct {
	Name, Alias string
	// version is the entry's own field.
	version *string
}

// Mend makes each entry fit its subchart where Helm would pass over it in silence: it then knows no alias, and no
// condition for one. It changes the chart that the outline is of, and says what was wrong with each such entry.
func (o Outline) Mend() (faults []redact.Text) {
	fits := func(entry Dependency) bool {
		return slices.ContainsFunc(o.Subcharts, func(sub Outline) bool {
			return sub.Name == entry.Name && chartutil.IsCompatibleRange(*entry.version, sub.Version)
		})
	}
	fitting := slices.DeleteFunc(slices.Clone(o.Requires), func(entry Dependency) bool { return !fits(entry) })
	for i, entry := range o.Requires {
		at := slices.IndexFunc(o.Subcharts, func(sub Outline) bool { return sub.Name == entry.Name })
		taken := slices.ContainsFunc(fitting, func(other Dependency) bool { return other.Name == entry.Name })
		if at < 0 || fits(entry) || entry.Alias == "" && !taken {
			continue
		}
		asks := redact.Sprintf("asks for version %s", *entry.version)
		if *entry.version == "" {
			asks = "has no version"
		}
		*entry.version = o.Subcharts[at].Version
		const fault = "%s: the dependency %s %s, and charts/ has %s %s"
		faults = append(faults, redact.Sprintf(fault, o.placeOf(i), cmp.Or(entry.Alias, entry.Name), asks, entry.Name, *entry.version))
	}
	for _, sub := range o.Subcharts {
		faults = append(faults, sub.Mend()...)
	}
	return faults
}

// placeOf returns the file and the line of an entry.
func (o Outline) placeOf(entry int) string {
	for _, name := range []string{"requirements.yaml", "Chart.yaml"} {
		var file struct{ Dependencies []yaml.Node }
		if yaml.Unmarshal(o.files[name], &file) == nil && entry < len(file.Dependencies) {
			return fmt.Sprintf("%s/%s:%d", o.Name, name, file.Dependencies[entry].Line)
		}
	}
	return o.Name + "/Chart.yaml"
}
