package harness

import (
	"bytes"
	"compress/gzip"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/internal/run/outcome"
)

var recordInto string

// AddRecordFlag gives a package's tests the flag -record.
func AddRecordFlag() {
	flag.StringVar(&recordInto, "record", "", "save histories for the replay test in this folder of workflows/testdata")
}

// identity names the machine that recorded a history.
var identity = regexp.MustCompile(`"(identity|name)":\s*"[^"]*(@|:[0-9a-f]{8}-)[^"]*"`)

// SaveLocalHistories is SaveHistories for the state directory's Temporal.
func (e *Env) SaveLocalHistories(scenario string) {
	if recordInto != "" {
		e.SaveHistories(e.LocalTemporal(), scenario)
	}
}

// SaveHistories saves every history that a Temporal has, if -record is given.
func (e *Env) SaveHistories(c client.Client, scenario string) {
	if recordInto == "" {
		return
	}
	ctx := context.WithoutCancel(e.T.Context()) // This may run as a test's clean-up.
	all, err := outcome.List(ctx, c, "", 0, nil)
	e.Check(err)
	folder := filepath.Join(Root(), "workflows", "testdata", recordInto)
	e.Check(os.MkdirAll(folder, 0o755))
	for i, info := range all {
		var history historypb.History
		for events := c.GetWorkflowHistory(ctx, info.GetExecution().GetWorkflowId(), info.GetExecution().GetRunId(), false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			event, err := events.Next()
			e.Check(err)
			history.Events = append(history.Events, event)
		}
		text, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(&history)
		e.Check(err)
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, err = packer.Write(identity.ReplaceAll(text, []byte(`"$1":"worker"`)))
		e.Check(err)
		e.Check(packer.Close())
		kind := strings.ToLower(strings.TrimPrefix(info.GetType().GetName(), "helmflow."))
		e.Check(os.WriteFile(filepath.Join(folder, fmt.Sprintf("%s.%d-%s.json.gz", scenario, i, kind)), packed.Bytes(), 0o644))
	}
}
