package activities

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// firstNote is how long a step must have taken before its workflow is told why.
	firstNote = 2 * time.Second
	// handOver is how long a step may go on once its worker is stopping.
	handOver = 2 * time.Second
)

// attempt keeps one attempt's heartbeat going, and with it the clocks that outlive the attempt.
type attempt struct {
	*activities
	tenant
	// grant is nil without a policy.
	grant  *grant.Grant
	call   protocol.Call
	policy protocol.Policy
	// clock is Temporal's, which all workers share. started and heard are by it, as are the times in progress.
	clock   clock
	started time.Time
	end     func()
	cancel  context.CancelCauseFunc

	mu       sync.Mutex
	progress protocol.Progress
	// waited says that the attempt has reported a wait.
	waited bool
	// heard is when the attempt began or last reported.
	heard time.Time
}

func (a *activities) begin(ctx context.Context, policy protocol.Policy, call protocol.Call) (context.Context, *attempt) {
	info := activity.GetInfo(ctx)
	call.Step = cmp.Or(call.Step, info.ActivityType.Name)
	call.RetryFor = cmp.Or(call.RetryFor, api.Duration(policy.RetryFor(call.Release)))
	t := &attempt{activities: a, tenant: a.unadmitted, call: call, policy: policy}
	t.clock, t.started, t.heard = clockAt(info.StartedTime), info.StartedTime, info.StartedTime
	t.progress = protocol.Progress{Step: call.Step, Queued: api.Duration(info.StartedTime.Sub(info.ScheduledTime))}
	if activity.HasHeartbeatDetails(ctx) {
		_ = activity.GetHeartbeatDetails(ctx, &t.progress)  // Without them the clocks only start again.
		t.progress.Step, t.progress.Output = call.Step, nil // A hook's log is read anew.
	}
	ctx, t.cancel = context.WithCancelCause(context.WithValue(ctx, attemptKey{}, t))
	cancel := func() { t.cancel(nil) }
	// A step that is cancelled still waits for the write that it has sent.
	alive, ended := context.WithCancel(context.WithoutCancel(ctx))
	a.running.Add(1)
	t.end = func() { cancel(); ended(); a.running.Add(-1) }
	go t.beat(alive, cancel)
	return ctx, t
}

type attemptKey struct{}

// attemptOf takes a context that has come from begin.
func attemptOf(ctx context.Context) *attempt { return ctx.Value(attemptKey{}).(*attempt) }

// moveOn shows another step, which shares this one's round trip.
func (t *attempt) moveOn(step string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.Step, t.progress.Message, t.progress.Waits, t.progress.FaultSince = step, "", false, time.Time{}
}

// beat sends no heartbeat for a quick step, and fewer when hundreds wait.
func (t *attempt) beat(ctx context.Context, cancel func()) {
	stopping := activity.GetWorkerStopChannel(ctx)
	for {
		pause := min(max(time.Second, time.Duration(t.running.Load())*10*time.Millisecond), 3*time.Second)
		select {
		case <-ctx.Done():
			return
		case <-stopping:
			stopping = nil
			time.AfterFunc(handOver, cancel)
		case <-time.After(pause):
			t.publish(ctx)
		}
	}
}

// publish records the progress, and tells the workflow of a message that has
// lasted. Notes grow rarer, since each adds to two histories.
func (t *attempt) publish(ctx context.Context) {
	t.mu.Lock()
	p, now := &t.progress, t.clock.now()
	lasted := now.Sub(t.started) >= firstNote || !p.FaultSince.IsZero() && now.Sub(p.FaultSince) >= firstNote
	tell := lasted && p.Message != p.Noted && now.After(p.NextNote) && t.call.Release.Name != ""
	if tell {
		p.Noted, p.NextNote = p.Message, now.Add(time.Second<<min(p.Notes, 9))
		p.Notes++
	}
	progress := *p
	t.mu.Unlock()

	activity.RecordHeartbeat(ctx, progress)
	if tell {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		execution := activity.GetInfo(ctx).WorkflowExecution
		// A lost note only leaves the Web UI behind.
		_ = t.config.Client.SignalWorkflow(ctx, execution.ID, execution.RunID, string(protocol.NoteSignal),
			protocol.Note{Phase: progress.Phase(), Step: progress.Step, Message: progress.Message, Waits: progress.Waits, Retrying: !progress.FaultSince.IsZero()})
	}
}

// report takes a step's word that it reaches the cluster and is waiting.
func (t *attempt) report(message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := &t.progress
	p.Lost, p.FaultSince, p.DoubtSince, p.Faults = t.lost(), time.Time{}, time.Time{}, 0
	p.Message, p.Waits, t.waited, t.heard = redact.Clip(message), true, true, t.clock.now()
}

// slow names a wait that proves nothing, and so leaves the faults so far in place.
func (t *attempt) slow(message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := &t.progress; p.FaultSince.IsZero() {
		p.Message, p.Waits = redact.Clip(message), true
	}
}

func (t *attempt) warn(text string) { t.remark(protocol.Remarks{Warnings: []string{text}}) }

// remark adds to the step's remarks, and returns them all. Objects are written side by side, so only sorting gives them an order.
func (t *attempt) remark(more protocol.Remarks) protocol.Remarks {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.Add(more)
	return protocol.Remarks{Warnings: slices.Sorted(slices.Values(t.progress.Warnings)), Output: t.progress.Output}
}

func (t *attempt) measure(ctx context.Context, step string) {
	metrics, took := activity.GetMetricsHandler(ctx), t.clock.now().Sub(t.started)
	metrics.Timer("helmflow_step_duration").Record(took)
	t.mu.Lock()
	defer t.mu.Unlock()
	if step == protocol.AcquireLock.Name && t.waited {
		metrics.Timer("helmflow_lock_wait").Record(took)
	}
}
