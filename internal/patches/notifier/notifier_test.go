package notifier

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.temporal.io/server/common/clock"
	"go.temporal.io/server/common/definition"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/namespace"
	"go.temporal.io/server/service/history/events"
)

// heardLate returns what a long poll hears if it looks only after the third event of its workflow.
func heardLate(t *testing.T, n events.Notifier) int64 {
	t.Helper()
	n.Start()
	defer n.Stop()
	workflow := definition.NewWorkflowKey("namespace", "workflow", "run")
	id, watcher, err := n.WatchHistoryEvent(workflow)
	require.NoError(t, err)
	for next := range int64(3) {
		n.NotifyNewHistoryEvent(&events.Notification{ID: workflow, NextEventID: next + 1})
	}
	n.NotifyNewHistoryEvent(&events.Notification{ID: definition.NewWorkflowKey("namespace", "other", "run"), NextEventID: 9})
	synctest.Wait()
	require.NoError(t, n.UnwatchHistoryEvent(workflow, id))
	return (<-watcher).NextEventID
}

func TestASlowLongPollStillHearsOfAWorkflowsLastEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours := New()
		require.EqualValues(t, 3, heardLate(t, ours))
		require.Empty(t, ours.(*notifier).watchers)

		theirs := events.NewNotifier(clock.NewRealTimeSource(), metrics.NoopMetricsHandler, func(namespace.ID, string) int32 { return 1 })
		require.EqualValues(t, 1, heardLate(t, theirs), "Temporal's own has been mended: remove this patch")
	})
}
