package workflows

import (
	"compress/gzip"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

// The histories are those of real runs; docs/contributing.md says how to add one.
// One that no longer replays stands for open runs that a new worker would break.
func TestRecordedHistoriesStillReplay(t *testing.T) {
	for _, scenario := range []string{"success", "rollback", "cancel", "pause", "continue-as-new", "rollout", "uninstall"} {
		paths, err := filepath.Glob(filepath.Join("testdata", "*", scenario+".*.json.gz"))
		if err != nil || len(paths) == 0 {
			t.Errorf("there is no history of %s: %v", scenario, err)
		}
		for _, path := range paths {
			t.Run(strings.TrimPrefix(path, "testdata/"), func(t *testing.T) {
				if err := replay(path); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func replay(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	history, err := client.HistoryFromJSON(unpacked, client.HistoryJSONOptions{})
	if err != nil {
		return err
	}
	replayer, err := worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{DisableDeadlockDetection: true})
	if err != nil {
		return err
	}
	Register(replayer)
	started := history.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes()
	return replayer.ReplayWorkflowHistoryWithOptions(sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler)), history,
		worker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: started.GetWorkflowId(), RunID: started.GetOriginalExecutionRunId()}})
}
