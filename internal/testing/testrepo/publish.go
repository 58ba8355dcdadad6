package testrepo

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/helmflow/helmflow/internal/chart/pack"
)

// Chart is a packed chart.
type Chart struct {
	Name, Version string
	Archive       []byte
	// Digest is the archive's.
	Digest string
	// ManifestDigest is set once a registry has the chart. It follows the @ in a reference.
	ManifestDigest string
}

// FileName is the name that Helm gives the archive.
func (c *Chart) FileName() string { return c.Name + "-" + c.Version + ".tgz" }

// Files returns a chart with one ConfigMap, for a test to add to.
func Files(name, version string) map[string]string {
	return map[string]string{
		"Chart.yaml": "apiVersion: v2\nname: " + name + "\nversion: " + version + "\n",
		"templates/configmap.yaml": `apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-{{ .Chart.Name }}
data:
  version: {{ .Chart.Version | quote }}
`,
	}
}

// Pack packs files, which are named from the chart's root.
func Pack(t testing.TB, files map[string]string) *Chart {
	t.Helper()
	var list []*pack.File
	for _, name := range slices.Sorted(maps.Keys(files)) {
		list = append(list, &pack.File{Name: name, Data: []byte(files[name])})
	}
	archive, err := pack.Pack("chart", list)
	must(t, err)
	return describe(t, archive)
}

// Write writes files under dir, and returns dir.
func Write(t testing.TB, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o750))
		must(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

// Publish packs files and serves them, in place of any chart of that name and version.
func (r *Repo) Publish(files map[string]string) *Chart {
	r.t.Helper()
	return r.Add(Pack(r.t, files), nil)
}

// PublishDir is Publish for a chart directory.
func (r *Repo) PublishDir(dir string) *Chart {
	r.t.Helper()
	archive, err := pack.PackDirectory(dir)
	must(r.t, err)
	return r.Add(describe(r.t, archive), nil)
}

// Add serves a packed chart and, unless it is nil, its provenance file.
func (r *Repo) Add(chart *Chart, provenance []byte) *Chart {
	r.t.Helper()
	must(r.t, r.store.add(chart, provenance))
	return chart
}

func describe(t testing.TB, archive []byte) *Chart {
	t.Helper()
	contents, err := pack.Open(archive)
	must(t, err)
	metadata := contents.Chart.Metadata
	return &Chart{Name: metadata.Name, Version: metadata.Version, Archive: archive, Digest: pack.Digest(archive)}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
