package workflows

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// revised guards every change to a workflow's commands since the first release. It is false for a workflow
// whose history has passed the first place that asks under that release, and then stays so. Asking adds two
// events, so a release's workflow asks only where the paths part.
func revised(ctx workflow.Context) bool {
	return workflow.GetVersion(ctx, "second release", workflow.DefaultVersion, 1) != workflow.DefaultVersion
}

// admit refuses a workflow that must not run. A copy of one, as the Web UI offers to start, would deploy an old input as if it were new.
func admit(ctx workflow.Context, version int, run protocol.Run) error {
	info := workflow.GetInfo(ctx)
	_, described := info.Memo.GetFields()[protocol.MemoRun]
	copied := run.ID != "" && info.ParentWorkflowExecution == nil && (!described || run.ID != info.WorkflowExecution.ID)
	if err := protocol.CheckVersion(version); err != nil || !copied || !revised(ctx) {
		return err
	}
	return fmt.Errorf("this is a copy of the run %s, and has done nothing: to deploy again, run the helmflow command again", oneLine(run.ID, maxSignalText))
}

// takeAsAtFirst handles a signal as the first release did. Even its words count: a Stack writes a notice only if it differs from the last.
func (d *desk) takeAsAtFirst(ctx workflow.Context, name string, raw converter.RawValue) {
	var payload json.RawMessage
	if converter.GetDefaultDataConverter().FromPayload(raw.Payload(), &payload) != nil {
		return
	}
	signal, err := parseAsAtFirst(payload)
	var deed deed
	if err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	} else {
		deed, err = d.judge(ctx, namedSignal{name, signal}, false)
	}
	if err != nil {
		d.show(ctx, ignored+": "+oneLine(err.Error(), maxNotice))
	} else {
		deed.carryOut(ctx)
	}
}

func parseAsAtFirst(payload json.RawMessage) (signal api.Signal, err error) {
	if payload = bytes.TrimSpace(payload); len(payload) > 0 && payload[0] == '"' {
		err = json.Unmarshal(payload, &signal.Reason) //workflowcheck:ignore Decoding a string is deterministic.
	} else if len(payload) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(payload))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(&signal) //workflowcheck:ignore Decoding into a struct is deterministic.
	}
	if err != nil {
		return signal, err
	}
	return completed(signal)
}

// wasReset reports whether somebody has reset the workflow. It differs between a history and its copy, so it may fill a payload but decide nothing.
func wasReset(ctx workflow.Context) bool {
	info := workflow.GetInfo(ctx)
	return info.OriginalRunID != "" && info.OriginalRunID != info.WorkflowExecution.RunID
}
