package control

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"
)

// polls answers each request for a history with the next list of events, and in the end with the last.
type polls struct {
	client.Client
	answers []events
}

func (p *polls) GetWorkflowHistory(context.Context, string, string, bool, enums.HistoryEventFilterType) client.HistoryEventIterator {
	answer := &poll{p.answers[0]}
	p.answers = p.answers[min(1, len(p.answers)-1):]
	return answer
}

type poll struct{ left events }

func (p *poll) HasNext() bool { return len(p.left) > 0 }

func (p *poll) Next() (*historypb.HistoryEvent, error) {
	next := p.left[0]
	p.left = p.left[1:]
	return next, nil
}

// The server appends a workflow task that is being retried, or that an Update has asked for, to the stored events.
func TestAFollowerSeesAnEventThatTakesTheIDOfAnUnstoredTask(t *testing.T) {
	started := &historypb.HistoryEvent{EventId: 1, EventType: enums.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED}
	unstored := &historypb.HistoryEvent{EventId: 2, EventType: enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED}
	ended := &historypb.HistoryEvent{EventId: 2, EventType: enums.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED}
	c := &Client{Temporal: &polls{answers: []events{{started, unstored}, {started, ended}}}}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var got events
	require.NoError(t, c.history(ctx, "run", "", true, func(event *historypb.HistoryEvent) error {
		got = append(got, event)
		return nil
	}))
	require.Equal(t, events{started, unstored, ended}, got)
}
