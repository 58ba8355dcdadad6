package activities

import (
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
)

// usualSilence is more than a healthy wait lets pass between two reports.
const usualSilence = 6 * time.Second

// lost is the time that outages have cost the step: that of its failed attempts,
// and that of requests which hang instead of failing. It needs t.mu.
func (t *attempt) lost() api.Duration {
	lost := min(max(time.Since(t.heard)-usualSilence, 0), kube.RequestTimeout)
	if since := t.progress.FaultSince; !since.IsZero() && since.Before(t.started) {
		lost += t.started.Sub(since)
	}
	return t.progress.Lost + api.Duration(lost)
}

// deadline stops the clock during outages, when a rollout cannot progress either.
func (t *attempt) deadline() func() time.Time {
	if t.call.Deadline.IsZero() {
		return nil
	}
	return func() time.Time {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.call.Deadline.Add(time.Duration(t.lost()))
	}
}
