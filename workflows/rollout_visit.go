package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// visitTime is how long a visit waits for a cluster's worker, and how long that tries a cluster which is down.
const visitTime = 5 * time.Second

// visitLimits bound the wait for a cluster's worker, and the whole visit.
type visitLimits struct{ start, end time.Duration }

var briefly = visitLimits{start: visitTime, end: time.Minute}

func (r *rollout) call(m *member, activity string) protocol.Call {
	run := r.in.Run
	run.Origin = api.Origin{}
	return policies[activity].fill(protocol.Call{Bundle: m.stack.Bundle, Cluster: m.Name, Context: m.stack.Cluster.Context, Run: run, Step: activity})
}

// visit runs an activity on each of the clusters, whatever their waves. It passes over one that is out of reach, whose Stack makes up for that.
func visit[In, Out any](ctx workflow.Context, r *rollout, members []*member, activity protocol.Activity[In, Out], limits visitLimits, input func(*member, protocol.Call) In, take func(*member, Out)) {
	open := 0
	for _, m := range members {
		if m.unreachable != nil {
			continue
		}
		if workflow.Await(ctx, func() bool { return open < rampClusters }) != nil {
			return
		}
		open++
		options := policies[activity.Name].options("on " + escape(m.Name))
		options.TaskQueue, options.ScheduleToStartTimeout, options.ScheduleToCloseTimeout = m.stack.Cluster.Queue, limits.start, limits.end
		workflow.Go(ctx, func(ctx workflow.Context) {
			var out Out
			if workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activity.Name, input(m, r.call(m, activity.Name))).Get(ctx, &out) == nil {
				take(m, out)
			}
			open--
		})
	}
	_ = workflow.Await(ctx, func() bool { return open == 0 }) // Whoever cancels wants no more answers.
}
