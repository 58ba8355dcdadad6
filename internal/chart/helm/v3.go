package helm

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/engine"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/releaseutil"

	"github.com/helmflow/helmflow/internal/chart/pack"
)

type chart3 struct{ loaded *chart.Chart }

func load3(archive []byte) (Chart, error) {
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	sortSubcharts(loaded)
	return chart3{loaded}, nil
}

// sortSubcharts undoes the map order in which Helm loads them.
func sortSubcharts[C interface {
	Name() string
	Dependencies() []C
}](c C) {
	slices.SortFunc(c.Dependencies(), func(a, b C) int { return strings.Compare(a.Name(), b.Name()) })
	for _, subchart := range c.Dependencies() {
		sortSubcharts(subchart)
	}
}

func (c chart3) MarshalJSON() ([]byte, error) { return json.Marshal(c.loaded) }

func (c chart3) Outline() Outline {
	metadata := c.loaded.Metadata
	outline := Outline{Name: metadata.Name, Type: metadata.Type, KubeVersion: metadata.KubeVersion, Schema: c.loaded.Schema}
	outline.Version, outline.files, outline.defaults = metadata.Version, map[string][]byte{}, c.loaded.Values
	for _, dependency := range metadata.Dependencies {
		outline.Requires = append(outline.Requires, Dependency{dependency.Name, dependency.Alias, &dependency.Version})
	}
	for _, template := range c.loaded.Templates {
		outline.templates = append(outline.templates, template.Data)
	}
	for _, file := range c.loaded.Raw {
		outline.files[file.Name] = file.Data
	}
	for _, subchart := range c.loaded.Dependencies() {
		outline.Subcharts = append(outline.Subcharts, chart3{subchart}.Outline())
	}
	return outline
}

func (c chart3) CRDs() (files []pack.File) {
	for _, crd := range c.loaded.CRDObjects() {
		files = append(files, pack.File{Name: filepath.ToSlash(crd.Filename), Data: crd.File.Data})
	}
	return files
}

func (c chart3) Inherit(record []byte) (err error) {
	var base release.Release
	if err = json.Unmarshal(record, &base); err == nil {
		c.loaded.Values, err = chartutil.CoalesceValues(base.Chart, base.Config)
	}
	return err
}

func (chart3) Overlay(given, earlier map[string]any) map[string]any {
	return chartutil.CoalesceTables(given, earlier)
}

func (c chart3) Select(given map[string]any) error {
	return chartutil.ProcessDependenciesWithMerge(c.loaded, given)
}

func (c chart3) Coalesce(given map[string]any) (map[string]any, error) {
	return chartutil.CoalesceValues(c.loaded, given)
}

func (c chart3) Parse() error {
	eachChart(c.loaded, func(c *chart.Chart) {
		for _, template := range c.Templates {
			template.Name += asPartial
		}
	})
	_, err := engine.Render(c.loaded, nil)
	return withoutPartial(err)
}

func (c chart3) Execute(given map[string]any, s Scope) (map[string]string, error) {
	top, err := chartutil.ToRenderValuesWithSchemaValidation(c.loaded, given,
		chartutil.ReleaseOptions{Name: s.Name, Namespace: s.Namespace, Revision: s.Revision, IsInstall: s.Install, IsUpgrade: !s.Install},
		&chartutil.Capabilities{
			KubeVersion: chartutil.KubeVersion{Version: s.Capabilities.Version, Major: s.Capabilities.Major, Minor: s.Capabilities.Minor},
			APIVersions: s.Capabilities.APIVersions,
			HelmVersion: chartutil.DefaultCapabilities.HelmVersion,
		}, validatedAlready)
	if err != nil {
		return nil, err
	}
	var templates engine.Engine
	if s.Cluster != nil {
		templates = engine.New(s.Cluster)
	}
	templates.EnableDNS = s.EnableDNS
	return s.withDigits(c.Outline(), top["Values"], func() (map[string]string, error) { return templates.Render(c.loaded, top) })
}

func (chart3) Sort(files map[string]string) (hooks []*release.Hook, documents []Document, err error) {
	hooks, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	for _, manifest := range manifests {
		documents = append(documents, Document{manifest.Name, manifest.Content})
	}
	return hooks, documents, err
}
