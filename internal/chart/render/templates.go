package render

import (
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/release"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/chart/helm"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values"
)

const notesFile = "NOTES.txt"

// execute runs the chart's templates, and returns the release that Helm would store before post-rendering.
// It calls Helm's engine rather than its install action, which shows templates revision 1 whatever the real one is.
func execute(j *job, in *input, worker *parent) (*revision, error) {
	r := j.Request
	rounded := maps.Clone(in.values)
	if !r.AsHelm {
		in.restoreDigits(r)
	}
	given, err := in.given()
	if err != nil {
		return nil, err
	}
	outline := in.chart.Outline()
	if outline.KubeVersion != "" && !chartutil.IsCompatibleRange(outline.KubeVersion, r.Capabilities.Version) {
		return nil, redact.Errorf("the chart's kubeVersion is %s, and the cluster runs Kubernetes %s", outline.KubeVersion, r.Capabilities.Version)
	}
	scope := helm.Scope{Name: r.Name, Namespace: r.Namespace, Revision: r.Revision, Install: r.Install, Capabilities: r.Capabilities, EnableDNS: r.Helm.EnableDNS}
	scope.AsHelm = r.AsHelm
	if j.CanLookup {
		scope.Cluster = &rest.Config{Host: "https://" + LookupHost, Transport: worker, QPS: -1}
	}
	files, err := in.chart.Execute(given, scope)
	if err != nil {
		return nil, err
	}
	rendered := &revision{Chart: in.chart, Release: release.Release{
		Name: r.Name, Namespace: r.Namespace, Version: r.Revision, Config: values.ForRecord(given, rounded),
		Info: &release.Info{Notes: takeNotes(files, path.Join(outline.Name, "templates", notesFile), r.Helm.SubNotes)},
	}}
	return rendered, rendered.take(files)
}

// take makes rendered files the revision's manifest and hooks.
func (r *revision) take(files map[string]string) (err error) {
	r.Hooks, r.documents, err = r.Chart.Sort(files)
	var manifest strings.Builder
	for _, document := range r.documents {
		manifest.WriteString("---\n# Source: " + document.Path + "\n" + document.Content + "\n")
	}
	r.Manifest = manifest.String()
	return err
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
