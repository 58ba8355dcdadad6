package workflows

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestWhoGetsAMessage(t *testing.T) {
	failure := &protocol.Incident{Events: []api.Event{api.EventFailed}}
	last := func(event api.Event, tracked protocol.Tracked, troubles int) protocol.Message {
		return protocol.Message{News: protocol.News{Event: event, Last: true, Troubles: make([]protocol.Trouble, troubles)}, Tracked: tracked}
	}
	success, mended, again := last(api.EventSucceeded, protocol.Tracked{}, 0), last(api.EventSucceeded, protocol.Tracked{Mends: failure}, 0), last(api.EventFailed, protocol.Tracked{Repeats: failure}, 1)
	for name, c := range map[string]struct {
		kind        protocol.Kind
		event       api.Event
		message     protocol.Message
		sent, wants bool
	}{
		"a success is none of its events":         {kind: protocol.KindSlack, event: api.EventFailed, message: success},
		"the end of its incident":                 {kind: protocol.KindSlack, event: api.EventFailed, message: mended, wants: true},
		"the end of another's":                    {kind: protocol.KindSlack, event: api.EventApproval, message: mended},
		"people hear of a failure once":           {kind: protocol.KindSlack, event: api.EventFailed, message: again},
		"unless they have heard of the run":       {kind: protocol.KindSlack, event: api.EventFailed, message: again, sent: true, wants: true},
		"a program hears of every run":            {kind: protocol.KindWebhook, event: api.EventFailed, message: again, wants: true},
		"a commit's status never stays pending":   {kind: protocol.KindGitHub, event: api.EventStarted, message: success, sent: true, wants: true},
		"no drift is no news":                     {kind: protocol.KindWebhook, event: api.EventDrift, message: last(api.EventDrift, protocol.Tracked{}, 0)},
		"nor is the same drift, even to programs": {kind: protocol.KindWebhook, event: api.EventDrift, message: last(api.EventDrift, protocol.Tracked{Repeats: failure}, 1)},
		"drift has no commit":                     {kind: protocol.KindGitLab, event: api.EventDrift, message: last(api.EventDrift, protocol.Tracked{}, 1)},
	} {
		require.Equal(t, c.wants, wants(protocol.Listener{Kind: c.kind, Events: []api.Event{c.event}}, c.message, c.sent), name)
	}
}
