package helm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"

	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	release4 "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/redact"
)

type chart4 struct{ loaded *chart.Chart }

func load4(archive []byte) (Chart, error) {
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	switch version := loaded.Metadata.APIVersion; version {
	case chart.APIVersionV1, chart.APIVersionV2:
		sortSubcharts(loaded)
		return chart4{loaded}, nil
	case "v3":
		return nil, redact.Errorf("%s/Chart.yaml has apiVersion: v3, which is experimental, and which Helm 4 does not install: write apiVersion: v2", loaded.Name())
	default:
		return nil, redact.Errorf("%s/Chart.yaml has apiVersion: %q, which Helm 4 does not know: write apiVersion: v2", loaded.Name(), version)
	}
}

func (c chart4) MarshalJSON() ([]byte, error) { return json.Marshal(c.loaded) }

func (c chart4) Outline() Outline {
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
		outline.Subcharts = append(outline.Subcharts, chart4{subchart}.Outline())
	}
	return outline
}

func (c chart4) CRDs() (files []pack.File) {
	for _, crd := range c.loaded.CRDObjects() {
		files = append(files, pack.File{Name: filepath.ToSlash(crd.Filename), Data: crd.File.Data})
	}
	return files
}

func (c chart4) Inherit(record []byte) (err error) {
	var base release4.Release
	if err = json.Unmarshal(record, &base); err == nil {
		c.loaded.Values, err = util.CoalesceValues(base.Chart, base.Config)
	}
	return err
}

func (chart4) Overlay(given, earlier map[string]any) map[string]any {
	return util.CoalesceTables(given, earlier)
}

func (c chart4) Select(given map[string]any) error {
	return chartutil.ProcessDependencies(c.loaded, given)
}

func (c chart4) Coalesce(given map[string]any) (map[string]any, error) {
	return util.CoalesceValues(c.loaded, given)
}

// linkedVersion is what Helm's own release of this code reports. As a library it knows only its minor version.
var linkedVersion = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		if i := slices.IndexFunc(info.Deps, func(module *debug.Module) bool { return module.Path == "helm.sh/helm/v4" }); i >= 0 {
			return info.Deps[i].Version
		}
	}
	return ""
})

func (c chart4) Parse() error {
	eachChart(c.loaded, func(c *chart.Chart) {
		for _, template := range c.Templates {
			template.Name += asPartial
		}
	})
	_, err := engine.Render(c.loaded, nil)
	return withoutPartial(err)
}

func (c chart4) Execute(given map[string]any, s Scope) (map[string]string, error) {
	capabilities := common.DefaultCapabilities.Copy()
	capabilities.KubeVersion = common.KubeVersion{Version: s.Capabilities.Version, Major: s.Capabilities.Major, Minor: s.Capabilities.Minor}
	capabilities.APIVersions = s.Capabilities.APIVersions
	capabilities.HelmVersion.Version = cmp.Or(linkedVersion(), capabilities.HelmVersion.Version)
	options := common.ReleaseOptions{Name: s.Name, Namespace: s.Namespace, Revision: s.Revision, IsInstall: s.Install, IsUpgrade: !s.Install}
	top, err := util.ToRenderValuesWithSchemaValidation(c.loaded, given, options, capabilities, validatedAlready)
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

// Sort gives hooks Helm 3's type, as all of helmflow has them. The two versions store them alike.
func (chart4) Sort(files map[string]string) (hooks []*release.Hook, documents []Document, err error) {
	found, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, nil, err
	}
	for _, manifest := range manifests {
		documents = append(documents, Document{manifest.Name, manifest.Content})
	}
	stored, err := json.Marshal(found)
	if err == nil {
		err = json.Unmarshal(stored, &hooks)
	}
	return hooks, documents, err
}
