package marker

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/testing/testtemporal"
)

func writesMarkers(ctx workflow.Context) error {
	workflow.GetVersion(ctx, "another kind of marker", workflow.DefaultVersion, 1)
	for _, entry := range []string{"first", "second"} {
		workflow.SideEffectWithOptions(ctx, workflow.SideEffectOptions{Summary: "summary"}, func(workflow.Context) any { return entry })
	}
	return nil
}

func TestWhatTheSDKWritesAsASideEffectIsReadAndNothingElse(t *testing.T) {
	server, err := testtemporal.Start(testtemporal.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	defer func() { require.NoError(t, server.Stop()) }()
	w := worker.New(server.Client(), "queue", worker.Options{})
	w.RegisterWorkflow(writesMarkers)
	require.NoError(t, w.Start())
	defer w.Stop()
	run, err := server.Client().ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: "queue"}, writesMarkers)
	require.NoError(t, err)

	var entries []string
	for events := server.Client().GetWorkflowHistory(t.Context(), run.GetID(), "", true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		entry, found, err := SideEffect[string](event)
		require.NoError(t, err)
		if found {
			entries = append(entries, entry)
		}
	}
	require.Equal(t, []string{"first", "second"}, entries)
}
