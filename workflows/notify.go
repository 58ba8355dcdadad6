package workflows

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// postTime is how long a message first waits for one cluster's workers, if another's could take it.
	postTime = 10 * time.Second
	// watchTime is how soon another worker watches the run, if one dies.
	watchTime = 25 * time.Second
)

// startNotify starts the workflow that delivers a run's news, which outlives the run.
func startNotify(ctx workflow.Context, in protocol.NotifyInput) {
	in.Version = protocol.Version
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: protocol.NotifyWorkflowID(in.Run.ID), StaticSummary: "notifications",
		ParentClosePolicy: enums.PARENT_CLOSE_POLICY_ABANDON, Memo: map[string]any{protocol.MemoRun: protocol.Memo{Version: in.Version}},
	})
	_ = workflow.ExecuteChildWorkflow(ctx, protocol.NotifyWorkflow, in).GetChildWorkflowExecution().Get(ctx, nil) // The run goes on regardless.
}

// notifyWorkflow delivers a run's news: to each receiver in order, and to none after another.
func notifyWorkflow(ctx workflow.Context, in protocol.NotifyInput) (protocol.NotifyResult, error) {
	if err := admitFormat(in.Version); err != nil {
		return protocol.NotifyResult{}, err
	}
	n := &notifier{NotifyInput: in, inbox: in.First, due: map[string]time.Time{}}
	onInternal(ctx, protocol.NewsSignal, func(news protocol.News) { n.inbox = append(n.inbox, news) })
	if !in.First[len(in.First)-1].Last {
		workflow.Go(ctx, n.watchRun)
	}
	serving := workflow.NewWaitGroup(ctx)
	for i := range in.Audience.Listeners {
		serving.Go(ctx, func(ctx workflow.Context) { n.serve(ctx, i) })
	}
	for last := false; !last; n.inbox = n.inbox[1:] {
		if err := workflow.Await(ctx, func() bool { return len(n.inbox) > 0 }); err != nil {
			return n.result, err
		}
		last = n.inbox[0].Last
		n.messages = append(n.messages, n.compose(ctx, n.inbox[0]))
	}
	if serving.Wait(ctx); len(n.result.Lost) > 0 {
		return n.result, closeAs(api.PhaseFailed, strings.Join(n.result.Lost, "; "), n.result)
	}
	return n.result, nil
}

type notifier struct {
	protocol.NotifyInput
	inbox    []protocol.News
	messages []protocol.Message
	result   protocol.NotifyResult
	due      map[string]time.Time
}

// showBacklog is for later runs, whose messages must not overtake these, and for a command that cannot wait for the end.
func (n *notifier) showBacklog(ctx workflow.Context) {
	backlog := protocol.Backlog{Due: n.due, Lost: n.result.Lost[:min(len(n.result.Lost), protocol.MaxReceivers)]}
	remember(ctx, protocol.MemoBacklog, backlog)
}

// watchRun speaks for a run that ends without a word, as one that is terminated does.
func (n *notifier) watchRun(ctx workflow.Context) {
	watch := protocol.AwaitStack
	watch.Try = watchTime
	result, _ := execute(ctx, watch, n.Audience.Posts[0].Cluster.Queue, "of the run", n.Run.ID) // It is retried for ever.
	news := model.LastNews(n.Run, result)
	news.At = workflow.Now(ctx)
	n.inbox = append(n.inbox, news)
}

func (n *notifier) compose(ctx workflow.Context, news protocol.News) protocol.Message {
	m := protocol.Message{Run: n.Run, Operation: n.Operation, News: news, Link: n.Run.Origin.Pipeline}
	m.ID = fmt.Sprintf("msg_%.16x", sha256.Sum256(fmt.Appendf(nil, "%s %d %s", n.Run.ID, len(n.messages), news.Event))) //workflowcheck:ignore Hashing is deterministic.
	if n.Audience.Page != "" {
		m.Link = n.Audience.Page + "/" + url.PathEscape(n.Run.ID)
		if run := workflow.GetInfo(ctx).ParentWorkflowExecution; run != nil && run.ID == n.Run.ID {
			m.Link += "/" + run.RunID + "/user-metadata"
		}
	}
	switch about := n.Audience.About; {
	case about != nil:
		m.Run.Stack, m.Run.Environment, m.TakesBack = about.Stack, about.Environment, about.Commit
	case news.Last && n.Tracked != nil:
		m.Tracked = *n.Tracked
	case news.Last && news.Event != api.EventCancelled:
		m.Tracked = n.track(ctx, news, false)
	}
	stuck := slices.IndexFunc(n.messages, func(m protocol.Message) bool { return m.Event == api.EventPaused && len(m.Troubles) > 0 })
	if news.Event == api.EventSucceeded && m.Mends == nil && stuck >= 0 {
		m.Mends = &protocol.Incident{Run: n.Run.ID, Since: n.messages[stuck].At, Events: []api.Event{api.EventPaused}}
	}
	return m
}

func (n *notifier) track(ctx workflow.Context, news protocol.News, told bool) protocol.Tracked {
	post := n.Audience.Posts[0]
	call := protocol.Call{Run: n.Run, Cluster: post.Cluster.Name, Context: post.Cluster.Context}
	in := protocol.TrackInput{Call: call, Audience: n.Audience, News: news, Told: told}
	in.Audience.Posts = []protocol.Post{{Cluster: post.Cluster, Homes: post.Homes}}
	tracked, _ := execute(ctx, protocol.TrackIncident, post.Cluster.Queue, "", in) // Then the news stands by itself.
	return tracked
}

func (n *notifier) serve(ctx workflow.Context, receiver int) {
	listener, sent := n.Audience.Listeners[receiver], false
	for next := 0; workflow.Await(ctx, func() bool { return next < len(n.messages) }) == nil; next++ {
		m := n.messages[next]
		if slices.Contains(n.Settled, protocol.Delivery(m.ID, receiver)) {
			sent = true
		} else if wants(listener, m, sent) && (n.Audience.About == nil || !listener.Kind.SetsStatus() || takesBack(m)) {
			sent, n.due[listener.Line] = true, m.At
			n.showBacklog(ctx)
			err := n.deliver(ctx, receiver, m)
			if delete(n.due, listener.Line); err != nil {
				cause := "no worker has delivered it"
				if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
					cause = failure.Message()
				}
				lost := fmt.Sprintf("%s has not got the message %q: %s", n.Audience.Name(receiver), m.Event, cause)
				n.result.Lost = append(n.result.Lost, lost)
			} else {
				n.result.Delivered++
			}
			if n.showBacklog(ctx); err == nil && listener.Kind == protocol.KindSlack && m.Last && model.Counts(api.Phase(m.Event)) && n.Audience.About == nil {
				n.track(ctx, m.News, true)
			}
		}
		if m.Last {
			return
		}
	}
}

// wants decides who gets a message. sent says that the receiver has had one of this run, and so waits to hear how it ends.
func wants(listener protocol.Listener, m protocol.Message, sent bool) bool {
	takes := func(event api.Event) bool {
		return len(listener.Events) == 0 || slices.Contains(listener.Events, event)
	}
	setsStatus := listener.Kind.SetsStatus()
	switch {
	case setsStatus && takesBack(m):
		return true
	case m.Event == api.EventDrift:
		return takes(m.Event) && !setsStatus && m.Repeats == nil && (len(m.Troubles) > 0 || m.Mends != nil)
	case setsStatus && m.Event == api.EventOverride, listener.Kind == protocol.KindSlack && m.Repeats != nil && !sent:
		return false
	}
	return takes(m.Event) || setsStatus && m.Last && sent || m.Mends != nil && slices.ContainsFunc(m.Mends.Events, takes)
}

// takesBack reports whether a commit is no longer deployed. That is all that other runs than its stack's have to say of one.
func takesBack(m protocol.Message) bool { return m.TakesBack != "" && m.Event == api.EventSucceeded }

// deliver goes round the posts, ever more slowly: the cluster that has failed may be the one whose workers are gone.
func (n *notifier) deliver(ctx workflow.Context, receiver int, m protocol.Message) (err error) {
	posts, name := n.Audience.Posts, n.Audience.Name(receiver)
	giveUp := workflow.Now(ctx).Add(protocol.DeliveryTime)
	for turn := 0; workflow.Now(ctx).Before(giveUp); turn++ {
		post, patience := posts[turn%len(posts)], postTime<<min(turn/len(posts), 8)
		options := optionsFor(protocol.Deliver.Policy, fmt.Sprintf("%s: %s", name, m.Event))
		options.ActivityID = fmt.Sprintf("%s: %s %d", name, m.ID, turn)
		options.TaskQueue, options.ScheduleToCloseTimeout = post.Cluster.Queue, giveUp.Sub(workflow.Now(ctx))
		if len(posts) > 1 {
			options.ScheduleToStartTimeout = patience
		}
		in := protocol.DeliverInput{Post: post, Receiver: receiver, Line: n.Audience.Listeners[receiver].Line, Message: m, Others: len(posts) > 1}
		err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), protocol.Deliver.Name, in).Get(ctx, nil)
		if end, _ := endingOf(err); err == nil || end.phase == api.PhaseFailed || ctx.Err() != nil {
			return err
		}
		if turn%len(posts) == len(posts)-1 && workflow.Now(ctx).Before(giveUp) {
			_ = workflow.Sleep(ctx, patience) // The next try reports a cancellation.
		}
	}
	return err
}
