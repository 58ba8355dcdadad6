package notify

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// The most characters that each service takes in a description, and GitLab in a link.
const gitHubText, gitLabText = 140, 255

var (
	gitHubStates = map[api.Event]string{
		api.EventSucceeded: "success", api.EventFailed: "failure", api.EventRolledBack: "failure", api.EventInterrupted: "error", api.EventCancelled: "error",
	}
	gitLabStates = map[api.Event]string{
		api.EventSucceeded: "success", api.EventFailed: "failed", api.EventRolledBack: "failed", api.EventInterrupted: "failed", api.EventCancelled: "canceled",
	}
)

// commitStatus is what both services take.
type commitStatus struct {
	State       string `json:"state"`
	Context     string `json:"context"`
	Description string `json:"description"`
	Link        string `json:"target_url,omitempty"`
	Pipeline    int64  `json:"pipeline_id,omitempty"`
}

// statusOf is green only if the commit is deployed, as far as anything is known against that. So a destroy has a status of its own.
func statusOf(m protocol.Message, states map[api.Event]string, open string, limit int) commitStatus {
	status := commitStatus{State: cmp.Or(states[m.Event], open), Description: brief(m, limit), Link: m.Link}
	status.Context = protocol.Joined("/", "helmflow", m.Run.Stack, m.Run.Environment)
	if m.TakesBack != "" {
		asker := protocol.Asker(api.Signal{By: m.Run.Origin.Actor, Reason: m.Run.Origin.Reason})
		status.State, status.Description = states[api.EventRolledBack], oneLine("taken back "+asker, limit)
	} else if m.Operation == api.OperationUninstall {
		status.Context += " (destroy)"
	}
	if m.Leaves != nil {
		status.State, status.Description = states[api.EventFailed], oneLine("a part has succeeded, but not all that has failed in "+m.Leaves.Run, limit)
	}
	return status
}

func postStatus(ctx context.Context, to api.Endpoint, project string, m protocol.Message, status commitStatus, headers map[string]string) (reply, *Failure) {
	commit := cmp.Or(m.TakesBack, m.Run.Origin.Commit)
	switch {
	case commit == "":
		return reply{}, finalf("the run has no commit to set a status on: set HELMFLOW_COMMIT")
	case to.Token == "":
		return reply{}, finalf("it has no token")
	}
	return post(ctx, strings.TrimSuffix(to.URL, "/")+project+"/statuses/"+url.PathEscape(commit), encode(status), headers)
}

func toGitHub(ctx context.Context, to api.Endpoint, m protocol.Message) *Failure {
	to.URL = cmp.Or(to.URL, "https://api.github.com")
	status := statusOf(m, gitHubStates, "pending", gitHubText)
	// GitHub refuses a character that takes four bytes.
	status.Description = strings.Map(func(r rune) rune { return min(r, '\ufffd') }, status.Description)
	owner, name, _ := strings.Cut(to.Project, "/")
	reply, failure := postStatus(ctx, to, "/repos/"+url.PathEscape(owner)+"/"+url.PathEscape(name), m, status, map[string]string{
		"Authorization": "Bearer " + to.Token, "Accept": "application/vnd.github+json",
	})
	if failure != nil {
		return failure
	}
	failure = reply.failure()
	reset, _ := strconv.ParseInt(reply.header.Get("X-RateLimit-Reset"), 10, 64) // Without it there is no pause.
	switch {
	case reply.status != http.StatusForbidden && reply.status != http.StatusTooManyRequests, failure.Pause > 0:
	case reply.header.Get("X-RateLimit-Remaining") == "0":
		failure.pause(time.Until(time.Unix(reset, 0)))
	case reply.status == http.StatusTooManyRequests || bytes.Contains(reply.body, []byte("rate limit")):
		failure.pause(time.Minute)
	}
	return failure
}

func toGitLab(ctx context.Context, to api.Endpoint, m protocol.Message) *Failure {
	to.URL = cmp.Or(to.URL, "https://gitlab.com/api/v4")
	status := statusOf(m, gitLabStates, "running", gitLabText)
	if len(status.Link) > gitLabText {
		status.Link = ""
	}
	if m.TakesBack == "" {
		status.Pipeline, _ = strconv.ParseInt(to.Pipeline, 10, 64) // Without one, GitLab chooses.
	}
	reply, failure := postStatus(ctx, to, "/projects/"+url.PathEscape(to.Project), m, status, map[string]string{"PRIVATE-TOKEN": to.Token})
	switch {
	case failure != nil:
		return failure
	case reply.status == http.StatusBadRequest && status.State == "running" && bytes.Contains(reply.body, []byte("Cannot transition status")):
		return nil // It is running already.
	}
	if failure = reply.failure(); reply.status == http.StatusConflict {
		failure.Final = false // Another status of the commit is being written.
	}
	return failure
}
