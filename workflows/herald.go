package workflows

import (
	"cmp"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// troubleText bounds a release's message in the news.
const troubleText = 500

// herald hands a run's news to its Notify workflow, which outlives the run. It never waits for a receiver. Its zero value tells nobody.
type herald struct {
	on        bool
	run       protocol.Run
	operation api.Operation
	outbox    []protocol.News
	// busy says that the Notify workflow has yet to start, or to get something.
	busy bool
}

// begin is for the topmost workflow. It also puts an override on record.
func (h *herald) begin(ctx workflow.Context, d *desk, audience *protocol.Audience, run protocol.Run, operation api.Operation, restraint protocol.Restraint, continued bool) {
	h.on, h.run, h.operation = audience != nil, run, operation
	if continued {
		return
	}
	first := []protocol.News{{Event: api.EventStarted, At: run.StartedAt, Summary: "has started", Next: "helmflow status " + run.ID + " --watch"}}
	for _, order := range overrides(run, restraint) {
		d.enter(ctx, order, false)
		first = append(first, protocol.News{
			Event: api.EventOverride, At: run.StartedAt, Summary: "overrides freezes and windows", Cause: protocol.InDescription(order), Next: "helmflow status " + run.ID,
		})
	}
	if h.busy = h.on; h.on {
		started := startNotify(ctx, protocol.NotifyInput{Audience: *audience, Run: run, Operation: operation, First: first})
		workflow.Go(ctx, func(ctx workflow.Context) {
			_ = started.Get(ctx, nil) // After a reset it is there already.
			h.send(ctx)
		})
	}
}

func startNotify(ctx workflow.Context, in protocol.NotifyInput) (started workflow.Future) {
	return workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: protocol.NotifyWorkflowID(in.Run.ID), ParentClosePolicy: enums.PARENT_CLOSE_POLICY_ABANDON, StaticSummary: "notifications",
	}), protocol.NotifyWorkflow, in).GetChildWorkflowExecution()
}

func (h *herald) tell(ctx workflow.Context, news protocol.News) {
	if !h.on {
		return
	}
	news.At = workflow.Now(ctx)
	if h.outbox = append(h.outbox, news); !h.busy {
		h.busy = true
		workflow.Go(ctx, h.send)
	}
}

// send waits for each signal, since Temporal keeps no order among those on their way.
func (h *herald) send(ctx workflow.Context) {
	for ; len(h.outbox) > 0; h.outbox = h.outbox[1:] {
		_ = workflow.SignalExternalWorkflow(ctx, protocol.NotifyWorkflowID(h.run.ID), "", protocol.NewsSignal, h.outbox[0]).Get(ctx, nil) // Somebody may have terminated it.
	}
	h.busy = false
}

func (h *herald) flush(ctx workflow.Context) {
	_ = workflow.Await(ctx, func() bool { return !h.busy }) // The context is never cancelled.
}

func (h *herald) end(ctx workflow.Context, result protocol.Result) {
	h.tell(ctx, lastNews(h.run, h.operation, result, workflow.Now(ctx)))
	h.flush(ctx)
}

// lastNews takes an empty result for a run that was ended from outside.
func lastNews(run protocol.Run, operation api.Operation, result protocol.Result, at time.Time) protocol.News {
	news := protocol.News{At: at, Last: true, Cause: cmp.Or(result.Cause, result.Summary), Troubles: result.Troubles, More: result.More, Next: "helmflow status " + run.ID}
	switch result.Phase {
	case api.PhaseFailed:
		news.Event, news.Summary = api.EventFailed, "has failed"
	case api.PhaseRolledBack:
		news.Event, news.Summary = api.EventRolledBack, "has failed, and was rolled back"
	case api.PhaseCancelled, api.PhaseSuperseded:
		news.Event, news.Summary = api.EventCancelled, "was "+string(result.Phase)
	case api.PhaseInterrupted, "":
		command := "helmflow deploy"
		if operation == api.OperationUninstall {
			command = "helmflow destroy"
		}
		news.Event, news.Summary, news.Cause = api.EventInterrupted, "was interrupted", cmp.Or(news.Cause, "its workflow was terminated")
		news.Next = command + labelled(" -e ", run.Environment) + ", with the same flags as before, finishes it"
	default:
		news.Event, news.Summary, news.Cause, news.Next = api.EventSucceeded, "has succeeded", result.Summary, ""
	}
	return news
}

// troubles returns the releases with phases of the kinds, those of an earlier kind first.
func (s *stack) troubles(kinds ...func(api.Phase) bool) (_ []protocol.Trouble, more int) {
	var all []protocol.Trouble
	for _, is := range kinds {
		for i := range s.nodes {
			if status := &s.nodes[i].status; is(status.Phase) {
				all = append(all, protocol.Trouble{Cluster: s.in.Cluster.Name, Release: status.ID(), State: string(status.Phase), Message: clause(status.Message, troubleText)})
			}
		}
	}
	return protocol.FewTroubles(all)
}

func pauseNews(run protocol.Run, byOrder string, troubles []protocol.Trouble, more int) protocol.News {
	if len(troubles) == 0 {
		return protocol.News{Event: api.EventPaused, Summary: "is paused", Cause: byOrder, Next: "helmflow resume " + run.ID}
	}
	return protocol.News{Event: api.EventPaused, Summary: "waits for a person", Cause: byOrder, Troubles: troubles, More: more, Next: "helmflow status " + run.ID}
}

// tellOfPause tells once, when all that could go on has ended, and so of all the releases that have paused together.
func (s *stack) tellOfPause(ctx workflow.Context, phase api.Phase) {
	was := s.stuck
	if s.stuck = phase == api.PhasePaused; s.stuck && !was && s.herald.on {
		troubles, more := s.troubles(func(phase api.Phase) bool { return phase == api.PhasePaused })
		s.herald.tell(ctx, pauseNews(s.in.Run, s.in.Paused, troubles, more))
	}
}

// tellOfPause tells once, until no cluster is paused any more.
func (r *rollout) tellOfPause(ctx workflow.Context) {
	if !r.herald.on {
		return
	}
	was := r.Stuck
	if r.Stuck = r.Paused != "" || slices.ContainsFunc(r.clusters, func(m *member) bool { return m.Phase == api.PhasePaused }); r.Stuck && !was {
		troubles, more := r.troubles(func(phase api.Phase) bool {
			return phase == api.PhasePaused || !r.PausedUntil.IsZero() && counts(phase)
		})
		r.herald.tell(ctx, pauseNews(r.in.Run, r.Paused, troubles, more))
	}
}

// troubles names a cluster's releases where it knows them, and else the cluster.
func (r *rollout) troubles(is func(api.Phase) bool) (_ []protocol.Trouble, more int) {
	var releases, clusters []protocol.Trouble
	for _, m := range r.clusters {
		if is(m.Phase) && len(m.troubles) > 0 {
			releases, more = append(releases, m.troubles...), more+m.moreTroubles
		} else if is(m.Phase) {
			clusters = append(clusters, protocol.Trouble{Cluster: m.Name, State: string(m.Phase), Message: clause(m.Message, troubleText)})
		}
	}
	few, cut := protocol.FewTroubles(append(releases, clusters...))
	return few, more + cut
}
