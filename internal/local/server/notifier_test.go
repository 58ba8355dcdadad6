package server

import (
	"testing"

	"go.temporal.io/server/common/definition"
	"go.temporal.io/server/service/history/events"
)

func TestASlowLongPollStillHearsOfAWorkflowsLastEvent(t *testing.T) {
	n, workflow := newNotifier(), definition.NewWorkflowKey("namespace", "workflow", "run")
	id, watcher, err := n.WatchHistoryEvent(workflow)
	check(t, err)
	for next := range int64(4) {
		n.NotifyNewHistoryEvent(&events.Notification{ID: workflow, NextEventID: next})
	}
	n.NotifyNewHistoryEvent(&events.Notification{ID: definition.NewWorkflowKey("namespace", "other", "run"), NextEventID: 9})
	if got := (<-watcher).NextEventID; got != 3 {
		t.Errorf("heard of event %d", got)
	}
	check(t, n.UnwatchHistoryEvent(workflow, id))
	if left := n.(*notifier).watchers; len(left) > 0 {
		t.Errorf("still watching %v", left)
	}
}
