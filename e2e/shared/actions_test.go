package shared

import (
	"testing"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func (e *team) pause(workflowID string) (unpause func()) {
	e.T.Helper()
	service := e.server.Client().WorkflowService()
	_, err := service.PauseWorkflowExecution(e.T.Context(), &workflowservice.PauseWorkflowExecutionRequest{Namespace: client.DefaultNamespace, WorkflowId: workflowID, RequestId: "pause"})
	e.Check(err)
	return func() {
		_, err := service.UnpauseWorkflowExecution(e.T.Context(), &workflowservice.UnpauseWorkflowExecutionRequest{Namespace: client.DefaultNamespace, WorkflowId: workflowID, RequestId: "unpause"})
		e.Check(err)
	}
}

// reset takes a run back to the workflow task that has started its first child.
func (e *team) reset(run string) {
	e.T.Helper()
	c, task := e.server.Client(), int64(0)
	for events := c.GetWorkflowHistory(e.T.Context(), run, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); task == 0 && events.HasNext(); {
		event, err := events.Next()
		e.Check(err)
		task = event.GetStartChildWorkflowExecutionInitiatedEventAttributes().GetWorkflowTaskCompletedEventId()
	}
	_, err := c.ResetWorkflowExecution(e.T.Context(), &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: client.DefaultNamespace, WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: run}, WorkflowTaskFinishEventId: task,
	})
	e.Check(err)
}

func TestAPausedRunIsStillOpenAndLosesToANewerOne(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	older := e.startDAG()
	unpause := e.pause(older.RunID())
	older.Await("is paused in Temporal")
	e.Eventually("it is listed as paused", func() bool {
		paused, err := outcome.List(t.Context(), e.server.Client(), "ExecutionStatus = 'Paused' AND WorkflowId = '"+older.RunID()+"'", 0, nil)
		return err == nil && len(paused) == 1
	})
	e.job.Must("runs", "--open").Says(older.RunID())
	e.Stack("releases: [{name: web, chart: ./app, state: absent}]")
	e.job.Must("deploy")
	unpause()
	e.Finish(migration, true)
	older.Wait().Exits(3).Phases("db:deployed api:deployed web:superseded")
	e.WantHistory("web", "")
}

func TestARunNamesThePausedReleaseThatItWaitsFor(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	older := e.startDAG()
	unpause := e.pause(protocol.ReleaseWorkflowID(e.Namespace, e.Namespace+"/api"))
	newer := e.job.Start("upgrade", "api", "./app", "--set", "message=newer")
	newer.Await("waiting for run " + older.RunID())
	newer.Await("/api is paused in Temporal")
	unpause()
	e.Finish(migration, true)
	newer.Wait().Exits(0)
	if got := e.Message("api"); got != "newer" {
		t.Errorf("the live message is %q", got)
	}
}

func TestAResetOfAnEndedRunIsFollowedAndSparesWhatANewerRunHasDone(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	e.Chart("small", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}}\n")
	e.Kubectl("create", "configmap", "taken")
	e.Stack("defaults: {chart: ./small}\nreleases: [{name: taken}, {name: after, needs: [taken]}, {name: gone}]")
	run := e.job.Run("deploy", "-o", "json").Exits(1).Phases("taken:failed after:blocked gone:deployed").Status().ID
	e.Kubectl("delete", "configmap", "taken")
	e.job.Must("destroy", "-l", "name=gone", "--yes")
	e.reset(run)
	e.job.Run("status", run, "--watch", "-o", "json").Exits(3).Phases("taken:deployed after:deployed gone:superseded")
	e.WantHistory("gone", "")
}

func TestARolloutThatIsResetInMidWaveRejoinsItsStack(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	e.Stack(`releases: [{name: api, chart: ./app, values: [{migration: {enabled: true, outcome: hold}}]}]
environments: {production: {approval: {waves: [1]}, clusters: [{name: ` + e.Namespace + `}]}}`)
	deploy := e.job.Start("deploy", "-e", "production", "-o", "json")
	deploy.Await("helmflow approve")
	e.job.Must("approve", deploy.RunID())
	e.AwaitRunning(migration)
	e.reset(deploy.RunID())
	e.Eventually("a new follower finds the Stack", func() bool {
		return e.job.Must("status", deploy.RunID(), "-o", "json").Release("api").Step != ""
	})
	e.Finish(migration, true)
	deploy.Wait().Exits(0).Phases("api:deployed")
	e.WantDid("create", "jobs", 1)
}
