// Package localmode holds what a command's own worker knows and a shared one does not.
package localmode

import (
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/bundle"
)

// Mode replaces the parts of a worker that shared mode keeps in the cluster and in Temporal.
type Mode struct {
	Bundles bundle.Store
	// Realm identifies the state directory's Temporal.
	Realm string
	// Alive reports whether the command that serves a task queue still runs.
	Alive func(queue string) bool
	// Kube returns the credentials of a kubeconfig's context.
	Kube func(context string) (*rest.Config, error)
}
