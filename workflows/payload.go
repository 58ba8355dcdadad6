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
	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxPayload bounds an order in bytes, and maxName a name in it.
const maxPayload, maxName = 64 << 10, 320

var (
	// wordOrName leaves out the marks that a sentence puts around a name.
	wordOrName = regexp.MustCompile(`[[:alnum:]](?:[\w./-]*[[:alnum:]])?`)
	namesWave  = regexp.MustCompile(`(?i)\bwaves?\W*\d`)
)

var errNoObject = errors.New(`its data must be empty, or one JSON object such as {"release": "api"}`)

// jsonOf returns a signal's data, which may be anything if it is not JSON.
func jsonOf(raw converter.RawValue) (payload json.RawMessage) {
	if converter.GetDefaultDataConverter().FromPayload(raw.Payload(), &payload) != nil {
		return json.RawMessage("?")
	}
	return payload
}

// readSignal reads what a person may type: nothing, an object, or a reason of several words.
// isName reports whether a word names a release or a cluster of the run.
func readSignal(kind model.OrderKind, payload json.RawMessage, isName func(string) bool) (signal api.Signal, err error) {
	switch payload = bytes.TrimSpace(payload); {
	case len(payload) > maxPayload:
		err = fmt.Errorf("its data is larger than the limit of %d KiB", maxPayload>>10)
	case bytes.HasPrefix(payload, []byte(`"`)):
		signal.Reason, err = readReason(kind, payload, isName)
	case len(payload) > 0:
		signal, err = readFields(kind, payload)
	}
	if err != nil {
		return signal, err
	}
	return completed(signal)
}

func readReason(kind model.OrderKind, payload json.RawMessage, isName func(string) bool) (reason string, err error) {
	//workflowcheck:ignore Decoding a string is deterministic.
	if json.Unmarshal(payload, &reason) != nil {
		return "", errNoObject
	}
	words := strings.FieldsFunc(reason, func(r rune) bool { return strings.ContainsRune(" \t\r\n,;='", r) })
	switch {
	case strings.ContainsAny(reason, `{[\"`):
		return "", errors.New("its data is JSON inside a string: leave the outer quotes and the backslashes out")
	case slices.Contains(kind.Fields, "wave") && namesWave.MatchString(reason):
		return "", fmt.Errorf(`%q may name a wave: write {"wave": NUMBER} or {"reason": "TEXT"}`, protocol.OneLine(reason, 40))
	case len(words) == 1 || slices.ContainsFunc(slices.Concat(words, wordOrName.FindAllString(reason, -1), wordOrName.FindAllString(strings.ToLower(reason), -1)), isName):
		return "", fmt.Errorf(`%q may be a name or a reason: write {"release": "NAME"} or {"reason": "TEXT"}`, protocol.OneLine(reason, 40))
	}
	return reason, nil
}

func readFields(kind model.OrderKind, payload json.RawMessage) (signal api.Signal, err error) {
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
		case field == "action" && signal.Action == api.ActionUnblock: // It is the default.
		case !slices.Contains(kind.Fields, field):
			return signal, fmt.Errorf("it takes no %q, only %s", protocol.OneLine(key, 40), strings.Join(kind.Fields, ", "))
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
	//workflowcheck:ignore Cleaning a text is deterministic.
	signal.Reason, signal.By = protocol.Brief(plaintext.Clean(signal.Reason)), protocol.Brief(plaintext.Clean(signal.By))
	if signal.Action != api.ActionUnblock && !slices.ContainsFunc(actions, func(a action) bool { return a.name == signal.Action }) {
		return signal, fmt.Errorf("unknown action %q: use unblock, retry, rollback, uninstall, skip, extend or stop-hooks", protocol.OneLine(string(signal.Action), 40))
	}
	return signal, nil
}
