package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/internal/access/proof"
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
	client := &Client{Temporal: c, Access: Access{Signer: sync.OnceValues(func() (proof.Signer, error) {
		return proof.Find(os.Getenv("HELMFLOW_IDENTITY"))
	})}}
	client.shared = &shared{temporal: c, workerTimeout: cmp.Or(workerTimeout, DefaultWorkerTimeout), access: &client.Access}
	client.Backend = client.shared
	return client
}

type shared struct {
	temporal      client.Client
	workerTimeout time.Duration
	access        *Access
	// workers holds what each cluster's have said of themselves.
	workers sync.Map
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

func (s *shared) Put(ctx context.Context, cluster protocol.Cluster, encoded []byte, run string) (bundle.Stored, error) {
	if _, err := s.Recipient(ctx, cluster); err != nil || len(encoded) == 0 {
		return bundle.Stored{}, err
	}
	result, err := s.upload(ctx, cluster, protocol.UploadInput{Upload: rand.Text(), Run: run}, encoded)
	return bundle.Stored{ID: result.Bundle, Work: result.Work}, err
}

// upload sends an input with each chunk of a bundle, or once if there is none.
func (s *shared) upload(ctx context.Context, cluster protocol.Cluster, in protocol.UploadInput, encoded []byte) (result protocol.UploadResult, _ error) {
	recipient, err := s.Recipient(ctx, cluster)
	for in.Version = protocol.Version; err == nil && !in.Last; in.Index++ {
		size := min(len(encoded), bundle.ChunkSize)
		in.Sealed, err = bundle.Seal(recipient, encoded[:size])
		in.Last, encoded = size == len(encoded), encoded[size:]
		if err == nil {
			result, err = runShort[protocol.UploadResult](ctx, s.temporal, cluster, shortRun{workflow: protocol.UploadWorkflow}, restartTimeout, in)
		}
	}
	if err != nil && !errors.Is(err, ErrUnreachable) {
		s.workers.Delete(cluster.Name) // They may have another key by now, or a policy.
	}
	return result, err
}

func (s *shared) Recipient(ctx context.Context, cluster protocol.Cluster) (string, error) {
	workers, err := s.workersOf(ctx, cluster)
	return workers.Recipient, err
}

// workersOf is also the test for a worker: one that has died stays listed as a poller for minutes.
func (s *shared) workersOf(ctx context.Context, cluster protocol.Cluster) (workers protocol.UploadResult, err error) {
	if known, ok := s.workers.Load(cluster.Name); ok {
		workers = known.(protocol.UploadResult)
	} else if workers, err = AskWorkers(ctx, s.temporal, cluster.Name, protocol.Version, s.workerTimeout); err != nil {
		return workers, err
	}
	if pinned := s.access.pinned(cluster.Name); pinned != "" && pinned != workers.Recipient {
		const other = "cluster %s: no access: a worker offers the key %.70q, which is not the pinned one, and nothing was sent to it; " +
			"if the workers' key has been replaced, pin what helmflow worker-key prints"
		return protocol.UploadResult{}, kindOf{fmt.Errorf(other, cluster.Name, workers.Recipient), ErrAccess}
	}
	s.workers.Store(cluster.Name, workers)
	return workers, nil
}

// AskWorkers returns the public key and the storage driver of whichever of a cluster's workers answers within timeout.
// One of another format than the version refuses, unless that is 0.
func AskWorkers(ctx context.Context, c client.Client, name string, version int, timeout time.Duration) (protocol.UploadResult, error) {
	cluster := protocol.Cluster{Name: name, ID: name, Queue: protocol.Queue(name)}
	return runShort[protocol.UploadResult](ctx, c, cluster, shortRun{workflow: protocol.UploadWorkflow}, timeout, protocol.UploadInput{Version: version})
}

// shortRun is a short workflow. It gets an ID if it has none.
type shortRun struct {
	workflow, id string
	bundles      []string
}

func shortID(workflow string, cluster protocol.Cluster) string {
	kind := strings.ToLower(strings.TrimPrefix(workflow, "helmflow."))
	return fmt.Sprintf("%s/%s/%s", kind, cluster.ID, strings.ToLower(rand.Text()[:12]))
}

// runShort runs one on a cluster's workers.
func runShort[Out, In any](ctx context.Context, c client.Client, cluster protocol.Cluster, short shortRun, timeout time.Duration, in In) (out Out, _ error) {
	workflow, bundles := short.workflow, short.bundles
	run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: cmp.Or(short.id, shortID(workflow, cluster)), TaskQueue: cluster.Queue,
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
	case failure.Type() == protocol.ErrorPermanent && strings.HasPrefix(failure.Message(), ErrAccess.Error()):
		return kindOf{fmt.Errorf("cluster %s: %s", cluster.Name, failure.Message()), ErrAccess}
	case failure.Type() == protocol.ErrorPermanent:
		return fmt.Errorf("cluster %s: %s", cluster.Name, failure.Message())
	}
	return Unreachablef("cluster %s: %s", cluster.Name, failure.Message())
}
