//go:build soak

package released_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
)

// finishRun takes a run of a released program to its end, and returns its ID.
type finishRun func(*harness.Env) string

func finishedRunsOf(v version) map[string]finishRun {
	runs := map[string]finishRun{
		"stack":       finishStack,
		"failure":     finishWithFailure,
		"failed-wave": finishWithFailedWave,
		"cancel":      finishWithCancel,
		"orders":      finishWithOrders,
		"approval":    finishWithApproval,
	}
	if v == v1 {
		return runs
	}
	maps.Copy(runs, map[string]finishRun{
		"skipped-ahead": finishWithSkipAhead,
		"undoing":       finishWithUndoing,
		"rejected":      finishWithRejectedInput,
		"freeze":        finishInFreeze,
		"fleet":         finishFleet,
		"continued":     finishAfterContinuingAsNew,
	})
	return runs
}

// The test that reads these runs is internal/run/control/released_test.go.
func TestSoakTheReleasedProgramsFinishRuns(t *testing.T) {
	for _, v := range versions {
		kept := filepath.Join(harness.Root(), "internal", "run", "control", "testdata", v.name)
		for name, finish := range finishedRunsOf(v) {
			t.Run(v.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				path := filepath.Join(v.outputFolder(t, kept), name)
				e := withContexts(harness.New(t), "eu", "us")
				run := finish(v.in(e))
				saveOutput(newest.in(e), run, path+".json")
				saveExecutions(newest.in(e), run, path+".executions.json.gz")
			})
		}
	}
}

// withContexts returns the environment with a kubeconfig whose contexts all lead to the test cluster.
func withContexts(e *harness.Env, names ...string) *harness.Env {
	var kubeconfigs []string
	for _, name := range names {
		kubeconfig, err := e.Cluster.KubeconfigWith(e.Proxy.URL(), name, e.User.AuthInfo())
		e.Check(err)
		kubeconfigs = append(kubeconfigs, kubeconfig)
	}
	return e.With("KUBECONFIG=" + strings.Join(kubeconfigs, string(os.PathListSeparator)))
}

func finishStack(e *harness.Env) string {
	e.Stack(defaults + `releases:
  - {name: db}
  - {name: app, needs: [db], test: true, values: [{migration: {enabled: true}, test: {enabled: true}}]}
  - {name: web, needs: [app]}
  - {name: old}
  - {name: docs}`)
	e.Must("deploy", "-l", "name in (db,web,old)")
	e.Stack(defaults + `releases:
  - {name: db}
  - {name: app, needs: [db], test: true, values: [{migration: {enabled: true}, test: {enabled: true}}]}
  - {name: web, needs: [app], set: [message=two]}
  - {name: old, state: absent}
  - {name: docs}`)
	deploy := e.With("HELMFLOW_COMMIT=1a2b3c").Must("deploy", "-l", "name!=docs", "-o", "json")
	return deploy.Phases("db:unchanged app:deployed web:deployed old:uninstalled").Status().ID
}

const failingReleases = "releases: [{name: db, " + failedMigration + "}, {name: app, needs: [db]}, {name: docs}]"

func finishWithFailure(e *harness.Env) string {
	e.Stack(defaults + failingReleases)
	return e.Run("deploy", "-o", "json").Phases("db:failed app:blocked docs:deployed").Status().ID
}

func finishWithFailedWave(e *harness.Env) string {
	e.Stack(defaults + failingReleases + production(e, "", "db", "app", "docs"))
	return e.Run("deploy", "-e", "production", "-o", "json").Exits(1).Status().ID
}

func finishWithCancel(e *harness.Env) string {
	e.Stack(defaults + "releases: [{name: app, " + heldMigration + "}, {name: web, needs: [app]}]")
	deploy := e.Start("deploy")
	e.AwaitRunning(migration)
	e.Must("cancel", deploy.RunID(), "--by", "ada", "--reason", "wrong build")
	deploy.Wait().Exits(3)
	return deploy.RunID()
}

func finishWithOrders(e *harness.Env) string {
	e.Stack(defaults + "releases: [{name: app}, {name: slow}]")
	e.Must("deploy")
	e.Stack(defaults + `releases:
  - {name: app, onUpgradeFailure: pause, ` + failedMigration + `}
  - {name: slow, values: [{outcome: hold}]}
  - {name: web, needs: [slow]}`)
	deploy := e.Start("deploy", "-o", "json")
	deploy.Await("paused until")
	deploy.Await("waiting for Deployment")
	e.Must("remediate", e.Namespace+"/app", "--action", "rollback", "--by", "ada", "--reason", "bad migration")
	e.Must("remediate", e.Namespace+"/slow", "--action", "skip", "--by", "bob")
	return deploy.Wait().Phases("app:rolled-back slow:skipped web:deployed").Status().ID
}

func awaitSecondWavesApproval(e *harness.Env) *harness.Process {
	releases := "releases: [{name: db}, {name: app, needs: [db]}]"
	e.Stack(defaults + releases + production(e, "approval: {waves: [2]},", "db", "app"))
	deploy := e.Start("deploy", "-e", "production", "-o", "json")
	deploy.Await("wave 2 waits for approval")
	return deploy
}

func finishWithApproval(e *harness.Env) string {
	deploy := awaitSecondWavesApproval(e)
	e.Must("approve", deploy.RunID(), "--by", "bob", "--reason", "eu looks healthy")
	return deploy.Wait().Exits(0).Status().ID
}

func finishWithSkipAhead(e *harness.Env) string {
	deploy := awaitSecondWavesApproval(e)
	e.Must("remediate", deploy.RunID(), "--cluster", "us", "--release", "db", "--action", "skip")
	e.Run("approve", deploy.RunID(), "--wave", "7").Exits(2)
	e.Must("approve", deploy.RunID())
	return deploy.Wait().Phases("db:deployed app:deployed db:skipped app:deployed").Status().ID
}

func finishWithUndoing(e *harness.Env) string {
	failInSecondWave(e, "")
	deploy := e.Run("deploy", "-e", "production", "--var", "tag=new", "-o", "json")
	return deploy.Phases("db:unchanged app:rolled-back db:unchanged app:rolled-back").Status().ID
}

func finishWithRejectedInput(e *harness.Env) string {
	finishWithUndoing(e)
	return e.Run("deploy", "-e", "production", "--var", "tag=new", "-o", "json").Exits(1).Says("rejected").Status().ID
}

func finishInFreeze(e *harness.Env) string {
	e.Stack(defaults + "releases: [{name: app}]" + production(e, "", "app"))
	e.CreateNamespace(inUS(e).Namespace)
	e.Must("freeze", "-e", "production", "--cluster", "us", "--reason", "incident 4711")
	return e.Run("deploy", "-e", "production", "-o", "json").Phases("app:deployed app:cancelled").Status().ID
}

func finishFleet(e *harness.Env) string {
	e = e.WithFleet(harness.Fleet{Clusters: 22, Releases: 2, Present: 1, Gated: 3})
	deploy := e.Start("deploy", "-e", "fleet", "-o", "json")
	deploy.Await("wave 2 waits for approval")
	e.Must("cancel", deploy.RunID(), "--cluster", "c21")
	e.Must("remediate", deploy.RunID(), "--cluster", "c20", "--release", "r0", "--action", "skip")
	e.Must("approve", deploy.RunID())
	return deploy.Wait().Exits(3).Status().ID
}

// finishAfterContinuingAsNew has releases that end in each of two executions.
func finishAfterContinuingAsNew(e *harness.Env) string {
	c := e.LocalTemporal()
	releases := `releases:
  - {name: broken, ` + failedMigration + `}
  - {name: app, ` + heldMigration + `}
  - {name: web, needs: [app]}`
	for i := range 100 {
		releases += fmt.Sprintf("\n  - {name: idle-%d, state: ignored}", i)
	}
	e.Stack(defaults + releases)
	deploy := e.Start("deploy")
	run := deploy.RunID()
	deploy.Await("broken: failed")
	e.AwaitRunning(migration)

	// Signals that change nothing are the cheapest way to a long history.
	e.Eventually("the Stack has continued as new", func() bool {
		var senders errgroup.Group
		for range 100 {
			senders.Go(func() error { return c.SignalWorkflow(e.T.Context(), run, "", "internal-overtake", nil) })
		}
		e.Check(senders.Wait())
		described, err := c.DescribeWorkflowExecution(e.T.Context(), run, "")
		e.Check(err)
		info := described.GetWorkflowExecutionInfo()
		return info.GetFirstRunId() != info.GetExecution().GetRunId()
	})
	e.Finish(migration, true)
	deploy.Wait().Exits(1)
	return run
}

// saveOutput saves what "status" and "runs" print of the newest run.
func saveOutput(e *harness.Env, run, path string) {
	var status map[string]json.RawMessage
	e.Check(json.Unmarshal([]byte(e.Must("status", run, "-o", "json").Stdout), &status))
	delete(status, "exitCode")
	runs := e.Must("runs", "--limit", "1", "-o", "json").Says(run)
	output := map[string]any{"status": status, "runs": json.RawMessage(runs.Stdout)}
	text, err := json.MarshalIndent(output, "", " ")
	e.Check(err)
	e.Check(os.WriteFile(path, append(text, '\n'), 0o644))
}

// saveExecutions saves each execution of the run's own workflow and of its Stacks, the oldest first.
func saveExecutions(e *harness.Env, run, path string) {
	c := e.LocalTemporal()
	listed, err := outcome.List(e.T.Context(), c, "WorkflowType IN ('helmflow.Stack', 'helmflow.Rollout')", 0, nil)
	e.Check(err)
	slices.SortFunc(listed, func(a, b *workflowpb.WorkflowExecutionInfo) int {
		return a.GetStartTime().AsTime().Compare(b.GetStartTime().AsTime())
	})
	var executions []map[string]json.RawMessage
	for _, info := range listed {
		id, runID := info.GetExecution().GetWorkflowId(), info.GetExecution().GetRunId()
		if id != run && !strings.HasPrefix(id, run+"@") {
			continue
		}
		require.False(e.T, outcome.Open(info), "%s is open", id)
		described, err := c.DescribeWorkflowExecution(e.T.Context(), id, runID)
		e.Check(err)
		executions = append(executions, map[string]json.RawMessage{
			"listed":    asJSON(e, info),
			"described": asJSON(e, described),
			"history":   asJSON(e, historyOf(e, c, id, runID)),
		})
	}
	var packed bytes.Buffer
	packer, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	e.Check(err)
	e.Check(json.NewEncoder(packer).Encode(executions))
	e.Check(packer.Close())
	e.Check(os.WriteFile(path, packed.Bytes(), 0o644))
}

func historyOf(e *harness.Env, c client.Client, id, runID string) *historypb.History {
	var history historypb.History
	events := c.GetWorkflowHistory(e.T.Context(), id, runID, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	for events.HasNext() {
		event, err := events.Next()
		e.Check(err)
		history.Events = append(history.Events, event)
	}
	return &history
}

func asJSON(e *harness.Env, message proto.Message) json.RawMessage {
	text, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(message)
	e.Check(err)
	return text
}
