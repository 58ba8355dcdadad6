package workflows

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
)

// maxSignalText bounds what a signal's free text adds to messages and records.
const maxSignalText = 200

var signalHelp = map[string]string{
	api.SignalCancel:    `Stop the work. Payload: none, or {"release", "reason", "by"}.`,
	api.SignalRemediate: `Get past an obstacle. Payload: none, or {"release", "action", "reason", "by"}; action is unblock, retry, rollback, uninstall, skip or extend.`,
	api.SignalApprove:   `Let the waiting wave go on. Payload: none, or {"wave", "reason", "by"}.`,
}

// onSignal handles one of the signals that people send. A payload that cannot
// be understood is ignored aloud: a misspelt "release" must not widen a cancel to all.
func onSignal(ctx workflow.Context, name string, obey func(api.Signal), ignore func(why string)) {
	channel := workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: signalHelp[name]})
	receive(ctx, channel, func(payload json.RawMessage) {
		signal, err := parseSignal(payload)
		if err != nil {
			ignore(fmt.Sprintf("%s: %v", name, err))
			return
		}
		obey(signal)
	})
}

func onInternal[T any](ctx workflow.Context, name string, obey func(T)) {
	receive(ctx, workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: "Sent by helmflow itself."}), obey)
}

func receive[T any](ctx workflow.Context, channel workflow.ReceiveChannel, obey func(T)) {
	workflow.Go(ctx, func(ctx workflow.Context) {
		for {
			var payload T
			channel.Receive(ctx, &payload)
			obey(payload)
		}
	})
}

// onCancel treats Temporal's own cancellation as the cancel signal.
func onCancel(root, ctx workflow.Context, cancel func(api.Signal)) {
	workflow.Go(ctx, func(ctx workflow.Context) {
		root.Done().Receive(ctx, nil)
		cancel(api.Signal{By: "a cancellation request"})
	})
}

// parseSignal reads what a person may type: nothing, an object, or a bare reason.
func parseSignal(payload json.RawMessage) (signal api.Signal, err error) {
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
	signal.Action = cmp.Or(signal.Action, api.ActionUnblock)
	signal.Reason, signal.By = oneLine(signal.Reason, maxSignalText), oneLine(signal.By, maxSignalText)
	if !slices.Contains([]api.Action{api.ActionUnblock, api.ActionRetry, api.ActionRollback, api.ActionUninstall, api.ActionSkip, api.ActionExtend}, signal.Action) {
		return signal, fmt.Errorf("unknown action %q: use unblock, retry, rollback, uninstall, skip or extend", oneLine(string(signal.Action), 40))
	}
	return signal, nil
}

// oneLine folds text into one line of at most limit characters.
func oneLine(text string, limit int) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return string(runes)
}
