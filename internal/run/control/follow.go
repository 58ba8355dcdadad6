package control

import (
	"context"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/converter"
	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// updateEvery bounds how often a follower is told of changes. For a large run, it is so that telling takes a tenth of the time.
	updateEvery = 100 * time.Millisecond
	// historiesAtOnce bounds the Stacks that a snapshot reads.
	historiesAtOnce = 8
	// outageTimeout is how long a follower waits for Temporal. The run goes on regardless.
	outageTimeout = 10 * time.Minute
)

// Execution is Temporal's ID of the run's first execution.
func (r *Run) Execution() string { return r.firstRunID }

// Status returns where the run stands now.
func (r *Run) Status(ctx context.Context) (api.RunStatus, error) {
	f, err := r.snapshot(ctx)
	if err != nil {
		return api.RunStatus{}, err
	}
	f.peek(ctx, maxPeeks*8)
	return f.current(), nil
}

// Awaited returns the wave that waits for approval now, or 0, and what it would do, unless an older worker has begun the run.
// It waits for a wave that is about to ask.
func (r *Run) Awaited(ctx context.Context, previewing func()) (int, *api.Approval, error) {
	for previewing = sync.OnceFunc(previewing); ; time.Sleep(peekEvery) {
		f, err := r.snapshot(ctx)
		if err != nil {
			return 0, nil, err
		} else if status := f.current(); !f.states[""].Previews || status.Phase.Final() {
			return f.awaited, status.Approval, nil
		}
		previewing()
	}
}

func (r *Run) snapshot(ctx context.Context) (*follower, error) {
	f := newFollower(r)
	if err := f.read(ctx, false); err != nil {
		return nil, Unreachablef("read the run: %w", err)
	}
	return f, nil
}

// Follow calls update whenever the run's status has changed, until the run
// ends or update returns false. It returns the last status, also with an error.
func (r *Run) Follow(ctx context.Context, update func(api.RunStatus) bool) (api.RunStatus, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := newFollower(r)
	ended := make(chan error, 1)
	go func() { ended <- f.read(ctx, true) }()
	go f.keepPeeking(ctx)
	ticker := time.NewTicker(updateEvery)
	defer ticker.Stop()
	for {
		select {
		case err := <-ended:
			status := f.current()
			if err != nil && ctx.Err() == nil {
				return status, Unreachablef("lost Temporal while following the run %s, which may go on: %w", r.ID, err)
			}
			if err == nil {
				update(status)
			}
			return status, err
		case <-ticker.C:
			if f.changed.Swap(false) {
				began := time.Now()
				if status := f.current(); !update(status) {
					return status, nil
				}
				ticker.Reset(min(max(updateEvery, 10*time.Since(began)), 5*time.Second))
			}
		}
	}
}

// read takes in the run's history and those of a rollout's stacks. With wait it does so until they end.
func (f *follower) read(ctx context.Context, wait bool) error {
	group, ctx := errgroup.WithContext(ctx)
	if !wait {
		group.SetLimit(1 + historiesAtOnce)
	}
	followed, begun := map[string]bool{}, false
	follow := func(cluster, runID string) {
		if key := cluster + "/" + runID; !followed[key] && !followed[cluster+"/"] {
			followed[key] = true
			group.Go(func() error {
				err := f.history(ctx, protocol.ClusterWorkflowID(f.run.ID, cluster), runID, wait, func(event *historypb.HistoryEvent) error { return f.journal(cluster, event) })
				if notFound(err) {
					return nil // It has outlived the namespace's retention, and its releases end as their cluster has.
				}
				return err
			})
		}
	}
	var end *historypb.HistoryEvent
	group.Go(func() error {
		return f.history(ctx, f.run.ID, f.run.firstRunID, wait, func(event *historypb.HistoryEvent) error {
			if child := event.GetChildWorkflowExecutionStartedEventAttributes(); child.GetWorkflowType().GetName() == protocol.StackWorkflow {
				follow(child.GetWorkflowExecution().GetWorkflowId()[len(f.run.ID)+1:], child.GetWorkflowExecution().GetRunId())
			}
			// After a reset, a rollout finds its Stacks started.
			if child := event.GetStartChildWorkflowExecutionFailedEventAttributes(); child.GetWorkflowType().GetName() == protocol.StackWorkflow {
				follow(child.GetWorkflowId()[len(f.run.ID)+1:], "")
			}
			if outcome.Closes(event) {
				end = event
			}
			if started := event.GetWorkflowExecutionStartedEventAttributes(); started != nil && !begun {
				err := f.begin(started, event.GetEventTime().AsTime())
				for _, cluster := range f.begunBefore() {
					follow(cluster, "")
				}
				begun = true
				return err
			}
			return f.journal("", event)
		})
	})
	err := group.Wait()
	if err == nil && end != nil {
		f.finish(end)
	}
	return err
}

// history hands over each event of a workflow once, across continue-as-new, resets, pauses and outages.
func (f *follower) history(ctx context.Context, workflowID, runID string, wait bool, take func(*historypb.HistoryEvent) error) error {
	var seen int64
	for failing := (time.Time{}); ; {
		events := f.run.client.Temporal.GetWorkflowHistory(ctx, workflowID, runID, wait, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
		var err error
		next, closed := "", false
		for err == nil && events.HasNext() {
			var event *historypb.HistoryEvent
			if event, err = events.Next(); err != nil {
				break
			}
			if failing = (time.Time{}); event.GetEventId() > seen {
				seen, next = event.GetEventId(), event.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId()
				if closed = outcome.Closes(event); closed && event.GetEventType() != enums.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED {
					if next = f.run.client.resetTo(ctx, workflowID, runID); next != "" {
						break
					}
				}
				if err := take(event); err != nil {
					return err
				}
			}
		}
		switch {
		case next != "":
			runID, seen = next, 0
			continue
		case err == nil && wait && !closed:
			if err := outcome.WhilePaused(ctx); err != nil {
				return err
			}
			continue
		case err == nil, !wait, ctx.Err() != nil, notFound(err):
			return err
		case failing.IsZero():
			failing = time.Now()
		case time.Since(failing) > outageTimeout:
			return err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// resetTo returns the execution that has replaced one, if somebody has reset it.
func (c *Client) resetTo(ctx context.Context, workflowID, runID string) string {
	described, _ := c.Temporal.DescribeWorkflowExecution(ctx, workflowID, runID) // Then its end stands.
	return described.GetWorkflowExtendedInfo().GetResetRunId()
}

// resultOf returns the result that a closing event carries, if the workflow chose its end.
func resultOf(event *historypb.HistoryEvent) (result protocol.Result) {
	payloads := event.GetWorkflowExecutionCompletedEventAttributes().GetResult()
	if failed := event.GetWorkflowExecutionFailedEventAttributes(); failed != nil {
		payloads = failed.GetFailure().GetApplicationFailureInfo().GetDetails()
	}
	if cancelled := event.GetWorkflowExecutionCanceledEventAttributes(); cancelled != nil {
		payloads = cancelled.GetDetails()
	}
	_ = converter.GetDefaultDataConverter().FromPayloads(payloads, &result) // An empty result says that there is none.
	return result
}
