// Package render turns a chart and its values into a Helm release. Helm's own
// engine does the work in child processes, so that a template which recurses,
// loops or eats memory ends one child and never the worker.
package render

import (
	"net/http"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/helm"
)

// Request is the input of one revision.
type Request struct {
	HelmVersion api.HelmVersion
	// Archive is a packed chart with all its dependencies.
	Archive []byte
	// Values must hold their content in Data.
	Values    []api.Values
	Name      string
	Namespace string
	Revision  int
	Install   bool
	// Base is the JSON of the record whose values Helm.Reuse draws on, or nil.
	Base                 []byte
	Capabilities         Capabilities
	SkipSchemaValidation bool
	// StandIns says that some values only name their source, and so need not meet the schema.
	StandIns bool
	// AsHelm keeps Helm's own mistakes, with large numbers and with dependencies, for a comparison with what Helm has made.
	AsHelm bool
	// NoHooks says that hooks will not run, so that nothing about them is worth a warning.
	NoHooks bool
	Patches []api.Patch
	Images  []api.Image
	Helm    api.HelmOptions
	// PostRenderHooks lets patches, images and the post-renderer reach hooks.
	PostRenderHooks bool
	// Lookup carries the GET requests of the "lookup" function, whose URLs have
	// the host LookupHost. When it is nil, lookups find nothing.
	Lookup http.RoundTripper
}

// LookupHost stands for the apiserver in the URLs that Request.Lookup receives.
const LookupHost = "cluster.invalid"

// Capabilities is what templates learn about the cluster.
type Capabilities = helm.Capabilities

// Result is the outcome of a render. It accompanies an error too.
type Result struct {
	// Release is the JSON that Helm would store. It has no status, times
	// or description.
	Release []byte
	// LookedUp holds the decoded data of the Secrets that lookups returned or missed, by NAMESPACE/NAME.
	// An error may quote it.
	LookedUp map[string][]string
	// Warnings are about patches and images, and have not been masked.
	Warnings []string
}

// limits bound one render.
type limits struct {
	CPU    time.Duration
	Memory uint64
}

var defaultLimits = limits{CPU: time.Minute, Memory: 1 << 30}

const (
	maxStackBytes = 64 << 20
	// maxMessageBytes bounds what the worker itself holds: a release, the reply
	// to a lookup, a post-renderer's output.
	maxMessageBytes = 32 << 20
)
