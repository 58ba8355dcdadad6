package control

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"

	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// A cluster has only workers of this format once probes in a row have met no other. Temporal gives each its turn.
// restarters bounds the clusters whose workers see to one run, since each of them probes all the others.
const probes, restarters = 16, 20

// KeepRestarting starts the runs again that a worker of an earlier format has left open on a cluster, until ctx ends.
func (c *Client) KeepRestarting(ctx context.Context, cluster string, logger *slog.Logger) {
	var said string
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		found, err := c.restartAll(ctx, cluster)
		if err != nil && ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			logger.Warn("a run of an earlier format waits to be restarted", "cluster", cluster, "error", said)
		}
		if found {
			pause = min(pause, 4*time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (c *Client) restartAll(ctx context.Context, cluster string) (found bool, _ error) {
	open, err := outcome.List(ctx, c.Temporal, outcome.OpenOn(protocol.Queue(cluster)), 0, nil)
	if err != nil {
		return false, nil //nolint:nilerr // The worker tells of a Temporal that is down.
	}
	r := &restarter{Client: c, cluster: cluster, probed: map[string]error{}}
	for _, info := range open {
		memo, _ := outcome.Memo(info)
		if memo.Version >= protocol.Version || !protocol.Lasting(info.GetType().GetName()) {
			continue
		}
		found = true
		if err := r.probe(ctx, []string{cluster}); err != nil {
			return found, err
		}
		restarted, failure := r.restart(ctx, memo.Run.ID)
		if restarted && memo.Run.ID != info.GetExecution().GetWorkflowId() {
			// Nothing can finish it any more, and the new run needs its ID. It may have ended with its parent.
			_ = c.terminate(ctx, info.GetExecution())
		}
		err = cmp.Or(err, failure)
	}
	return found, err
}

func (c *Client) terminate(ctx context.Context, execution *commonpb.WorkflowExecution) error {
	err := c.Temporal.TerminateWorkflow(ctx, execution.GetWorkflowId(), execution.GetRunId(), "an upgrade restarts its run")
	if notFound(err) {
		return nil
	}
	return err
}

// restarter makes one pass over a cluster's open workflows.
type restarter struct {
	*Client
	cluster, namespace string
	// probed has what each cluster's workers have answered.
	probed map[string]error
}

// restart replaces a topmost workflow, in one call. It reports whether none of an earlier format is open under that ID any more.
func (r *restarter) restart(ctx context.Context, id string) (gone bool, _ error) {
	described, err := r.Temporal.DescribeWorkflowExecution(ctx, id, "")
	info := described.GetWorkflowExecutionInfo()
	memo, _ := outcome.Memo(info)
	switch {
	case notFound(err), err == nil && (!outcome.Open(info) || memo.Version >= protocol.Version):
		return true, nil
	case err != nil, info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_PAUSED:
		return false, err
	}
	past, err := r.readPast(ctx, info)
	if err != nil || !slices.Contains(past.clusters[:min(len(past.clusters), restarters)], r.cluster) {
		return false, err
	}
	// Its workers may have been at work until now, so only a second reading counts.
	if err := r.probe(ctx, past.clusters); err != nil {
		return false, err
	}
	if _, err := r.restart(ctx, protocol.NotifyWorkflowID(id)); err != nil {
		return false, err
	}
	past, err = r.readPast(ctx, info)
	// Another worker may have restarted it meanwhile, and what was read is then the new run.
	if err != nil || past.input == nil || r.successor(ctx, id, info.GetExecution().GetRunId()) != "" {
		return false, err
	}
	for _, release := range past.releases {
		if err := r.terminate(ctx, release); err != nil {
			return false, err
		}
	}
	err = r.replace(ctx, described, past)
	return err == nil, err
}

// probe returns an error if any of the clusters has a worker of another format, or if this one has none at work.
func (r *restarter) probe(ctx context.Context, clusters []string) error {
	unknown := slices.DeleteFunc(slices.Clone(clusters), func(name string) bool { _, known := r.probed[name]; return known })
	for i, err := range sideBySide(unknown, func(name string) error { return r.probeOne(ctx, name) }) {
		r.probed[unknown[i]] = err
	}
	for _, name := range clusters {
		if err := r.probed[name]; err != nil && (name == r.cluster || !errors.Is(err, ErrUnreachable)) {
			return err
		}
	}
	return nil
}

func (r *restarter) probeOne(ctx context.Context, cluster string) error {
	for range probes {
		answer, err := AskWorkers(ctx, r.Temporal, cluster, protocol.Version, restartTimeout)
		if err != nil {
			return err
		}
		if cluster == r.cluster {
			r.namespace = answer.Namespace // The SDK's client does not tell it.
		}
	}
	return nil
}

func (r *restarter) replace(ctx context.Context, old *workflowservice.DescribeWorkflowExecutionResponse, past past) error {
	info, encoder := old.GetWorkflowExecutionInfo(), converter.GetDefaultDataConverter()
	memo, _ := outcome.Memo(info)
	memo.Version = protocol.Version
	payloads, err := encoder.ToPayloads(past.input, memo)
	if err != nil {
		return err
	}
	attributes := maps.Clone(info.GetSearchAttributes().GetIndexedFields())
	maps.DeleteFunc(attributes, func(name string, _ *commonpb.Payload) bool { return !strings.HasPrefix(name, "Helmflow") })
	queue := info.GetTaskQueue()
	if queue != protocol.Queue(past.clusters[0]) {
		queue = protocol.RolloutQueue
	}
	_, err = r.Temporal.WorkflowService().StartWorkflowExecution(ctx, &workflowservice.StartWorkflowExecutionRequest{
		Namespace: r.namespace, WorkflowId: info.GetExecution().GetWorkflowId(), WorkflowType: info.GetType(),
		TaskQueue:                &taskqueuepb.TaskQueue{Name: queue, Kind: enums.TASK_QUEUE_KIND_NORMAL},
		WorkflowIdConflictPolicy: enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING,
		RequestId:                info.GetFirstRunId(), // Of several workers that do this together, one succeeds.
		Input:                    &commonpb.Payloads{Payloads: payloads.Payloads[:1]},
		Memo:                     &commonpb.Memo{Fields: map[string]*commonpb.Payload{protocol.MemoRun: payloads.Payloads[1]}},
		SearchAttributes:         &commonpb.SearchAttributes{IndexedFields: attributes},
		UserMetadata:             old.GetExecutionConfig().GetUserMetadata(),
	})
	return err
}
