package shared

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testidentity"
)

// editGrant returns a run's grant as it is stored, after a change if one is given.
func (g *guarded) editGrant(run string, change func(*grant.Grant)) (granted *grant.Grant) {
	g.T.Helper()
	ctx := g.T.Context()
	described, err := g.server.Client().DescribeWorkflowExecution(ctx, run, "")
	g.Check(err)
	memo, _ := outcome.Memo(described.GetWorkflowExecutionInfo())
	store, err := clusterstore.Open(g.Cluster.RESTConfig(), g.Namespace, g.Namespace)
	g.Check(err)
	key, err := store.Identity(ctx)
	g.Check(err)
	g.Check(store.EditGrant(ctx, memo.Run.Grant, func(sealed []byte) (_ *clusterstore.Grant, err error) {
		granted, err = bundle.OpenJSON[*grant.Grant](key, sealed)
		if err != nil || change == nil {
			return nil, err
		}
		change(granted)
		sealed, err = bundle.SealJSON(key.Recipient(), granted)
		return &clusterstore.Grant{Sealed: sealed, Until: granted.Lasts(), Workflows: []string{run}}, err
	}))
	return granted
}

func TestASignedRunOutlastsItsTokenAndItsWorker(t *testing.T) {
	t.Parallel()
	issuer := testidentity.NewIssuer(t)
	g := newGuarded(t, temporal, "  - {name: job, may: [deploy], oidc: {issuer: "+issuer.URL+", audience: here, claims: {ref: main}}}")
	expires := time.Now().Add(8 * time.Second)
	g.job = g.job.With("HELMFLOW_ID_TOKEN=" + issuer.Token(testidentity.Claims{"aud": "here", "ref": "main", "exp": expires.Unix()}))
	deploy := g.startDAG()
	g.worker.Signal(syscall.SIGTERM)
	g.worker.Wait()
	g.editGrant(deploy.RunID(), func(granted *grant.Grant) { granted.Expires = time.Now() }) // So has its request.
	g.startWorker()
	time.Sleep(time.Until(expires))
	g.job.Run("plan").Exits(1).Says("the token has expired")
	g.Finish(migration, true)
	g.wantOnce(deploy.Wait())
}

func TestASignedRunGoesOnWhenItContinuesAsNew(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, temporal, "", "ada, may: [deploy, operate]")
	var stack strings.Builder
	stack.WriteString("defaults: {chart: ./app}\nreleases:\n  - {name: api, set: [migration.enabled=true, migration.outcome=hold]}\n")
	stack.WriteString("  - {name: web, needs: [api]}\n")
	for i := range 100 { // Only a large stack continues.
		fmt.Fprintf(&stack, "  - {name: idle-%d, state: ignored}\n", i)
	}
	g.Stack(stack.String())
	deploy := g.as("ada").Start("deploy")
	run := deploy.RunID()
	g.AwaitRunning(migration)
	g.job.Must("pause", run)
	g.Eventually("the stack has continued as new", func() bool {
		var senders errgroup.Group
		for range 100 { // Signals that change nothing are the cheapest way to a long history.
			senders.Go(func() error {
				return temporal.Client().SignalWorkflow(t.Context(), run, "", string(protocol.OvertakeSignal), nil)
			})
		}
		g.Check(senders.Wait())
		described, err := temporal.Client().DescribeWorkflowExecution(t.Context(), run, "")
		g.Check(err)
		info := described.GetWorkflowExecutionInfo()
		return info.GetFirstRunId() != info.GetExecution().GetRunId()
	})
	g.as("ada").Must("resume", run)
	g.Finish(migration, true)
	deploy.Wait().Exits(0)
	g.WantHistory("api", "1:deployed")
	g.WantHistory("web", "1:deployed")
	bound := g.editGrant(run, nil).Binding
	require.NotEqual(t, bound.First, bound.Latest)
	require.False(t, bound.Restarted)
}

// replace terminates a run and starts its input again in one call, as an upgrade does. It returns Temporal's ID for the new execution.
func (g *guarded) replace(run string) string {
	g.T.Helper()
	ctx, c := g.T.Context(), g.server.Client()
	first, err := c.GetWorkflowHistory(ctx, run, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT).Next()
	g.Check(err)
	started := first.GetWorkflowExecutionStartedEventAttributes()
	again, err := c.WorkflowService().StartWorkflowExecution(ctx, &workflowservice.StartWorkflowExecutionRequest{
		Namespace: client.DefaultNamespace, WorkflowId: run, WorkflowType: started.WorkflowType, TaskQueue: started.TaskQueue,
		Input: started.Input, Memo: started.Memo, RequestId: rand.Text(),
		WorkflowIdConflictPolicy: enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING,
	})
	g.Check(err)
	return again.GetRunId()
}

func TestOnlyAGrantOfAnEarlierFormatIsBoundAnewAndOnlyOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		format, restarts int
		history          string
	}{
		"an earlier format":        {protocol.Version - 1, 1, "1:deployed"},
		"an earlier format, twice": {protocol.Version - 1, 2, ""},
		"today's format":           {protocol.Version, 1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGuarded(t, temporal, "", "ada, may: [deploy, operate, override]")
			g.Stack("releases: [{name: app, chart: ./app}]")
			g.as("ada").Must("freeze", "--reason", "upgrade", "--until", "1h")
			deploy := g.as("ada").Start("deploy")
			run := deploy.RunID()
			deploy.Await("frozen")
			deploy.Kill()
			g.worker.Signal(syscall.SIGTERM)
			g.worker.Wait()
			was := g.editGrant(run, func(granted *grant.Grant) { granted.Format = c.format })
			require.NotEmpty(t, was.First)
			bound, latest := was.First, g.replace(run)
			g.startWorker()
			if c.format < protocol.Version {
				bound = latest
				g.Eventually("it is bound anew", func() bool { return g.editGrant(run, nil).First == bound })
			}
			if c.restarts > 1 {
				latest = g.replace(run)
			}
			g.as("ada").Must("unfreeze")

			ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
			defer cancel()
			err := temporal.Client().GetWorkflow(ctx, run, latest).Get(ctx, nil)
			if c.history == "" {
				var result protocol.Result
				require.True(t, outcome.Of(err, &result), err)
				require.Contains(t, fmt.Sprint(result), "has ended, or was reset")
			} else {
				require.NoError(t, err)
			}
			g.WantHistory("app", c.history)
			now := g.editGrant(run, nil)
			require.Equal(t, protocol.Version, now.Format)
			require.Equal(t, bound, now.First)
			require.Equal(t, c.format < protocol.Version, now.Restarted)
		})
	}
}
