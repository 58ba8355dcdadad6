// Package notifier replaces the part of Temporal that wakes the long polls on a workflow's history.
//
// Temporal's own drops a notification while the one before it is unread. When that was a quick
// workflow's last, a command would wait 20 s for a result that is already there.
package notifier

import (
	"strconv"
	"sync"

	"go.temporal.io/server/common/definition"
	"go.temporal.io/server/service/history/events"
)

type notifier struct {
	mu       sync.Mutex
	lastID   int
	watchers map[definition.WorkflowKey]map[string]chan *events.Notification
}

// New returns a notifier that drops the older notification instead: each describes the workflow's whole state.
func New() events.Notifier {
	return &notifier{watchers: map[definition.WorkflowKey]map[string]chan *events.Notification{}}
}

func (*notifier) Start() {}

func (*notifier) Stop() {}

func (n *notifier) NotifyNewHistoryEvent(event *events.Notification) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, watcher := range n.watchers[event.ID] {
		select {
		case <-watcher:
		default:
		}
		watcher <- event
	}
}

func (n *notifier) WatchHistoryEvent(workflow definition.WorkflowKey) (string, chan *events.Notification, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.watchers[workflow] == nil {
		n.watchers[workflow] = map[string]chan *events.Notification{}
	}
	n.lastID++
	id, watcher := strconv.Itoa(n.lastID), make(chan *events.Notification, 1)
	n.watchers[workflow][id] = watcher
	return id, watcher, nil
}

func (n *notifier) UnwatchHistoryEvent(workflow definition.WorkflowKey, id string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.watchers[workflow], id)
	if len(n.watchers[workflow]) == 0 {
		delete(n.watchers, workflow)
	}
	return nil
}
