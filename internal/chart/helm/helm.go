// Package helm puts the loaders and the template engines of Helm 3 and Helm 4 behind one
// interface. It parses foreign bytes, so only a rendering process may call it.
package helm

import (
	"encoding/json"
	"errors"
	"strings"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
)

// Chart is a chart as one version of Helm has loaded it. Its JSON is what that
// version stores in a record. It changes with the values that it is given, so it serves one use.
type Chart interface {
	json.Marshaler
	Outline() Outline
	// CRDs returns the files under crds/, a chart's own before its subcharts'.
	CRDs() []pack.File

	// Inherit replaces the chart's default values by all the values of a record, which is given as JSON.
	Inherit(record []byte) error
	// Overlay returns given values laid over earlier ones.
	Overlay(given, earlier map[string]any) map[string]any
	// Select drops the subcharts that the values disable, and imports the values of the others.
	Select(given map[string]any) error
	// Coalesce returns the values as templates see them.
	Coalesce(given map[string]any) (map[string]any, error)

	// Parse reads all templates, and runs none.
	Parse() error
	// Execute runs the templates, and returns their output by file. It validates no schema.
	Execute(given map[string]any, scope Scope) (map[string]string, error)
	// Sort splits such files into hooks and other documents, in the order of an install.
	Sort(files map[string]string) ([]*release.Hook, []Document, error)
}

// Load reads a packed chart.
func Load(version api.HelmVersion, archive []byte) (Chart, error) {
	if version == api.Helm4 {
		return load4(archive)
	}
	return load3(archive)
}

// Outline is what a chart says of itself.
type Outline struct {
	Name, Version, Type, KubeVersion string
	Schema                           []byte
	// Requires are the dependencies in Chart.yaml, and Subcharts those that it has.
	Requires  []Dependency
	Subcharts []Outline

	templates [][]byte
	files     map[string][]byte
	defaults  map[string]any
}

// Scope is what templates see beside the values.
type Scope struct {
	Name, Namespace string
	Revision        int
	Install         bool
	Capabilities    Capabilities
	// Cluster serves "lookup", which finds nothing if it is nil.
	Cluster   *rest.Config
	EnableDNS bool
	// AsHelm leaves large numbers as Helm prints them.
	AsHelm bool
}

// Capabilities is what templates learn about the cluster.
type Capabilities struct {
	Version, Major, Minor string
	APIVersions           []string
}

// Document is one YAML document of a template's output.
type Document struct{ Path, Content string }

const validatedAlready = true

// asPartial is added to a template's name. Helm then takes it for one that only defines others, which it parses and does not run.
const asPartial = "/_"

func withoutPartial(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.ReplaceAll(err.Error(), asPartial+":", ":"))
}

func eachChart[C interface{ Dependencies() []C }](c C, visit func(C)) {
	visit(c)
	for _, subchart := range c.Dependencies() {
		eachChart(subchart, visit)
	}
}
