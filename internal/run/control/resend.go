package control

import (
	"context"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// resendTime is how long a run lets the messages of earlier ones go first.
const resendTime = 3 * time.Second

// memoOwes marks a Notify workflow that leaves some listeners to a later command.
const memoOwes = "owes"

// resend starts the notifications of the last day again that have ended with their command. Their receivers were sealed
// to that one, so only those get them that this command has too, and the others stay owed. It does its best, as they fail no run.
func (c *Client) resend(ctx context.Context, audience *protocol.Audience, receivers []api.Receiver) {
	seen := map[string]bool{}
	since := time.Now().Add(-protocol.DeliveryTime).UTC().Format(time.RFC3339)
	query := "WorkflowType = '" + protocol.NotifyWorkflow + "' AND StartTime > '" + since + "'"
	lost, _ := outcome.List(ctx, c.Temporal, query, 0, func(info *workflowpb.WorkflowExecutionInfo) bool {
		id := info.GetExecution().GetWorkflowId()
		newest := !seen[id]
		seen[id] = true
		unfinished := outcome.Open(info) || info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_TERMINATED
		return newest && !c.Alive(info.GetTaskQueue()) && (unfinished || outcome.Remembered[bool](info, memoOwes))
	})
	recipient, err := c.Recipient(ctx, audience.Posts[0].Cluster)
	for _, info := range slices.Backward(lost) {
		c.ReapOne(ctx, info)
		history, _ := c.events(ctx, info.GetExecution())
		if err != nil || len(history) == 0 {
			continue
		}
		finished := history[len(history)-1].GetEventType() != enums.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED
		if finished && outcome.Open(info) {
			continue
		}
		in, post := history.notifyInput(), audience.Posts[0]
		same := readdress(in.Audience.Listeners, audience.Listeners, receivers, finished)
		if same == nil {
			continue
		}
		if !slices.ContainsFunc(in.First, func(news protocol.News) bool { return news.Last }) {
			in.First = append(in.First, c.lastNews(ctx, in.Run, history[len(history)-2].GetEventTime().AsTime()))
		}
		if post.Sealed, err = bundle.SealJSON(recipient, same); err == nil {
			in.Audience.Posts = []protocol.Post{post}
			if err = c.startNotify(ctx, in); err == nil {
				c.AwaitNotifications(ctx, in.Run.ID, resendTime)
			}
		}
	}
}

// readdress returns, in the place of each of some listeners, the receiver of the one among others that is on its line.
// It silences those that have none as owed, and returns nil if that is all. With finished, only the owed ones are due.
func readdress(listeners, others []protocol.Listener, receivers []api.Receiver, finished bool) []api.Receiver {
	same, some := make([]api.Receiver, len(listeners)), false
	for i, listener := range listeners {
		listeners[i] = protocol.Listener{Events: []api.Event{"none"}}
		if listener.Owed != nil {
			listener = *listener.Owed
		} else if finished || listener.Line == "" {
			continue
		}
		if at := slices.IndexFunc(others, func(other protocol.Listener) bool { return other.Line == listener.Line }); at >= 0 {
			listeners[i], same[i], some = listener, receivers[at], true
			if gitLab := same[i].GitLab; gitLab != nil { // This job's pipeline may be of another commit.
				same[i].GitLab = new(*gitLab)
				same[i].GitLab.Pipeline = ""
			}
		} else {
			listeners[i].Owed = &listener
		}
	}
	if !some {
		return nil
	}
	return same
}

// lastNews tells how the run of a dead command has ended.
func (c *Client) lastNews(ctx context.Context, run protocol.Run, at time.Time) protocol.News {
	ctx, cancel := context.WithTimeout(ctx, resendTime)
	defer cancel()
	var result protocol.Result
	if _, err := c.Run(ctx, run.ID); err == nil { // That ends it, if nothing has.
		outcome.Of(outcome.Await(ctx, c.Temporal, run.ID, "", &result), &result)
	}
	news := model.LastNews(run, result)
	news.At = at
	return news
}
