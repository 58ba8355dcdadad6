package control

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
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

// Awaited returns what the wave that waits for approval would do, or nil. It waits for a wave that is about to ask.
func (r *Run) Awaited(ctx context.Context, previewing func()) (*api.Approval, error) {
	for previewing = sync.OnceFunc(previewing); ; time.Sleep(peekEvery) {
		f, err := r.snapshot(ctx)
		if err != nil {
			return nil, err
		}
		if f.told.Own.Standing != protocol.StandingPreviewing || f.told.Run.Phase.Final() {
			return f.current().Approval, nil
		}
		previewing()
	}
}

// lookAgainTime bounds the wait for a wave that has been approved to be planned again.
const lookAgainTime = 30 * time.Second

// AskedAgain returns what an approved wave asks now, if it has found that it would do something that was not shown.
func (r *Run) AskedAgain(ctx context.Context, approved *api.Approval) *api.Approval {
	ctx, cancel := context.WithTimeout(ctx, lookAgainTime)
	defer cancel()
	var again *api.Approval
	_, _ = r.Follow(ctx, func(status api.RunStatus) bool { // The approval has been taken in any case.
		if asked := status.Approval; asked != nil && asked.Wave == approved.Wave && asked.Preview > approved.Preview {
			again = asked
		}
		undecided := status.Approval != nil && status.Approval.Wave == approved.Wave || strings.Contains(status.Message, model.Previewing)
		return again == nil && undecided
	})
	return again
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
	go func() {
		for time.Sleep(peekEvery); ctx.Err() == nil; time.Sleep(peekEvery) {
			f.peek(ctx, maxPeeks)
		}
	}()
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
	// read has, by cluster, what is closed once its Stacks so far have been read. Each is read after the one before.
	followed, read := map[string]bool{}, map[string]chan struct{}{}
	follow := func(cluster, runID string) {
		id := protocol.ClusterWorkflowID(f.run.ID, cluster)
		if runID == "" {
			described, _ := f.run.client.Temporal.DescribeWorkflowExecution(ctx, id, "") // It may have none.
			runID = described.GetWorkflowExecutionInfo().GetFirstRunId()
		}
		if runID == "" || followed[runID] {
			return
		}
		before, done := read[cluster], make(chan struct{})
		followed[runID], read[cluster] = true, done
		group.Go(func() error {
			defer close(done)
			if before != nil {
				<-before
			}
			err := f.run.client.history(ctx, id, runID, wait, func(event *historypb.HistoryEvent) error { return f.take(cluster, event) })
			if notFound(err) {
				return nil // It has outlived the namespace's retention, and its releases end as their cluster has.
			}
			return err
		})
	}
	var first, end *historypb.HistoryEvent
	group.Go(func() error {
		return f.run.client.history(ctx, f.run.ID, f.run.firstRunID, wait, func(event *historypb.HistoryEvent) error {
			started, taken := event.GetChildWorkflowExecutionStartedEventAttributes(), event.GetStartChildWorkflowExecutionFailedEventAttributes()
			switch {
			case first == nil:
				first = event
				expired, err := f.begin(event)
				for i := 0; expired && i < len(f.told.Own.Clusters); i++ {
					follow(f.told.Stacks[i].Cluster.Name, "")
				}
				return cmp.Or(err, f.take("", event))
			case started.GetWorkflowType().GetName() == protocol.StackWorkflow:
				follow(started.GetWorkflowExecution().GetWorkflowId()[len(f.run.ID)+1:], started.GetWorkflowExecution().GetRunId())
			case taken.GetWorkflowType().GetName() == protocol.StackWorkflow:
				follow(taken.GetWorkflowId()[len(f.run.ID)+1:], "") // After a reset, a rollout finds its Stacks started.
			case outcome.Closes(event):
				end = event
			}
			return f.take("", event)
		})
	})
	err := group.Wait()
	if err == nil && end != nil {
		f.finish(end)
	}
	return err
}

// history hands over each event of a workflow once, across continue-as-new, resets, restarts, pauses and outages.
func (c *Client) history(ctx context.Context, workflowID, runID string, wait bool, take func(*historypb.HistoryEvent) error) error {
	var seen int64
	for failing := (time.Time{}); ; {
		events := c.Temporal.GetWorkflowHistory(ctx, workflowID, runID, wait, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
		var err error
		next, closed := "", false
		for err == nil && events.HasNext() {
			var event *historypb.HistoryEvent
			if event, err = events.Next(); err != nil {
				break
			}
			failing = time.Time{}
			if event.GetEventId() <= seen {
				continue
			}
			// Temporal also sends a workflow task that it has not stored. Other events may yet get those IDs.
			kind := event.GetEventType()
			if kind != enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED && kind != enums.EVENT_TYPE_WORKFLOW_TASK_STARTED {
				seen = event.GetEventId()
			}
			closed, next = outcome.Closes(event), event.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId()
			if closed && kind != enums.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED {
				next = c.successor(ctx, workflowID, runID)
			}
			if closed && next != "" {
				break
			}
			if err := take(event); err != nil {
				return err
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

// successor returns the execution that has replaced one, by a reset or by the restart of a topmost workflow.
func (c *Client) successor(ctx context.Context, workflowID, runID string) string {
	described, _ := c.Temporal.DescribeWorkflowExecution(ctx, workflowID, runID) // Then its end stands.
	info := described.GetWorkflowExecutionInfo()
	was, _ := outcome.Memo(info)
	if info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_TERMINATED && was.Run.ID == workflowID {
		latest, _ := c.Temporal.DescribeWorkflowExecution(ctx, workflowID, "")
		if now, _ := outcome.Memo(latest.GetWorkflowExecutionInfo()); now.Version > was.Version {
			return latest.GetWorkflowExecutionInfo().GetFirstRunId()
		}
	}
	return described.GetWorkflowExtendedInfo().GetResetRunId()
}
