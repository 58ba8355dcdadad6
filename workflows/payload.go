package workflows

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.temporal.io/sdk/converter"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// maxPayload bounds an order in bytes, and maxName a name in it.
	maxPayload, maxName = 64 << 10, 320
	// maxSignalText bounds what a signal's free text adds to messages and records.
	maxSignalText = protocol.MaxReason
)

var signalHelp = map[string]string{
	api.SignalCancel:    `Stop the work. Payload: none, or {"release", "reason", "by"}.`,
	api.SignalRemediate: `Get past an obstacle. Payload: none, or {"release", "action", "reason", "by"}; action is unblock, retry, rollback, uninstall, skip or extend.`,
	api.SignalApprove:   `Let the waiting wave go on. Payload: none, or {"wave", "reason", "by"}.`,
	api.SignalReject:    `End the run before the waiting wave. Payload: none, or {"wave", "reason", "by"}.`,
	api.SignalPause:     `Let started work finish, and start no more. Payload: none, or {"reason", "by"}.`,
	api.SignalResume:    `Go on after a pause, also a soak's. Payload: none, or {"reason", "by"}.`,
}

// signalFields are those that each signal heeds. Any other would be dropped, and the order taken more widely than it was meant.
var signalFields = map[string][]string{
	api.SignalCancel:    {"release", "cluster", "reason", "by"},
	api.SignalRemediate: {"release", "cluster", "action", "reason", "by"},
	api.SignalApprove:   {"wave", "preview", "reason", "by"},
	api.SignalReject:    {"wave", "reason", "by"},
	api.SignalPause:     {"reason", "by"},
	api.SignalResume:    {"reason", "by"},
}

var (
	// wordOrName leaves out the marks that a sentence puts around a name.
	wordOrName = regexp.MustCompile(`[[:alnum:]](?:[\w./-]*[[:alnum:]])?`)
	namesWave  = regexp.MustCompile(`(?i)\bwaves?\W*\d`)
)

var errNoObject = errors.New(`its data must be empty, or one JSON object such as {"release": "api"}`)

// readSignal reads what a person may type: nothing, an object, or a reason of several words.
// isName reports whether a word names a release or a cluster of the run.
func readSignal(name string, raw converter.RawValue, isName func(string) bool) (signal api.Signal, err error) {
	var payload json.RawMessage
	switch {
	case len(raw.Payload().GetData()) > maxPayload:
		return signal, fmt.Errorf("its data is larger than the limit of %d KiB", maxPayload>>10)
	case converter.GetDefaultDataConverter().FromPayload(raw.Payload(), &payload) != nil:
		return signal, errNoObject
	}
	if payload = bytes.TrimSpace(payload); bytes.HasPrefix(payload, []byte(`"`)) {
		signal.Reason, err = readReason(name, payload, isName)
	} else if len(payload) > 0 {
		signal, err = readFields(name, payload)
	}
	if err != nil {
		return signal, err
	}
	return completed(signal)
}

func readReason(name string, payload json.RawMessage, isName func(string) bool) (reason string, err error) {
	//workflowcheck:ignore Decoding a string is deterministic.
	if json.Unmarshal(payload, &reason) != nil {
		return "", errNoObject
	}
	words := strings.FieldsFunc(reason, func(r rune) bool { return strings.ContainsRune(" \t\r\n,;='", r) })
	switch {
	case strings.ContainsAny(reason, `{[\"`):
		return "", errors.New("its data is JSON inside a string: leave the outer quotes and the backslashes out")
	case (name == api.SignalApprove || name == api.SignalReject) && namesWave.MatchString(reason):
		return "", fmt.Errorf(`%q may name a wave: write {"wave": NUMBER} or {"reason": "TEXT"}`, oneLine(reason, 40))
	case len(words) == 1 || slices.ContainsFunc(slices.Concat(words, wordOrName.FindAllString(reason, -1), wordOrName.FindAllString(strings.ToLower(reason), -1)), isName):
		return "", fmt.Errorf(`%q may be a name or a reason: write {"release": "NAME"} or {"reason": "TEXT"}`, oneLine(reason, 40))
	}
	return reason, nil
}

func readFields(name string, payload json.RawMessage) (signal api.Signal, err error) {
	var fields map[string]json.RawMessage
	//workflowcheck:ignore The keys are sorted below.
	if json.Unmarshal(payload, &fields) != nil {
		return signal, errNoObject
	}
	//workflowcheck:ignore Decoding into a struct is deterministic.
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(payload, &signal)); ok {
		return signal, fmt.Errorf(`%q has the wrong type: "wave" is a number, as is "preview", and all else is one text in quotes`, wrong.Field)
	}
	//workflowcheck:ignore They are sorted.
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		switch field := strings.ToLower(key); {
		case field == "action" && signal.Action == api.ActionUnblock: // The default, which a workflow passes on with any signal.
		case !slices.Contains(signalFields[name], field):
			return signal, fmt.Errorf("it takes no %q, only %s", oneLine(key, 40), strings.Join(signalFields[name], ", "))
		case field == "release" && signal.Release == "", field == "cluster" && signal.Cluster == "", field == "wave" && string(fields[key]) == "null":
			return signal, fmt.Errorf("%q is empty: name one, or leave it out", field)
		}
	}
	if max(len(signal.Release), len(signal.Cluster)) > maxName {
		return signal, fmt.Errorf("a name in it is longer than %d characters, which no release's or cluster's is", maxName)
	}
	return signal, nil
}

// completed fills in a signal's default, and bounds its free text.
func completed(signal api.Signal) (api.Signal, error) {
	signal.Action = cmp.Or(signal.Action, api.ActionUnblock)
	signal.Reason, signal.By = oneLine(signal.Reason, maxSignalText), oneLine(signal.By, maxSignalText)
	if !slices.Contains([]api.Action{api.ActionUnblock, api.ActionRetry, api.ActionRollback, api.ActionUninstall, api.ActionSkip, api.ActionExtend}, signal.Action) {
		return signal, fmt.Errorf("unknown action %q: use unblock, retry, rollback, uninstall, skip or extend", oneLine(string(signal.Action), 40))
	}
	return signal, nil
}

// clause is oneLine for a message whose lines are sentences.
func clause(text string, limit int) string {
	return oneLine(strings.ReplaceAll(text, "\n", "; "), limit)
}

func oneLine(text string, limit int) string {
	return protocol.OneLine(text, limit)
}
