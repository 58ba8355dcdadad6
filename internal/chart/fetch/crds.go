package fetch

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
)

// File is a file under crds/. Its name starts with the chart's.
type File struct {
	Name string
	Data []byte
}

// CRDs returns the crds/ files of the chart and of the subcharts that the
// user's values leave enabled, a chart's own before its subcharts'.
func CRDs(fetched *Fetched, values map[string]any) ([]File, error) {
	if !fetched.HasCRDs {
		return nil, nil
	}
	loaded, err := loader.LoadArchive(bytes.NewReader(fetched.Archive))
	if err != nil {
		return nil, permanent(err)
	}
	if slices.ContainsFunc(loaded.Dependencies(), func(c *helmchart.Chart) bool { return len(c.CRDObjects()) > 0 }) {
		sortSubcharts(loaded)
		if err := chartutil.ProcessDependenciesWithMerge(loaded, switches(values)); err != nil {
			return nil, permanent(err)
		}
	}
	var files []File
	for _, crd := range loaded.CRDObjects() {
		files = append(files, File{Name: filepath.ToSlash(crd.Filename), Data: crd.File.Data})
	}
	return files, nil
}

// sortSubcharts undoes the map order in which Helm loads them.
func sortSubcharts(c *helmchart.Chart) {
	slices.SortFunc(c.Dependencies(), func(a, b *helmchart.Chart) int { return strings.Compare(a.Name(), b.Name()) })
	for _, subchart := range c.Dependencies() {
		sortSubcharts(subchart)
	}
}

// switches copies values without their text and numbers. Conditions and tags
// read only booleans, and Helm logs the values that it cannot merge.
func switches(values map[string]any) map[string]any {
	copied := make(map[string]any, len(values))
	for key, value := range values {
		switch typed := value.(type) {
		case map[string]any:
			copied[key] = switches(typed)
		case bool, nil:
			copied[key] = typed
		default:
			copied[key] = ""
		}
	}
	return copied
}
