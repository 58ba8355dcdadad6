// Package control starts, follows and signals runs. It is all of the starter's
// side, for the command and for package starter, and links no Helm engine.
package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The kinds of error that callers tell apart.
var (
	// ErrInput means that the request was refused and nothing was touched.
	ErrInput = errors.New("bad input")
	// ErrUnreachable means that Temporal, a worker or the cluster was out of reach.
	ErrUnreachable = errors.New("out of reach")
)

type kindOf struct {
	error
	kind error
}

func (k kindOf) Unwrap() []error { return []error{k.error, k.kind} }

// Inputf returns an error that is an ErrInput.
func Inputf(format string, args ...any) error { return kindOf{fmt.Errorf(format, args...), ErrInput} }

// Unreachablef returns an error that is an ErrUnreachable, unless its cause is a Temporal namespace that does not exist.
func Unreachablef(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return cmp.Or(NoNamespace(err), error(kindOf{err, ErrUnreachable}))
}

// NoNamespace returns nil unless err comes from a missing Temporal namespace, whose own words read like Kubernetes'.
func NoNamespace(err error) error {
	if missing, ok := errors.AsType[*serviceerror.NamespaceNotFound](err); ok {
		return Inputf("there is no Temporal namespace %q (this is not about Kubernetes): create it in Temporal, or set TEMPORAL_NAMESPACE", missing.Namespace)
	}
	return nil
}

// Backend is what differs between local and shared mode.
type Backend interface {
	// Cluster resolves a cluster's name and, in local mode, its kubeconfig context. Both may be empty.
	Cluster(name, kubeContext string) (protocol.Cluster, error)
	// Put hands an encoded bundle to a cluster's workers.
	Put(ctx context.Context, cluster protocol.Cluster, encoded []byte, run string) (bundle.Stored, error)
	// Recipient is the key that seals to a cluster's workers.
	Recipient(ctx context.Context, cluster protocol.Cluster) (string, error)
	RolloutQueue() string
	// Indexed reports whether protocol.Attributes are registered, and protocol.MoreAttributes.
	Indexed(ctx context.Context) (some, more bool)
	// Alive reports false for a task queue that will never be served again.
	Alive(queue string) bool
	// ReapOne ends an open workflow on such a queue, and reports whether it was one.
	ReapOne(context.Context, *workflowpb.WorkflowExecutionInfo) bool
}

// Client reaches the runs of one Temporal namespace.
type Client struct {
	Temporal client.Client
	Backend
	Access Access
	// shared is the Backend, unless that is local mode's.
	shared *shared
	// orphans has the answers to protocol.QuestionOwned, if they are to be remembered.
	orphans *sync.Map
}
