// Package installed describes a release that a cluster has: package survey finds that out, and the importer writes it down.
package installed

import (
	"github.com/helmflow/helmflow/api"
)

// Release is one that the cluster has.
type Release struct {
	Name, Namespace, StorageNamespace string
	Chart, Version                    string
	HelmVersion                       api.HelmVersion
	// Sources are the repositories whose chart renders to its revision. If there is none, Unsourced says why.
	Sources   []api.Repository
	Unsourced string
	// Values are those that it was given, but for the numbers that its chart needs as integers: Sets has those, as arguments of --set.
	Values map[string]any
	Sets   []string
	// Secrets are the paths of the values that look secret.
	Secrets []string
	// Stack is the one that has it already, if one does. Unsettled says why its newest revision is not the one that was read.
	Stack, Unsettled string
}
