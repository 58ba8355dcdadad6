package control_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/temporalproto"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/internal/run/control"
)

const executionsSuffix = ".executions.json.gz"

// TestSoakTheReleasedProgramsFinishRuns in e2e/released has written the runs in testdata.
// Beside each lies what the newest released program prints of it.
func TestFinishedRunsOfReleasedProgramsOpenFromTheirEvents(t *testing.T) {
	paths, err := filepath.Glob("testdata/v*/*" + executionsSuffix)
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		name := strings.TrimSuffix(path, executionsSuffix)
		t.Run(strings.TrimPrefix(name, "testdata/"), func(t *testing.T) {
			text, err := os.ReadFile(name + ".json")
			require.NoError(t, err)
			var want struct{ Status, Runs json.RawMessage }
			require.NoError(t, json.Unmarshal(text, &want))
			c := control.NewShared(loadRecording(t, path), 0)

			runs, err := c.Runs(t.Context(), control.Filter{})
			require.NoError(t, err)
			requireJSON(t, want.Runs, runs)

			run, err := c.Run(t.Context(), runs[0].ID)
			require.NoError(t, err)
			status, err := run.Status(t.Context())
			require.NoError(t, err)
			requireJSON(t, want.Status, status)
		})
	}
}

func requireJSON(t *testing.T, want json.RawMessage, got any) {
	t.Helper()
	text, err := json.Marshal(got)
	require.NoError(t, err)
	require.JSONEq(t, string(want), string(text))
}

// recording is a Temporal that has one finished run and no worker. A call that only a server could answer panics.
type recording struct {
	client.Client
	// executions has the newest first.
	executions []*execution
}

type execution struct {
	listed    workflowpb.WorkflowExecutionInfo
	described workflowservice.DescribeWorkflowExecutionResponse
	history   historypb.History
}

func loadRecording(t *testing.T, path string) *recording {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer func() { _ = file.Close() }() // It was only read.
	unpacked, err := gzip.NewReader(file)
	require.NoError(t, err)
	var stored []struct{ Listed, Described, History json.RawMessage }
	require.NoError(t, json.NewDecoder(unpacked).Decode(&stored))

	var r recording
	var decoder temporalproto.CustomJSONUnmarshalOptions
	for _, text := range slices.Backward(stored) {
		var e execution
		require.NoError(t, decoder.Unmarshal(text.Listed, &e.listed))
		require.NoError(t, decoder.Unmarshal(text.Described, &e.described))
		require.NoError(t, decoder.Unmarshal(text.History, &e.history))
		r.executions = append(r.executions, &e)
	}
	return &r
}

// find returns the workflow's newest execution if runID is empty.
func (r *recording) find(workflowID, runID string) (*execution, error) {
	for _, e := range r.executions {
		ids := e.listed.GetExecution()
		if ids.GetWorkflowId() == workflowID && (runID == "" || ids.GetRunId() == runID) {
			return e, nil
		}
	}
	return nil, serviceerror.NewNotFound("workflow not found")
}

func (r *recording) DescribeWorkflowExecution(
	_ context.Context, workflowID, runID string,
) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	e, err := r.find(workflowID, runID)
	if err != nil {
		return nil, err
	}
	return &e.described, nil
}

var workflowIDCondition = regexp.MustCompile(`WorkflowId = '([^']*)'`)

// ListWorkflow heeds a query's workflow ID, and whether it leaves out executions that have continued as new.
func (r *recording) ListWorkflow(
	_ context.Context, request *workflowservice.ListWorkflowExecutionsRequest,
) (*workflowservice.ListWorkflowExecutionsResponse, error) {
	id := workflowIDCondition.FindStringSubmatch(request.GetQuery())
	onlyLast := strings.Contains(request.GetQuery(), "ExecutionStatus != 'ContinuedAsNew'")
	var response workflowservice.ListWorkflowExecutionsResponse
	for _, e := range r.executions {
		if id != nil && id[1] != e.listed.GetExecution().GetWorkflowId() {
			continue
		}
		if onlyLast && e.listed.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW {
			continue
		}
		response.Executions = append(response.Executions, &e.listed)
	}
	return &response, nil
}

func (r *recording) GetWorkflowHistory(
	_ context.Context, workflowID, runID string, _ bool, filter enums.HistoryEventFilterType,
) client.HistoryEventIterator {
	e, err := r.find(workflowID, runID)
	if err != nil {
		return &eventIterator{err: err}
	}
	events := e.history.GetEvents()
	if filter == enums.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT {
		events = events[len(events)-1:]
	}
	return &eventIterator{events: events}
}

type eventIterator struct {
	events []*historypb.HistoryEvent
	err    error
}

func (i *eventIterator) HasNext() bool { return i.err != nil || len(i.events) > 0 }

func (i *eventIterator) Next() (*historypb.HistoryEvent, error) {
	if i.err != nil {
		return nil, i.err
	}
	event := i.events[0]
	i.events = i.events[1:]
	return event, nil
}
