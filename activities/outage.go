package activities

import (
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
)

// usualSilence is more than a healthy wait lets pass between two reports.
const usualSilence = 6 * time.Second

// clock tells another machine's time, from one moment that is known on both.
type clock struct{ theirs, ours time.Time }

func clockAt(theirs time.Time) clock { return clock{theirs, time.Now()} }

func (c clock) now() time.Time { return c.theirs.Add(time.Since(c.ours)) }

// lost is the time that outages have cost the step: that of its failed attempts,
// and that of requests which hang instead of failing. It needs t.mu.
func (t *attempt) lost() api.Duration {
	lost := min(max(t.clock.now().Sub(t.heard)-usualSilence, 0), kube.RequestTimeout)
	if since := t.progress.FaultSince; !since.IsZero() && since.Before(t.started) {
		lost += t.started.Sub(since)
	}
	return t.progress.Lost + api.Duration(lost)
}

// deadline is by this machine's clock. The step's time starts when a worker first takes it, and stands
// still during outages, when a rollout cannot progress either.
func (t *attempt) deadline() func() time.Time {
	if t.call.Deadline.IsZero() {
		return nil
	}
	return func() time.Time {
		t.mu.Lock()
		defer t.mu.Unlock()
		return time.Now().Add(t.call.Deadline.Sub(t.clock.now()) + time.Duration(t.progress.Queued+t.lost()))
	}
}
