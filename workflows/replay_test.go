package workflows

import (
	"compress/gzip"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

// The histories are those of real runs; docs/contributing.md says how to add one.
// One that no longer replays stands for open runs that a new worker would break.
func TestRecordedHistoriesStillReplay(t *testing.T) {
	for _, path := range recorded(t, "*") {
		t.Run(strings.TrimPrefix(path, "testdata/"), func(t *testing.T) {
			history := load(t, path)
			replayer, err := worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{DisableDeadlockDetection: true})
			require.NoError(t, err)
			Register(replayer)
			started := history.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes()
			require.NoError(t, replayer.ReplayWorkflowHistoryWithOptions(sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler)), history,
				worker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: started.GetWorkflowId(), RunID: started.GetOriginalExecutionRunId()}}))
		})
	}
}

// The names in these two tests are spelt out: they are what is stored, whatever the code calls them.
func TestTheFirstHistoriesHaveEveryWorkflowActivityAndSignal(t *testing.T) {
	require.ElementsMatch(t, []string{
		"helmflow.Stack", "helmflow.Rollout", "helmflow.Release", "helmflow.Rollback", "helmflow.Uninstall", "helmflow.Repair", "helmflow.Inspect", "helmflow.Upload", "helmflow.Drift",
		"fetch chart", "acquire lock", "install CRDs", "record pending", "hook", "clean up hooks", "apply", "wait", "record status", "delete objects", "delete records", "correct drift", "unlock",
		"find unchanged", "announce run", "meet holder", "await release", "find worker", "inspect", "upload", "check drift",
		"cancel", "force-remediate", "approve", "internal-progress", "internal-yield", "internal-overtake",
	}, namesIn(t, "v1"))
}

func TestTheSecondHistoriesHaveSoaksChangeControlAndFleets(t *testing.T) {
	require.Subset(t, namesIn(t, "v2"), []string{
		"helmflow.Soak", "helmflow.Notify",
		"await stack", "heed freezes and windows", "preview", "track incident", "notify",
		"find unverified", "sample", "record verdict", "find rejected", "record rejection", "find earlier runs", "find what to undo",
		"pause", "resume", "internal-answer", "internal-hand-over", "internal-order", "internal-news", "internal-consent",
	})
}

// namesIn returns the workflows, activities and signals of a release's histories.
func namesIn(t *testing.T, version string) []string {
	seen := map[string]bool{}
	for _, path := range recorded(t, version) {
		for _, event := range load(t, path).GetEvents() {
			seen[event.GetWorkflowExecutionStartedEventAttributes().GetWorkflowType().GetName()] = true
			seen[event.GetActivityTaskScheduledEventAttributes().GetActivityType().GetName()] = true
			seen[event.GetWorkflowExecutionSignaledEventAttributes().GetSignalName()] = true
		}
	}
	delete(seen, "")
	return slices.Collect(maps.Keys(seen))
}

func recorded(t *testing.T, version string) []string {
	paths, err := filepath.Glob(filepath.Join("testdata", version, "*.json.gz"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	return paths
}

func load(t *testing.T, path string) *historypb.History {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	unpacked, err := gzip.NewReader(file)
	require.NoError(t, err)
	history, err := client.HistoryFromJSON(unpacked, client.HistoryJSONOptions{})
	require.NoError(t, err)
	return history
}
