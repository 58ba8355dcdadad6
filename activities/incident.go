package activities

import (
	"context"
	"fmt"
	"slices"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/batch"
	"github.com/helmflow/helmflow/internal/release/incident"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// trackIncident does its best, briefly: a message that comes twice is better than one that comes late.
func (a *activities) trackIncident(ctx context.Context, in protocol.TrackInput) (tracked protocol.Tracked, _ error) {
	var known time.Time
	if cluster, err := attemptOf(ctx).engine.Cluster(in.Call.Context); err == nil {
		ctx, cancel := context.WithTimeout(ctx, batch.CheckTime)
		defer cancel()
		tracked, known, _ = incident.Track(ctx, cluster, in)
	}
	if tracked.Mends == nil && in.News.Event == api.EventSucceeded && !in.Audience.Partial {
		if failure := a.lastFailure(ctx, in); failure != nil && failure.Since.After(known) {
			tracked.Mends = failure
		}
	}
	return tracked, nil
}

// lastFailure returns the stack's last run if that has gone wrong. A cluster that was down could not note that.
func (a *activities) lastFailure(ctx context.Context, in protocol.TrackInput) *protocol.Incident {
	ctx, cancel := context.WithTimeout(ctx, batch.CheckTime)
	defer cancel()
	run := in.Call.Run
	query := fmt.Sprintf("%s AND ExecutionStatus IN ('Completed', 'Failed') AND StartTime > '%s'", outcome.RunsQuery, run.StartedAt.Add(-incident.KeepTime).UTC().Format(time.RFC3339))
	last, _ := outcome.List(ctx, a.config.Client, query, 1, func(info *workflowpb.WorkflowExecutionInfo) bool {
		memo, _ := outcome.Memo(info)
		here := run.Environment != "" || memo.Cluster.ID == in.Audience.Posts[0].Cluster.ID
		return here && memo.Run.ID != run.ID && memo.Run.ID == info.GetExecution().GetWorkflowId() && memo.Run.Stack == run.Stack && memo.Run.Environment == run.Environment
	})
	if len(last) == 0 {
		return nil
	}
	memo, phase := outcome.Memo(last[0])
	if !slices.Contains([]api.Phase{api.PhaseFailed, api.PhaseRolledBack, api.PhaseInterrupted}, phase) {
		return nil
	}
	return &protocol.Incident{Run: memo.Run.ID, Since: last[0].GetCloseTime().AsTime(), Events: []api.Event{api.Event(phase)}}
}
