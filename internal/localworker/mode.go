// Package localworker is what a command's own worker knows and a shared one does not.
// Local mode fills it in, and the activities read it.
package localworker

import (
	"context"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/bundle"
)

// Mode replaces the parts of a worker that shared mode keeps in the cluster and in Temporal.
type Mode struct {
	Bundles bundle.Store
	// Identity lives as long as the command.
	Identity *bundle.Identity
	// Realm identifies the state directory's Temporal.
	Realm string
	// Alive reports whether the command that serves a task queue still runs.
	Alive func(queue string) bool
	// AwaitStandstill reports true once that command has shown no life for a time, as after Ctrl-Z,
	// and false if the context ends first.
	AwaitStandstill func(ctx context.Context, queue string, still time.Duration) bool
	// Reap ends an open workflow whose command has died, and reports whether it was one.
	Reap func(context.Context, *workflowpb.WorkflowExecutionInfo) bool
	// Kube returns the credentials of a kubeconfig's context.
	Kube func(context string) (*rest.Config, error)
}
