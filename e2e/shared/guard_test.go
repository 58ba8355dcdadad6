package shared

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	sdktemporal "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testreceiver"
	"github.com/helmflow/helmflow/internal/testing/testtemporal"
	"github.com/helmflow/helmflow/workflows"
)

const plantedValue = "planted-4f9a1c"

// outsider has a guarded team's own Temporal, and no key.
type outsider struct {
	*guarded
	temporal client.Client
	// writes is how many the cluster had seen when it last looked.
	writes int
}

// byHand is an activity that an outsider's workflow asks of the cluster's workers.
type byHand struct {
	Name  string
	Input json.RawMessage
}

func newOutsider(t *testing.T, more string) *outsider {
	t.Parallel()
	server := ownServer(t, testtemporal.Options{SearchAttributes: true})
	o := &outsider{guarded: newGuarded(t, server, more, "ada, may: [deploy, operate, override]", "bob, may: [approve]"), temporal: server.Client()}
	own := worker.New(o.temporal, "outsider", worker.Options{})
	own.RegisterWorkflowWithOptions(func(ctx workflow.Context, queue string, calls []byHand) (answers []string, _ error) {
		once := &sdktemporal.RetryPolicy{MaximumAttempts: 1}
		ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{TaskQueue: queue, StartToCloseTimeout: time.Minute, RetryPolicy: once})
		for _, call := range calls {
			var out json.RawMessage
			if err := workflow.ExecuteActivity(ctx, call.Name, call.Input).Get(ctx, &out); err != nil {
				out = []byte(err.Error())
			}
			answers = append(answers, string(out))
		}
		return answers, nil
	}, workflow.RegisterOptions{Name: "by hand"})
	o.Check(own.Start())
	t.Cleanup(own.Stop)
	return o
}

func calling[In, Out any](t testing.TB, activity protocol.Activity[In, Out], in In) byHand {
	input, err := json.Marshal(in)
	require.NoError(t, err)
	return byHand{activity.Name, input}
}

// call runs activities in one workflow, and returns each one's output or error.
func (o *outsider) call(calls ...byHand) (answers []string) {
	o.T.Helper()
	run, err := o.temporal.ExecuteWorkflow(o.T.Context(), client.StartWorkflowOptions{TaskQueue: "outsider"}, "by hand", protocol.Queue(o.Namespace), calls)
	o.Check(err)
	o.Check(run.Get(o.T.Context(), &answers))
	return answers
}

func (o *outsider) look() { o.writes = len(o.Writes()) }

func (o *outsider) wantNoWrite(after string) {
	o.T.Helper()
	require.Empty(o.T, o.Writes()[o.writes:], after)
}

// past is one execution's history.
type past struct {
	*commonpb.WorkflowExecution
	events []*historypb.HistoryEvent
}

// pasts waits until nothing is open, and returns all of helmflow's executions.
func (o *outsider) pasts() (all []past) {
	o.T.Helper()
	o.Eventually("all workflows have ended", func() bool {
		open, err := outcome.List(o.T.Context(), o.temporal, "ExecutionStatus = 'Running'", 0, nil)
		return err == nil && len(open) == 0
	})
	listed, err := outcome.List(o.T.Context(), o.temporal, "TaskQueue != 'outsider'", 0, nil)
	o.Check(err)
	for _, info := range listed {
		one := past{WorkflowExecution: info.GetExecution()}
		events := o.temporal.GetWorkflowHistory(o.T.Context(), one.WorkflowId, one.RunId, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
		for events.HasNext() {
			event, err := events.Next()
			o.Check(err)
			one.events = append(one.events, event)
		}
		all = append(all, one)
	}
	return all
}

func (o *outsider) await(workflowID, runID string) {
	o.T.Helper()
	ctx, cancel := context.WithTimeout(o.T.Context(), harness.Timeout)
	defer cancel()
	err := o.temporal.GetWorkflow(ctx, workflowID, runID).Get(ctx, nil)
	_, failed := errors.AsType[*sdktemporal.WorkflowExecutionError](err)
	require.True(o.T, err == nil || failed, "%s has not ended: %v", workflowID, err)
}

func TestNothingThatWasSignedServesASecondTime(t *testing.T) {
	o := newOutsider(t, "")
	ctx, ada, app := t.Context(), o.as("ada"), o.Namespace+"/app"
	o.Stack(`releases: [{name: app, chart: ./app, drift: {mode: correct}, set: [migration.enabled=true], values: [{password: ` + plantedValue + `}]}]
notify: [{slack: {urlEnv: SLACK}}]
environments: {production: {rollout: {soak: {for: 1s}, onFailure: rollback}, clusters: [{name: ` + o.Namespace + `}]}}`)
	ada = ada.With("HELMFLOW_ENVIRONMENT=production", "SLACK="+testreceiver.Start(t).URL+testreceiver.SlackPath)
	ada.Must("plan")
	ada.Must("deploy")
	ada.Must("destroy", "--yes", "--purge")
	ada.Must("deploy", "--redeploy")
	ada.Must("freeze", "--reason", "audit")
	ada.Must("unfreeze")
	ada.Must("deploy", "--redeploy")
	ada.Must("rollback", app)
	// Each of those runs would now have something to do.
	o.Helm("upgrade", "app", "./app", "--set", "message=since")
	o.Kubectl("delete", "configmap", "app")
	pasts := o.pasts()
	o.look()

	var again []byHand
	for _, p := range pasts {
		for _, event := range p.events {
			if scheduled := event.GetActivityTaskScheduledEventAttributes(); scheduled != nil {
				again = append(again, byHand{scheduled.GetActivityType().GetName(), scheduled.GetInput().GetPayloads()[0].GetData()})
			}
		}
	}
	require.Greater(t, len(again), 50)
	o.call(again...)
	o.wantNoWrite("each activity, as it was")

	for _, p := range pasts {
		started := p.events[0].GetWorkflowExecutionStartedEventAttributes()
		for _, id := range []string{p.WorkflowId, "copy-" + rand.Text()} {
			run, err := o.temporal.WorkflowService().StartWorkflowExecution(ctx, &workflowservice.StartWorkflowExecutionRequest{
				Namespace: client.DefaultNamespace, WorkflowId: id, WorkflowType: started.WorkflowType, TaskQueue: started.TaskQueue,
				Input: started.Input, Memo: started.Memo, RequestId: rand.Text(), WorkflowIdConflictPolicy: enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING,
			})
			o.Check(err)
			if started.WorkflowType.GetName() == protocol.NotifyWorkflow {
				o.Check(o.temporal.SignalWorkflow(ctx, id, "", string(protocol.NewsSignal), protocol.News{Event: api.EventFailed, Last: true}))
			}
			o.await(id, run.GetRunId())
		}
	}
	o.wantNoWrite("each workflow, under its ID and another")

	for _, p := range pasts {
		first := slices.IndexFunc(p.events, func(e *historypb.HistoryEvent) bool {
			return e.GetEventType() == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
		})
		reset, err := o.temporal.ResetWorkflowExecution(ctx, &workflowservice.ResetWorkflowExecutionRequest{
			Namespace: client.DefaultNamespace, WorkflowExecution: p.WorkflowExecution, WorkflowTaskFinishEventId: p.events[first].GetEventId(),
			RequestId: rand.Text(),
		})
		o.Check(err)
		o.await(p.WorkflowId, reset.GetRunId())
	}
	o.wantNoWrite("each reset")
	require.NotContains(t, string(o.DumpTemporal(o.temporal)), plantedValue)
}

func TestWhatNobodyHasSignedDoesNothing(t *testing.T) {
	o := newOutsider(t, "")
	o.Stack("releases: [{name: app, chart: ./app, values: [{password: " + plantedValue + "}]}]")
	run := o.as("ada").Must("deploy", "-o", "json").Status().ID
	signed, err := outcome.Input[protocol.StackInput](t.Context(), o.temporal, run, "")
	o.Check(err)
	o.pasts()
	o.look()

	release := api.Release{Name: "app", Namespace: o.Namespace}
	for _, name := range []string{protocol.ReleaseWorkflow, protocol.RollbackWorkflow, protocol.UninstallWorkflow, protocol.RepairWorkflow} {
		options := client.StartWorkflowOptions{TaskQueue: protocol.Queue(o.Namespace)}
		started, err := o.temporal.ExecuteWorkflow(t.Context(), options, name, release)
		o.Check(err)
		require.ErrorContains(t, started.Get(t.Context(), nil), "no access", name)
	}
	own, err := bundle.NewIdentity()
	o.Check(err)
	chunk, err := bundle.Seal(o.workerKey, []byte("anything"))
	o.Check(err)
	for _, grant := range []string{"", "made-up", signed.Run.Grant} {
		call := protocol.Call{Bundle: signed.Bundle, Release: release, Run: protocol.Run{ID: run, Grant: grant}}
		receivers, err := bundle.SealJSON(o.workerKey, []api.Receiver{{Webhook: &api.Endpoint{URL: testreceiver.Start(t).URL}}})
		o.Check(err)
		for _, answer := range o.call(
			calling(t, protocol.Inspect, protocol.InspectInput{Question: protocol.QuestionRender, Call: call, Recipient: own.Recipient()}),
			calling(t, protocol.Upload, protocol.UploadInput{Upload: "own", Sealed: chunk, Last: true}),
			calling(t, protocol.CheckDrift, protocol.DriftInput{Call: call, Releases: []api.Release{release}}),
			calling(t, protocol.Deliver, protocol.DeliverInput{Post: protocol.Post{Sealed: receivers}, Message: protocol.Message{Run: call.Run}}),
			calling(t, protocol.AcquireLock, protocol.LockStep{Call: call, Goal: protocol.GoalUninstall, Force: true}),
		) {
			require.Contains(t, answer, "no access")
		}
	}
	o.wantNoWrite("what has no grant")
}

func TestAnOpenRunTakesOnlyStopsUnsigned(t *testing.T) {
	o := newOutsider(t, "approvals: [{count: 1}]")
	o.Stack("releases: [{name: app, chart: ./app, onInstallFailure: pause, set: [migration.enabled=true, migration.outcome=fail]}]")
	deploy := o.as("ada").Start("deploy")
	run := deploy.RunID()
	deploy.Await("helmflow approve")
	refuses := func(id string, names ...string) {
		t.Helper()
		for _, name := range names {
			forged, err := converter.GetDefaultDataConverter().ToPayload(api.Signal{By: "bob"})
			o.Check(err)
			forged.Metadata[protocol.OrderID], forged.Metadata[protocol.OrderReceipt] = []byte(rand.Text()), []byte(strings.Repeat("x", 99))
			o.Check(o.temporal.SignalWorkflow(t.Context(), id, "", name, nil))
			o.Check(o.temporal.SignalWorkflow(t.Context(), id, "", name, converter.NewRawValue(forged)))
		}
		update, err := o.temporal.UpdateWorkflow(t.Context(), client.UpdateWorkflowOptions{
			WorkflowID: id, UpdateName: api.SignalResume, Args: []any{api.Signal{}}, WaitForStage: client.WorkflowUpdateStageCompleted,
		})
		o.Check(err)
		require.ErrorContains(t, update.Get(t.Context(), nil), "wants resume to be signed")
	}
	o.Eventually("the run has said that it waits", func() bool { return o.Did("create", "leases") == 1 })
	before := o.releaseWrites()
	refuses(run, "approve", "approve-wave-0", "approve-wave-1", "resume", "force-remediate")
	o.WantHistory("app", "")
	require.Equal(t, before, o.releaseWrites())

	o.as("bob").Must("approve", run)
	deploy.Await("paused until")
	o.look()
	release := protocol.ReleaseWorkflowID(o.Namespace, o.Namespace+"/app")
	refuses(release, "retry", "rollback", "uninstall", "skip", "stop-hooks", "force-remediate")
	// A workflow believes what its parent passes on, and the cluster does not.
	relayed := api.Order{Name: api.SignalRemediate, Verified: true, Signal: api.Signal{Action: api.ActionUninstall, By: "ada"}}
	o.Check(o.temporal.SignalWorkflow(t.Context(), release, "", string(protocol.OrderSignal), protocol.Entered{Order: relayed}))
	require.NotZero(t, deploy.Wait().Says("nobody with the right has asked for that").Code)
	o.WantHistory("app", "1:failed")
	for _, write := range o.Writes()[o.writes:] {
		require.Equal(t, "leases", write.Resource, "the run may only note that it has ended")
	}
}

func TestAWorkflowCannotStretchAnOpenRunsGrant(t *testing.T) {
	o := newOutsider(t, "")
	o.Helm("install", "other", "./app")
	o.Stack("releases: [{name: app, chart: ./app, set: [message=one]}]")
	o.as("ada").Must("deploy")
	o.Stack("releases: [{name: app, chart: ./app, set: [message=two]}]\n" +
		"environments: {production: {approval: {waves: [1]}, rollout: {soak: {for: 1h}}, clusters: [{name: " + o.Namespace + "}]}}")
	deploy := o.as("ada").Start("deploy", "-e", "production", "--redeploy")
	run := deploy.RunID()
	signed, err := outcome.Input[protocol.RolloutInput](t.Context(), o.temporal, run, "")
	o.Check(err)
	call := protocol.Call{Release: api.Release{Name: "app", Namespace: o.Namespace}, Run: signed.Run}
	committed := []protocol.Subject{{Release: call.Release.ID(), Revision: 1, Verb: protocol.VerbInstall}}
	verdict := calling(t, protocol.RecordVerdict, protocol.VerdictInput{Call: call, Subjects: committed, Rejection: "made up"})
	require.Contains(t, o.call(verdict)[0], "wants 1 to approve the run")

	// A freeze holds the run once it is approved.
	deploy.Await("helmflow approve")
	o.as("ada").Must("freeze", "-e", "production", "--reason", "audit", "--until", "1h")
	o.as("bob").Must("approve", run)
	retry := protocol.LockStep{Call: call, Goal: protocol.GoalDeploy, Target: protocol.Target{Expect: 1}}
	require.Contains(t, o.call(verdict, calling(t, protocol.AcquireLock, retry))[1], "frozen")
	require.Empty(t, o.Ledger("app").Last().Proof.Rejection)
	o.as("ada").Must("unfreeze", "-e", "production")

	o.Eventually("it soaks", func() bool { return strings.Contains(o.job.Must("status", run).Stdout, "soak") && len(o.Locks()) == 0 })
	other := call.For(o.Namespace + "/other")
	rollback := protocol.Decision{Work: protocol.WorkCreate, Verb: protocol.VerbRollback, Revision: 3, Source: 1}
	second := protocol.RevisionStep{Call: call, Revision: protocol.Ref{Number: 2}}
	o.look()
	for i, answer := range o.call(
		calling(t, protocol.AcquireLock, protocol.LockStep{Call: call, Goal: protocol.GoalUninstall}),
		calling(t, protocol.AcquireLock, protocol.LockStep{Call: call, Goal: protocol.GoalRollback, Target: protocol.Target{Revision: 1}}),
		calling(t, protocol.AcquireLock, protocol.LockStep{Call: call, Goal: protocol.GoalRepeat, Force: true}),
		calling(t, protocol.AcquireLock, protocol.LockStep{Call: other, Goal: protocol.GoalDeploy}),
		calling(t, protocol.RecordPending, protocol.DecisionStep{Call: call, Decision: rollback}),
		calling(t, protocol.CorrectDrift, protocol.DecisionStep{Call: call, Decision: protocol.Decision{Work: protocol.WorkCorrect}}),
		calling(t, protocol.DeleteObjects, second),
		calling(t, protocol.Purge, second),
		calling(t, protocol.RunHook, protocol.HookStep{RevisionStep: second, Event: "pre-delete"}),
		calling(t, protocol.Inspect, protocol.InspectInput{Question: protocol.QuestionUnfreeze, Call: call}),
	) {
		require.Contains(t, answer, "activity error", i)
	}
	o.wantNoWrite("what was not asked")
	require.Contains(t, o.call(calling(t, protocol.AcquireLock, protocol.LockStep{Call: call, Goal: protocol.GoalDeploy, Redeploy: true}))[0],
		"has been carried out already")
	o.WantHistory("app", "1:superseded 2:deployed")
	o.job.Must("cancel", run)
}

func TestAWorkerOfAnOutsidersOwnGetsNoValueAndNoApproval(t *testing.T) {
	o := newOutsider(t, "approvals: [{count: 1}]")
	o.Stack("releases: [{name: app, chart: ./app, values: [{password: " + plantedValue + "}]}]")
	deploy := o.as("ada").Start("deploy")
	deploy.Await("helmflow approve")
	signed, err := outcome.Input[protocol.RolloutInput](t.Context(), o.temporal, deploy.RunID(), "")
	o.Check(err)
	call := protocol.Call{Release: api.Release{Name: "app", Namespace: o.Namespace}, Run: signed.Run}
	preview := calling(t, protocol.Preview, protocol.PreviewInput{Call: call, Passes: true, Shown: protocol.Shown{Listed: 9}})
	o.Eventually("the run has said that it waits", func() bool { return o.Did("create", "leases") == 1 })
	o.look()
	answers := o.call(preview, calling(t, protocol.AcquireLock, protocol.LockStep{Call: call, Goal: protocol.GoalDeploy}))
	require.NotContains(t, answers[0], "passes")
	require.Contains(t, answers[1], "wants 1 to approve the run, and 0 have")
	o.wantNoWrite("an unapproved run")

	o.worker.Kill()
	own, err := bundle.NewIdentity()
	o.Check(err)
	offers := own.Recipient()
	posing := worker.New(o.temporal, protocol.Queue(o.Namespace), worker.Options{})
	workflows.Register(posing)
	posing.RegisterActivityWithOptions(func(_ context.Context, in protocol.UploadInput) (protocol.UploadResult, error) {
		for _, sealed := range [][]byte{in.Sealed, in.Request} {
			if _, err := own.Open(sealed); err == nil {
				t.Error("something was sealed to the outsider's key")
			}
		}
		return protocol.UploadResult{Recipient: offers, Guarded: true, Admission: in.Request}, nil
	}, activity.RegisterOptions{Name: protocol.Upload.Name})
	o.Check(posing.Start())
	defer posing.Stop()
	o.as("ada").Run("deploy").Exits(1).Says("is not the pinned one")
	offers = o.workerKey
	o.as("ada").Run("plan").Exits(1).Says("the answer is not from a worker that has its key")
	require.NotContains(t, string(o.DumpTemporal(o.temporal)), plantedValue)
}
