package workflows

import (
	"cmp"
	"encoding/json"
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/packing"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// admitFormat refuses an input of a later format. A workflow of an earlier one must neither go on nor end, so its
// task fails until a worker of its own release takes it, or its run is restarted.
func admitFormat(version int) error {
	if version < protocol.Version {
		panic(fmt.Sprintf("this workflow has format %d: it is restarted once its clusters have only workers of format %d", version, protocol.Version))
	}
	return protocol.CheckVersion(version)
}

// admitRun fills a run's start in. It refuses a copy, as the Web UI offers to start, which would deploy an old input as if it were new.
func admitRun(ctx workflow.Context, run *protocol.Run) error {
	info := workflow.GetInfo(ctx)
	run.StartedAt = cmp.Or(run.StartedAt, info.WorkflowStartTime)
	_, described := info.Memo.GetFields()[protocol.MemoRun]
	if run.ID != "" && info.ParentWorkflowExecution == nil && (!described || run.ID != info.WorkflowExecution.ID) {
		const copied = "this is a copy of the run %s, and has done nothing: to deploy again, run the helmflow command again"
		return fmt.Errorf(copied, protocol.Brief(run.ID))
	}
	return nil
}

// wasReset reports whether somebody has reset the workflow. It differs between a history and its copy, so it may fill a payload but decide nothing.
func wasReset(ctx workflow.Context) bool {
	info := workflow.GetInfo(ctx)
	return info.OriginalRunID != "" && info.OriginalRunID != info.WorkflowExecution.RunID
}

// open reads a run's input. The error with which it refuses one that must not run is the run's result.
func open[T any](ctx workflow.Context, input json.RawMessage, run func(*T) *protocol.Run) (*T, error) {
	var envelope packing.Envelope
	_ = json.Unmarshal(input, &envelope) //workflowcheck:ignore Decoding is deterministic, and Unpack reports its errors.
	refusal := admitFormat(envelope.Version)
	s, err := packing.Unpack[T](input) //workflowcheck:ignore Decoding is deterministic.
	if err := cmp.Or(refusal, err, admitRun(ctx, run(&s))); err != nil {
		return nil, closeAs(api.PhaseFailed, err.Error(), protocol.Result{Phase: api.PhaseFailed, Summary: err.Error()})
	}
	return &s, nil
}
