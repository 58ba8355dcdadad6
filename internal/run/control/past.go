package control

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/patches/marker"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// past is what the events of an open workflow say, whatever their format.
type past struct {
	// input starts it again. It is nil if the workflow needs no restart after all.
	input    json.RawMessage
	clusters []string
	// releases are the workflows of those that are under way.
	releases []*commonpb.WorkflowExecution
}

// events are those of a workflow, across continue-as-new.
type events []*historypb.HistoryEvent

func (c *Client) readPast(ctx context.Context, info *workflowpb.WorkflowExecutionInfo) (p past, err error) {
	memo, _ := outcome.Memo(info)
	kind, id := info.GetType().GetName(), info.GetExecution().GetWorkflowId()
	if kind == protocol.StackWorkflow || kind == protocol.RolloutWorkflow {
		return c.readRun(ctx, id, memo.Run.StartedAt)
	}
	history, err := c.events(ctx, info.GetExecution())
	if err != nil {
		return p, err
	}
	if kind == protocol.NotifyWorkflow {
		in := history.notifyInput()
		for _, post := range in.Audience.Posts {
			p.clusters = append(p.clusters, post.Cluster.Name)
		}
		p.input, err = json.Marshal(in)
		return p, err
	}
	in := inputOf[protocol.ReleaseInput](history[0])
	in.Version, in.Resumed = protocol.Version, history.resumed()
	p.clusters = []string{info.GetTaskQueue()[len(protocol.Queue("")):]}
	if history.begun() { // Else it has no format yet, and any worker can take it.
		p.input, err = json.Marshal(in)
	}
	return p, err
}

func (c *Client) events(ctx context.Context, execution *commonpb.WorkflowExecution) (all events, _ error) {
	err := c.history(ctx, execution.GetWorkflowId(), execution.GetRunId(), false, func(event *historypb.HistoryEvent) error {
		all = append(all, event)
		return nil
	})
	return all, err
}

func inputOf[T any](first *historypb.HistoryEvent) T {
	in, _ := outcome.InputIn[T](first) // A workflow has ended if it could not read its input.
	return in
}

func (c *Client) readRun(ctx context.Context, id string, startedAt time.Time) (p past, _ error) {
	run, err := c.Run(ctx, id)
	if err != nil {
		return p, err
	}
	// histories has, by cluster, one for each of its Stacks.
	f, histories := newFollower(run), map[string][]events{}
	f.watch = func(cluster string, event *historypb.HistoryEvent) {
		all := histories[cluster]
		started := event.GetWorkflowExecutionStartedEventAttributes()
		if len(all) == 0 || started != nil && started.GetContinuedExecutionRunId() == "" {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], event)
		histories[cluster] = all
	}
	if err := f.read(ctx, false); err != nil || f.told.Run.Phase.Final() {
		return p, err
	}
	for _, stack := range f.told.Stacks {
		p.clusters = append(p.clusters, stack.Cluster.Name)
	}
	own := histories[""][len(histories[""])-1]
	if len(f.told.Own.Clusters) == 0 {
		in, err := c.stackAgain(ctx, &p, own, f.told.Own.Releases, f.told.Own.Record)
		in.Run.StartedAt, in.Unread = startedAt, own.unread(api.SignalCancel)
		p.input, _ = packing.Pack(in) // It has been decoded.
		return p, err
	}
	pasts := map[string][]model.Past{}
	for _, name := range p.clusters {
		for _, history := range histories[name] {
			last := history[len(history)-1]
			stack := model.Past{Input: inputOf[protocol.StackInput](history[0])}
			if outcome.Closes(last) {
				stack.Result, stack.EndedAt = outcome.ResultOf[protocol.Result](last), last.GetEventTime().AsTime()
			} else {
				stack.Soaks = slices.ContainsFunc(history, startsSoak)
				stack.Input, err = c.stackAgain(ctx, &p, history, f.told.ReleasesOf(name, stack.Input.Undo != nil), f.told.Stack(name).Record)
			}
			if err != nil {
				return p, err
			}
			pasts[name] = append(pasts[name], stack)
		}
	}
	rollout := &model.Rollout{RolloutInput: inputOf[protocol.RolloutInput](own[0])}
	rollout.Version, rollout.Run.StartedAt = protocol.Version, startedAt
	rollout.Restarted, rollout.Unread = own.begun(), own.unread(api.SignalCancel, api.SignalApprove)
	if rollout.Restarted {
		rollout.Open(time.Now())
		for _, sent := range signalsIn(own, protocol.HandOverSignal) {
			rollout.HandedOver(sent)
		}
		rollout.Recall(f.told, pasts)
	}
	p.input, err = packing.Pack(rollout)
	return p, err
}

// stackAgain returns the input with which a Stack goes on. Its releases' own histories are newer than its journal.
func (c *Client) stackAgain(ctx context.Context, p *past, history events, releases []api.ReleaseStatus, orders []protocol.Entered) (protocol.StackInput, error) {
	in, since := inputOf[protocol.StackInput](history[0]), history[0].GetEventTime().AsTime()
	in.Version = protocol.Version
	in.Restart = protocol.Restart{Restarted: history.begun(), Unread: history.unread(), Resumed: map[string]*protocol.Resumed{}}
	for i, status := range releases {
		if status.Phase.Final() || status.StartedAt.IsZero() {
			continue
		}
		described, err := c.Temporal.DescribeWorkflowExecution(ctx, protocol.ReleaseWorkflowID(in.Cluster.ID, status.ID()), "")
		info := described.GetWorkflowExecutionInfo()
		memo, _ := outcome.Memo(info)
		another := memo.Run.ID != in.Run.ID || memo.Version >= protocol.Version || info.GetStartTime().AsTime().Before(since)
		if notFound(err) || err == nil && another {
			continue
		}
		var own events
		if err == nil {
			own, err = c.events(ctx, info.GetExecution())
		}
		if err != nil {
			return in, err
		}
		switch ended := outcome.ResultOf[api.ReleaseStatus](own[len(own)-1]); {
		case ended.Phase == "":
			in.Resumed[status.ID()], p.releases = own.resumed(), append(p.releases, info.GetExecution())
		case ended.Reason != api.ReasonHeld:
			releases[i] = ended
		}
	}
	orders = slices.DeleteFunc(slices.Clone(orders), func(order protocol.Entered) bool { return order.At.Before(since) })
	return (&model.Stack{StackInput: in}).Recall(releases, orders), nil
}

func startsSoak(event *historypb.HistoryEvent) bool {
	return event.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName() == protocol.SoakWorkflow
}

func (e events) begun() bool {
	return slices.ContainsFunc(e, func(event *historypb.HistoryEvent) bool {
		return event.GetEventType() == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
	})
}

func signalsIn[T any](e events, name protocol.Signal[T]) (payloads []T) {
	for _, event := range e {
		if signal := event.GetWorkflowExecutionSignaledEventAttributes(); signal.GetSignalName() == string(name) {
			payloads = append(payloads, outcome.Payload[T](signal.GetInput()))
		}
	}
	return payloads
}

// lockIn returns the input of the step with which an event begins a release's attempt. It has no goal for any other event.
func lockIn(event *historypb.HistoryEvent) (lock protocol.LockStep) {
	scheduled := event.GetActivityTaskScheduledEventAttributes()
	if scheduled.GetActivityType().GetName() == protocol.AcquireLock.Name {
		lock = outcome.Payload[protocol.LockStep](scheduled.GetInput())
	}
	return lock
}

// unread returns the orders that no worker has seen, and those of some names that no journal or attempt has taken up.
func (e events) unread(lasting ...string) (signals []protocol.Unread) {
	for _, event := range e {
		signal := event.GetWorkflowExecutionSignaledEventAttributes()
		entry, _, _ := marker.SideEffect[protocol.Journal](event) // The follower has read it.
		lock := lockIn(event)
		switch name := signal.GetSignalName(); {
		case len(model.OrdersThat(func(kind model.OrderKind) bool { return kind.Name == name })) > 0:
			signals = append(signals, protocol.Unread{Name: name, Payload: outcome.Payload[json.RawMessage](signal.GetInput())})
		case event.GetEventType() == enums.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
			signals = append(signals, protocol.Unread{Name: api.SignalCancel})
		case event.GetEventType() == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
			signals = slices.DeleteFunc(signals, func(s protocol.Unread) bool { return !slices.Contains(lasting, s.Name) })
		case entry.Order != nil, lock.Force:
			signals = nil
		case lock.Goal != "":
			signals = slices.DeleteFunc(signals, isNamed(api.SignalRemediate))
		}
	}
	return signals
}

// ends returns how the activity that an event ends was scheduled, or nil for any other event.
func (e events) ends(event *historypb.HistoryEvent) *historypb.ActivityTaskScheduledEventAttributes {
	completed, failed := event.GetActivityTaskCompletedEventAttributes(), event.GetActivityTaskFailedEventAttributes()
	return e[max(completed.GetScheduledEventId(), failed.GetScheduledEventId(), 1)-1].GetActivityTaskScheduledEventAttributes()
}

// notifyInput has all the news so far, and what has come of it.
func (e events) notifyInput() protocol.NotifyInput {
	in := inputOf[protocol.NotifyInput](e[0])
	in.Version, in.First = protocol.Version, append(in.First, signalsIn(e, protocol.NewsSignal)...)
	for _, event := range e {
		scheduled, completed := e.ends(event), event.GetActivityTaskCompletedEventAttributes()
		switch name := scheduled.GetActivityType().GetName(); {
		case completed != nil && name == protocol.Deliver.Name:
			sent := outcome.Payload[protocol.DeliverInput](scheduled.GetInput())
			in.Settled = append(in.Settled, protocol.Delivery(sent.Message.ID, sent.Receiver))
		case completed != nil && name == protocol.TrackIncident.Name && in.Tracked == nil:
			in.Tracked = new(outcome.Payload[protocol.Tracked](completed.GetResult()))
		}
	}
	return in
}

// resumed reads how far a release has come.
func (e events) resumed() *protocol.Resumed {
	was := cmp.Or(inputOf[protocol.ReleaseInput](e[0]).Resumed, &protocol.Resumed{})
	was.Unread = e.unread(api.SignalCancel, api.SignalRemediate)
	var decided protocol.Decision
	recorded := func(revision protocol.Revision) {
		was.Decision = &protocol.Decision{Verb: decided.Verb, Revision: decided.Revision, Source: decided.Source}
		was.Lock.Continues = &revision.Ref
	}
	for i, event := range e {
		if lock := lockIn(event); lock.Goal != "" {
			if was.Closed && lock.Goal == protocol.GoalDeploy && !lock.Force {
				was.Retries++
			}
			lock.Call = protocol.Call{}
			was.Lock, was.Decision, was.Closed = lock, nil, false
		}
		scheduled, failure := e.ends(event), event.GetActivityTaskFailedEventAttributes().GetFailure()
		result := event.GetActivityTaskCompletedEventAttributes().GetResult()
		switch name := scheduled.GetActivityType().GetName(); {
		case failure != nil:
			was.Reason = outcome.Payload[protocol.Failure](failure.GetApplicationFailureInfo().GetDetails()).Reason
		case name == protocol.AcquireLock.Name:
			decided = outcome.Payload[protocol.Decision](result)
			was.Previous, was.Chart = cmp.Or(was.Previous, decided.Previous), cmp.Or(decided.Chart, was.Chart)
			if decided.Recorded != nil {
				recorded(*decided.Recorded)
			} else if decided.Work == protocol.WorkNone && decided.Trial != nil || decided.Work == protocol.WorkCorrect {
				was.Lock.Continues, was.Lock.Correcting = &protocol.Ref{Number: decided.Revision}, decided.Work == protocol.WorkCorrect
			}
		case name == protocol.CorrectDrift.Name:
			was.Lock.Correcting = false
		case name == protocol.RecordPending.Name:
			recorded(outcome.Payload[protocol.Revision](result))
		case name == protocol.RecordStatus.Name:
			status := outcome.Payload[protocol.StatusStep](scheduled.GetInput())
			if status.Failure != nil && status.Revision.UID != "" {
				was.Failed, was.Failure, was.Closed = status.Revision.Number, *status.Failure, true
				was.Cancelled = slices.ContainsFunc(e[:i].unread(api.SignalCancel), isNamed(api.SignalCancel))
			}
		case name == protocol.RecordVerdict.Name:
			if verdict := outcome.Payload[protocol.VerdictInput](scheduled.GetInput()); verdict.Rejection != "" {
				was.Decision, was.Reason = &protocol.Decision{Verb: verdict.Subjects[0].Verb}, api.ReasonSoak
				was.Failed, was.Failure, was.Closed = verdict.Subjects[0].Revision, verdict.Rejection, true
			}
		}
	}
	return was
}

func isNamed(name string) func(protocol.Unread) bool {
	return func(signal protocol.Unread) bool { return signal.Name == name }
}
