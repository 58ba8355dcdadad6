package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// DefaultWorkerTimeout is how long a cluster's queue may go unserved before that is an error.
const DefaultWorkerTimeout = 6 * time.Second

// shortTimeout ends a short workflow that nobody waits for any more.
const shortTimeout = 15 * time.Minute

// restartTimeout outlasts a restart of workers that were there a moment ago.
const restartTimeout = 20 * time.Second

var clusterName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// CheckClusterName refuses a name that cannot be that of a shared cluster.
func CheckClusterName(name string) error {
	switch {
	case name == "":
		return Inputf("name the cluster with --cluster or HELMFLOW_CLUSTER")
	case !clusterName.MatchString(name):
		return Inputf("%q is not a cluster name: use at most 63 letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

// NewShared returns a client of a shared Temporal, whose workers hold the clusters' credentials.
func NewShared(c client.Client, workerTimeout time.Duration) *Client {
	return &Client{Temporal: c, Backend: &shared{temporal: c, workerTimeout: cmp.Or(workerTimeout, DefaultWorkerTimeout)}}
}

type shared struct {
	temporal      client.Client
	workerTimeout time.Duration
	// recipients holds each cluster's public key.
	recipients sync.Map
}

func (s *shared) Cluster(name, _ string) (protocol.Cluster, error) {
	return protocol.Cluster{Name: name, ID: name, Queue: protocol.Queue(name)}, CheckClusterName(name)
}

func (s *shared) RolloutQueue() string { return protocol.RolloutQueue }
func (s *shared) Alive(string) bool    { return true }

func (s *shared) ReapOne(context.Context, *workflowpb.WorkflowExecutionInfo) bool { return false }

func (s *shared) Indexed(ctx context.Context) (some, more bool) {
	more = outcome.Registered(ctx, s.temporal, slices.Concat(protocol.Attributes, protocol.MoreAttributes))
	return more || outcome.Registered(ctx, s.temporal, protocol.Attributes), more
}

func (s *shared) Put(ctx context.Context, cluster protocol.Cluster, encoded []byte, run string) (none bundle.Stored, _ error) {
	recipient, err := s.Recipient(ctx, cluster)
	if err != nil || len(encoded) == 0 {
		return none, err
	}
	in := protocol.UploadInput{Version: protocol.Version, Upload: rand.Text(), Run: run}
	var result protocol.UploadResult
	for chunk := range slices.Chunk(encoded, bundle.ChunkSize) {
		if in.Sealed, err = bundle.Seal(recipient, chunk); err != nil {
			return none, err
		}
		in.Last = (in.Index+1)*bundle.ChunkSize >= len(encoded)
		if result, err = runShort[protocol.UploadResult](ctx, s.temporal, cluster, protocol.UploadWorkflow, nil, restartTimeout, in); err != nil {
			return none, err
		}
		in.Index++
	}
	return bundle.Stored{ID: result.Bundle, Work: result.Work}, nil
}

// Recipient is also the test for a worker: one that has died stays listed as a poller for minutes.
func (s *shared) Recipient(ctx context.Context, cluster protocol.Cluster) (string, error) {
	if recipient, ok := s.recipients.Load(cluster.Name); ok {
		return recipient.(string), nil
	}
	result, err := AskWorkers(ctx, s.temporal, cluster.Name, protocol.Version, s.workerTimeout)
	if err == nil {
		s.recipients.Store(cluster.Name, result.Recipient)
	}
	return result.Recipient, err
}

// AskWorkers returns the public key and the storage driver of whichever of a cluster's workers answers within timeout.
// One of another format than the version refuses, unless that is 0.
func AskWorkers(ctx context.Context, c client.Client, name string, version int, timeout time.Duration) (protocol.UploadResult, error) {
	cluster := protocol.Cluster{Name: name, ID: name, Queue: protocol.Queue(name)}
	return runShort[protocol.UploadResult](ctx, c, cluster, protocol.UploadWorkflow, nil, timeout, protocol.UploadInput{Version: version})
}

// runShort runs a short workflow on a cluster's workers.
func runShort[Out, In any](ctx context.Context, c client.Client, cluster protocol.Cluster, workflow string, bundles []string, timeout time.Duration, in In) (out Out, _ error) {
	kind := strings.ToLower(strings.TrimPrefix(workflow, "helmflow."))
	run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: fmt.Sprintf("%s/%s/%s", kind, cluster.ID, strings.ToLower(rand.Text()[:12])), TaskQueue: cluster.Queue,
		WorkflowExecutionTimeout: shortTimeout, EnableEagerStart: workflow != protocol.UploadWorkflow, // A worker must not answer its own question.
		Memo: map[string]any{protocol.MemoRun: protocol.Memo{Cluster: cluster, Bundles: bundles}},
	}, workflow, in)
	if err != nil {
		return out, Unreachablef("start a workflow in Temporal: %w", err)
	}
	err = awaitShort(ctx, c, cluster, run, timeout, &out)
	return out, err
}

// awaitShort gives up once no worker has taken the workflow's next task within timeout.
func awaitShort[Out any](ctx context.Context, c client.Client, cluster protocol.Cluster, run client.WorkflowRun, timeout time.Duration, out *Out) error {
	for before := (time.Time{}); ; {
		soon, cancel := context.WithTimeout(ctx, timeout)
		err := outcome.Await(soon, c, run.GetID(), run.GetRunID(), out)
		cancel()
		if err == nil {
			return nil
		}
		_, ended := errors.AsType[*temporal.WorkflowExecutionError](err)
		deadline, _ := soon.Deadline() // The server may give up a little before it.
		if ctx.Err() != nil || ended || time.Until(deadline) > timeout/2 {
			return shortError(cluster, err)
		}
		described, err := c.DescribeWorkflowExecution(ctx, run.GetID(), run.GetRunID())
		if err != nil {
			return shortError(cluster, err)
		}
		since := queuedSince(described)
		if !since.IsZero() && (since.Equal(before) || described.GetWorkflowExecutionInfo().GetHistoryLength() <= 2) {
			_ = c.TerminateWorkflow(ctx, run.GetID(), run.GetRunID(), "no worker") // It times out otherwise.
			return Unreachablef("no worker serves the cluster %s; start one where its credentials are: helmflow worker --cluster %s", cluster.Name, cluster.Name)
		}
		before = since
	}
}

func shortError(cluster protocol.Cluster, err error) error {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	switch {
	case !ok:
		return Unreachablef("cluster %s: %w", cluster.Name, err)
	case failure.Type() == protocol.ErrorPermanent:
		return fmt.Errorf("cluster %s: %s", cluster.Name, failure.Message())
	}
	return Unreachablef("cluster %s: %s", cluster.Name, failure.Message())
}
