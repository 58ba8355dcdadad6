package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxPosts bounds the clusters that can deliver a run's messages, and maxHomes the namespaces in which an incident is looked for.
	maxPosts, maxHomes = 3, 3
	maxCovers          = 200
)

// Notify is who is told of a run.
type Notify struct {
	Receivers []api.Receiver
	// Page and Partial are as in protocol.Audience.
	Page    string
	Partial bool
	// About is as there too. Resends has the receivers also get what the workers of dead commands have not sent.
	About   *protocol.About
	Resends bool
}

// audience is nil if there are no receivers. It has no posts yet.
func (n Notify) audience() (*protocol.Audience, error) {
	if len(n.Receivers) == 0 {
		return nil, nil
	}
	if len(n.Receivers) > protocol.MaxReceivers {
		return nil, Inputf("a run may have %d receivers", protocol.MaxReceivers)
	}
	audience := &protocol.Audience{Partial: n.Partial, About: n.About}
	for _, receiver := range n.Receivers {
		kind, endpoint := protocol.KindOf(receiver)
		if endpoint == nil || slices.ContainsFunc(receiver.Events, func(event api.Event) bool { return !slices.Contains(protocol.Events, event) }) {
			return nil, Inputf("a receiver has exactly one of Slack, Webhook, GitHub and GitLab, and its events are among %q", protocol.Events)
		}
		audience.Listeners = append(audience.Listeners, protocol.Listener{Kind: kind, Events: receiver.Events})
	}
	return audience, nil
}

// address seals the receivers to the workers of the first few clusters that have answered.
func (c *Client) address(ctx context.Context, audience *protocol.Audience, notify Notify, run protocol.Run, stacks []*Stack) (err error) {
	if audience == nil {
		return nil
	}
	audience.Page = notify.Page
	if notify.About != nil {
		run.Stack, run.Environment = notify.About.Stack, notify.About.Environment
	}
	for i, receiver := range notify.Receivers {
		kind, to := protocol.KindOf(receiver)
		audience.Listeners[i].Line = fmt.Sprintf("%.4x", sha256.Sum256(fmt.Appendf(nil, "%q", []string{run.Stack, run.Environment, string(kind), to.URL, to.Project, to.Secret})))
	}
	for _, stack := range stacks {
		homes := slices.Clone(stack.Namespaces)
		for _, release := range stack.Releases {
			if homes = append(homes, release.RecordNamespace()); audience.Partial && len(audience.Covers) < maxCovers {
				audience.Covers = append(audience.Covers, run.Place(stack.Target.Name, release.ID()))
			}
		}
		if stack.outage != nil || len(audience.Posts) == maxPosts {
			continue
		}
		post := protocol.Post{Cluster: stack.Target}
		for _, home := range homes {
			if len(post.Homes) < maxHomes && !slices.Contains(post.Homes, home) {
				post.Homes = append(post.Homes, home)
			}
		}
		var recipient string
		if recipient, err = c.Recipient(ctx, stack.Target); err == nil {
			if post.Sealed, err = bundle.SealJSON(recipient, notify.Receivers); err == nil {
				audience.Posts = append(audience.Posts, post)
			}
		}
	}
	if len(audience.Posts) == 0 {
		return Unreachablef("no cluster's workers can deliver notifications: %w", err)
	}
	if notify.Resends {
		c.resend(ctx, audience, notify.Receivers)
	}
	return nil
}

// Announce tells of something that no run has done, and returns the ID by which to await that.
func (c *Client) Announce(ctx context.Context, stacks []*Stack, notify Notify, origin api.Origin, news protocol.News) (string, error) {
	audience, err := notify.audience()
	run := protocol.Run{ID: newRunID(&Stack{Stack: api.Stack{Name: string(news.Event)}}), Origin: origin}
	if err == nil {
		err = c.address(ctx, audience, notify, run, stacks)
	}
	if err != nil || audience == nil {
		return run.ID, err
	}
	if notify.About != nil {
		run.Stack, run.Environment = notify.About.Stack, notify.About.Environment
	}
	if err := c.admitNews(ctx, &run, audience, notify.Receivers); err != nil {
		return run.ID, err
	}
	news.At, news.Last = time.Now(), true
	return run.ID, c.startNotify(ctx, protocol.NotifyInput{Version: protocol.Version, Audience: *audience, Run: run, First: []protocol.News{news}})
}

// admitNews has those of an audience's clusters that have a policy admit messages which belong to no run.
func (c *Client) admitNews(ctx context.Context, run *protocol.Run, audience *protocol.Audience, receivers []api.Receiver) error {
	run.Grant, _ = protocol.NewGrant()
	request := protocol.Request{Run: *run, Workflow: protocol.NotifyWorkflowID(run.ID), Announces: true, Receivers: receivers}
	return errors.Join(sideBySide(audience.Posts, func(post protocol.Post) error {
		guarded, err := c.guarded(ctx, &Stack{Target: post.Cluster})
		if guarded {
			_, err = c.admit(ctx, post.Cluster, request, nil)
		}
		return err
	})...)
}

func (c *Client) startNotify(ctx context.Context, in protocol.NotifyInput) error {
	memo := map[string]any{protocol.MemoRun: protocol.Memo{Version: in.Version}}
	if slices.ContainsFunc(in.Audience.Listeners, func(l protocol.Listener) bool { return l.Owed != nil }) {
		memo[memoOwes] = true
	}
	_, err := c.Temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: protocol.NotifyWorkflowID(in.Run.ID), TaskQueue: in.Audience.Posts[0].Cluster.Queue, StaticSummary: "notifications",
		Memo: memo,
	}, protocol.NotifyWorkflow, in)
	if err != nil {
		return Unreachablef("start the notifications in Temporal: %w", err)
	}
	return nil
}

// AwaitNotifications waits until the receivers have been told how the run has ended, or for a time. It returns
// a line for each message that has been given up, and for each receiver that is still being tried.
func (c *Client) AwaitNotifications(ctx context.Context, run string, limit time.Duration) (lost, missing []string) {
	id := protocol.NotifyWorkflowID(run)
	soon, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var result protocol.NotifyResult
	if err := outcome.Await(soon, c.Temporal, id, "", &result); outcome.Of(err, &result) || notFound(err) {
		return result.Lost, nil
	}
	ctx, cancel = context.WithTimeout(ctx, time.Second)
	defer cancel()
	described, _ := c.Temporal.DescribeWorkflowExecution(ctx, id, "") // Then nothing more is known.
	for _, try := range described.GetPendingActivities() {
		if name, _, _ := strings.Cut(try.GetActivityId(), ":"); try.GetActivityType().GetName() == protocol.Deliver.Name {
			missing = append(missing, strings.TrimSuffix(fmt.Sprintf("%s has not got its messages: %s", name, try.GetLastFailure().GetMessage()), ": "))
		}
	}
	if slices.Sort(missing); missing == nil {
		missing = []string{"not all messages have been delivered"}
	}
	return outcome.Remembered[protocol.Backlog](described.GetWorkflowExecutionInfo(), protocol.MemoBacklog).Lost, missing
}
