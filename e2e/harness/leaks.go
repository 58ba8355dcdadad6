package harness

import (
	"bytes"
	"encoding/base64"
	"regexp"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/proto"

	"github.com/helmflow/helmflow/internal/run/outcome"
)

// Marker is part of every secret that a test plants.
const Marker = "Mk7Qz9Marker"

// DumpTemporal returns every workflow's history, memo, search attributes, heartbeats and last
// failures. Payloads lie in it as they are, as JSON.
func (e *Env) DumpTemporal(c client.Client) (dump []byte) {
	ctx := e.T.Context()
	add := func(message proto.Message, err error) {
		e.Check(err)
		dump, err = proto.MarshalOptions{}.MarshalAppend(dump, message)
		e.Check(err)
	}
	workflows, err := outcome.List(ctx, c, "", 0, nil)
	e.Check(err)
	for _, info := range workflows {
		id, run := info.GetExecution().GetWorkflowId(), info.GetExecution().GetRunId()
		add(c.DescribeWorkflowExecution(ctx, id, run))
		for events := c.GetWorkflowHistory(ctx, id, run, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			add(events.Next())
		}
	}
	return dump
}

var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{16,}`)

// FindMarker returns the marker in its surroundings, also from under any layers of base64.
func FindMarker(data []byte) []byte {
	if i := bytes.Index(data, []byte(Marker)); i >= 0 {
		return data[max(0, i-200):min(len(data), i+100)]
	}
	for _, run := range base64Run.FindAll(data, -1) {
		for shift := range 4 {
			decoded, _ := base64.RawStdEncoding.AppendDecode(nil, run[shift:]) // It returns what precedes a bad end.
			if found := FindMarker(decoded); found != nil {
				return found
			}
		}
	}
	return nil
}
