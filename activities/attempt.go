package activities

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

const (
	// maxMessage bounds a message in a history. It is cut after masking, never before.
	maxMessage = 4000
	// firstNote is how long a step must have taken before its workflow is told why.
	firstNote = 2 * time.Second
	// handOver is how long a step may go on once its worker is stopping.
	handOver = 2 * time.Second
)

// add registers an activity that is retried until it succeeds.
func add[In, Out any](registry worker.ActivityRegistry, a *activities, name protocol.Activity[In, Out], do func(context.Context, In) (Out, error)) {
	registry.RegisterActivityWithOptions(func(ctx context.Context, in In) (Out, error) {
		ctx, attempt := a.begin(ctx, protocol.Call{Step: name.Name})
		defer attempt.end()
		return do(ctx, in)
	}, activity.RegisterOptions{Name: name.Name})
}

// addStep registers a step of a release, whose errors are masked and classified.
func addStep[In protocol.StepInput, Out any](registry worker.ActivityRegistry, a *activities, name protocol.Activity[In, Out], do func(context.Context, *steps.Attempt, In) (Out, error)) {
	registry.RegisterActivityWithOptions(func(ctx context.Context, in In) (out Out, err error) {
		call := in.Common()
		ctx, attempt := a.begin(ctx, call)
		defer attempt.end()
		defer attempt.measure(ctx, name.Name)
		step, err := a.step(ctx, call, ready.Wait{Deadline: attempt.deadline(), Report: attempt.report, Slow: attempt.slow})
		if err != nil {
			return out, attempt.fail(ctx, err, err.Error())
		}
		ctx = warn.To(ctx, func(text string) { attempt.warn(step.Mask(text)) })
		err = fault.Catch(func() (err error) { out, err = do(ctx, step, in); return err })
		if remarked, ok := any(&out).(protocol.Remarked); ok {
			*remarked.Remarked() = attempt.remark(*remarked.Remarked())
		}
		if step.End(err); err != nil {
			err = attempt.fail(ctx, err, step.Mask(err.Error()))
		}
		return out, err
	}, activity.RegisterOptions{Name: name.Name})
}

func (a *activities) step(ctx context.Context, call protocol.Call, wait ready.Wait) (*steps.Attempt, error) {
	owner, err := a.owner(ctx, call.Run)
	if err != nil {
		return nil, err
	}
	return a.sessions.Begin(ctx, call, owner, wait)
}

func (a *activities) inspection(ctx context.Context, call protocol.Call) (*inspect.Inspection, error) {
	owner, err := a.owner(ctx, call.Run)
	if err != nil {
		return nil, err
	}
	return inspect.Open(ctx, a.engine, call, owner)
}

// attempt keeps one attempt's heartbeat going, and with it the clocks that outlive the attempt.
type attempt struct {
	*activities
	call protocol.Call
	// clock is Temporal's, which all workers share. started and heard are by it, as are the times in progress.
	clock   clock
	started time.Time
	end     func()

	mu       sync.Mutex
	progress protocol.Progress
	// waited says that the attempt has reported a wait.
	waited bool
	// heard is when the attempt began or last reported.
	heard time.Time
}

func (a *activities) begin(ctx context.Context, call protocol.Call) (context.Context, *attempt) {
	info := activity.GetInfo(ctx)
	t := &attempt{activities: a, call: call, clock: clockAt(info.StartedTime), started: info.StartedTime, heard: info.StartedTime}
	t.progress = protocol.Progress{Step: call.Step, Queued: api.Duration(info.StartedTime.Sub(info.ScheduledTime))}
	if activity.HasHeartbeatDetails(ctx) {
		_ = activity.GetHeartbeatDetails(ctx, &t.progress)  // Without them the clocks only start again.
		t.progress.Step, t.progress.Output = call.Step, nil // A hook's log is read anew.
	}
	ctx, cancel := context.WithCancel(context.WithValue(ctx, attemptKey{}, t))
	a.running.Add(1)
	t.end = func() { cancel(); a.running.Add(-1) }
	go t.beat(ctx, cancel)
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
		_ = t.config.Client.SignalWorkflow(ctx, execution.ID, execution.RunID, protocol.NoteSignal,
			protocol.Note{Phase: progress.Phase(), Step: progress.Step, Message: progress.Message, Waits: progress.Waits, Retrying: !progress.FaultSince.IsZero()})
	}
}

// report takes a step's word that it reaches the cluster and is waiting.
func (t *attempt) report(message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := &t.progress
	p.Lost, p.FaultSince, p.DoubtSince, p.Faults = t.lost(), time.Time{}, time.Time{}, 0
	p.Message, p.Waits, t.waited, t.heard = clip(message), true, true, t.clock.now()
}

// slow names a wait that proves nothing, and so leaves the faults so far in place.
func (t *attempt) slow(message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := &t.progress; p.FaultSince.IsZero() {
		p.Message, p.Waits = clip(message), true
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

// clip keeps both ends of a long message: a template error has its cause last.
func clip(message string) string {
	if len(message) > maxMessage {
		message = message[:maxMessage*2/3] + " […] " + message[len(message)-maxMessage/3:]
	}
	return strings.ToValidUTF8(message, "")
}
