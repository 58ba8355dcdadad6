package render

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/engine"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/releaseutil"
	"k8s.io/client-go/rest"
)

const notesFile = "NOTES.txt"

// execute runs the chart's templates, and returns the release that Helm would store before post-rendering.
// It calls Helm's engine rather than its install action, which shows templates revision 1 whatever the real one is.
func execute(j *job, in *input, worker *parent) (*release.Release, error) {
	r := j.Request
	given, err := in.given()
	if err != nil {
		return nil, err
	}
	capabilities := &chartutil.Capabilities{
		KubeVersion: chartutil.KubeVersion{Version: r.Capabilities.Version, Major: r.Capabilities.Major, Minor: r.Capabilities.Minor},
		APIVersions: r.Capabilities.APIVersions,
		HelmVersion: chartutil.DefaultCapabilities.HelmVersion,
	}
	if wanted := in.chart.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, r.Capabilities.Version) {
		return nil, fmt.Errorf("the chart's kubeVersion is %s, and the cluster runs Kubernetes %s", wanted, r.Capabilities.Version)
	}
	options := chartutil.ReleaseOptions{Name: r.Name, Namespace: r.Namespace, Revision: r.Revision, IsInstall: r.Install, IsUpgrade: !r.Install}
	const validatedAlready = true
	top, err := chartutil.ToRenderValuesWithSchemaValidation(in.chart, given, options, capabilities, validatedAlready)
	if err != nil {
		return nil, err
	}
	var templates engine.Engine
	if j.CanLookup {
		templates = engine.New(&rest.Config{Host: "https://" + LookupHost, Transport: worker, QPS: -1})
	}
	templates.EnableDNS = r.Helm.EnableDNS
	files, err := templates.Render(in.chart, top)
	if err != nil {
		return nil, err
	}
	rendered := &release.Release{
		Name: r.Name, Namespace: r.Namespace, Version: r.Revision, Chart: in.chart, Config: given,
		Info: &release.Info{Notes: takeNotes(files, path.Join(in.chart.Name(), "templates", notesFile), r.Helm.SubNotes)},
	}
	hooks, documents, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	var manifest strings.Builder
	for _, document := range documents {
		manifest.WriteString("---\n# Source: " + document.Name + "\n" + document.Content + "\n")
	}
	rendered.Hooks, rendered.Manifest = hooks, manifest.String()
	return rendered, err
}

// takeNotes removes all notes from the rendered files. It returns the chart's own, and if asked its subcharts' after them.
func takeNotes(files map[string]string, own string, withSubcharts bool) string {
	notes := []string{files[own]}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !strings.HasSuffix(name, notesFile) {
			continue
		}
		if withSubcharts && name != own {
			notes = append(notes, files[name])
		}
		delete(files, name)
	}
	return strings.Join(slices.DeleteFunc(notes, func(text string) bool { return text == "" }), "\n")
}
