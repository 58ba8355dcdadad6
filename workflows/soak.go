package workflows

import (
	"cmp"
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// soakHistory is where a Soak continues as new. A round adds 12 events.
	soakHistory, soakHistorySize = 3000, 8 << 20
	// A Soak tells its parent of its samples timedNotes times, and of new verdicts until it has told maxSoakNotes times in all.
	timedNotes, maxSoakNotes = 15, 30
)

// soakWorkflow samples until there is a verdict. Between samples it is only a timer, and so takes no worker's slot.
func soakWorkflow(ctx workflow.Context, in protocol.SoakInput) (protocol.SoakState, error) {
	r, info := newRounds(in.Trial, &in.State), workflow.GetInfo(ctx)
	onInternal(ctx, protocol.NoteSignal, func(protocol.Note) {}) // Followers read those in the heartbeat.
	for r.Verdict == "" {
		if info.GetCurrentHistoryLength() > soakHistory || info.GetCurrentHistorySize() > soakHistorySize {
			return in.State, workflow.NewContinueAsNewError(ctx, protocol.SoakWorkflow, in)
		}
		round, began := r.next(), workflow.Now(ctx)
		if err := workflow.Sleep(ctx, time.Duration(round.pause)); err != nil {
			return in.State, err
		}
		taken, err := execute(ctx, protocol.TakeSamples, "", protocol.SampleInput{
			Call: in.Call, Wave: r.Wave, Subjects: r.Subjects, Checks: round.checks, Restarts: r.Restarts,
		})
		if err != nil {
			return in.State, err
		}
		now := workflow.Now(ctx)
		turned := r.take(round, now.Sub(began), taken)
		progress := r.progress(now)
		workflow.SetCurrentDetails(ctx, soakPage(r, progress))
		_ = workflow.UpsertMemo(ctx, map[string]any{protocol.MemoSamples: progress}) // Fails only on an empty memo.
		if parent := info.ParentWorkflowExecution; parent != nil && r.Verdict == "" && r.Notes < maxSoakNotes && (turned || now.After(r.NextNote)) {
			r.Notes, r.NextNote = r.Notes+1, now.Add(time.Duration(r.For/timedNotes))
			workflow.SignalExternalWorkflow(ctx, parent.ID, "", protocol.NoteSignal, protocol.Note{Phase: api.PhaseProgressing, Step: protocol.SoakStep, Message: progress, Waits: true})
		}
	}
	return in.State, nil
}

func soakPage(r rounds, progress string) string {
	p := page{headline: "Soak of " + r.For.String(), notice: progress, columns: []string{"Check", "Verdict", "Last sample"}, ended: true}
	for i, lane := range r.Lanes {
		p.rows = append(p.rows, []string{cmp.Or(r.paces[i].Check, "health"), string(lane.Last.Verdict), lane.Last.Text})
	}
	return p.markdown()
}

// trial sees one soak through, for a release or for a Stack.
type trial struct {
	protocol.SoakInput
	// ordered reports whether an order has come that ends it.
	ordered func() bool
	show    func(protocol.Note)
	// ways says what a person can do about a pause.
	ways string
	// stalled says that it waits for a person. Whoever resumes it clears that.
	stalled bool
}

// run returns no phase if the soak has passed, and stopped if an order has ended it. It records only a pass and a failure.
func (t *trial) run(ctx workflow.Context) (end ending, stopped bool) {
	r := newRounds(t.Trial, &t.State)
	for {
		t.show(protocol.Note{Phase: api.PhaseProgressing, Step: protocol.SoakStep, Message: r.progress(workflow.Now(ctx)), Waits: true})
		switch stopped, err := t.sample(ctx); {
		case stopped:
			return ending{}, true
		case err != nil:
			end, _ = endingOf(err)
			return end.blameless(), false
		case r.Verdict == protocol.VerdictPass:
			return t.record(ctx, ""), false
		case r.Verdict == protocol.VerdictFail:
			end = ending{phase: api.PhaseFailed, reason: api.ReasonSoak, message: r.cause()}
			if then := t.record(ctx, end.message); then.phase != "" {
				end.phase, end.message = then.phase, end.message+"\nand then: "+then.message
			}
			return end, false
		}
		if end, stopped = t.awaitPerson(ctx, r.cause()); stopped || end.phase != "" {
			return end, stopped
		}
		r.resume()
	}
}

func (t *trial) sample(ctx workflow.Context) (stopped bool, _ error) {
	own := workflow.GetInfo(ctx).WorkflowExecution
	childCtx, stop := workflow.WithCancel(workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: fmt.Sprintf("soak/%s/%d", own.ID, workflow.Now(ctx).UnixMilli()), StaticSummary: "soak for " + t.Trial.For.String(),
	}))
	defer stop()
	in := t.SoakInput
	in.Call = policies[protocol.TakeSamples.Name].fill(in.Call)
	child := workflow.ExecuteChildWorkflow(childCtx, protocol.SoakWorkflow, in)
	if _ = workflow.Await(ctx, func() bool { return child.IsReady() || t.ordered() }); !child.IsReady() { // The context is never cancelled.
		return true, nil
	}
	var state protocol.SoakState
	err := child.Get(ctx, &state)
	if err == nil {
		t.State = state
	}
	return false, err
}

func (t *trial) awaitPerson(ctx workflow.Context, cause string) (end ending, stopped bool) {
	timeout := t.Call.Release.WithDefaults().PauseTimeout
	until := workflow.Now(ctx).Add(time.Duration(timeout)).UTC().Format(time.RFC3339)
	t.stalled = true
	defer func() { t.stalled = false }()
	t.show(protocol.Note{Phase: api.PhasePaused, Step: protocol.SoakStep, Waits: true, Message: fmt.Sprintf(
		"%s\npaused until %s: helmflow resume %s, or %s", cause, until, t.Call.Run.ID, t.ways)})
	if answered, _ := workflow.AwaitWithTimeout(ctx, time.Duration(timeout), func() bool { return !t.stalled || t.ordered() }); !answered { // The context is never cancelled.
		return ending{phase: api.PhaseInterrupted, message: cause + "\nnobody ended the pause within " + timeout.String() + "; the next run soaks it again"}, false
	}
	return ending{}, t.ordered()
}

// record returns no phase if the verdict is on record.
func (t *trial) record(ctx workflow.Context, rejection string) ending {
	_, err := execute(ctx, protocol.RecordVerdict, "", protocol.VerdictInput{
		Call: policies[protocol.RecordVerdict.Name].fill(t.Call), Wave: t.Trial.Wave, Subjects: t.Trial.Subjects, Rejection: rejection,
	})
	end, _ := endingOf(err)
	return end.blameless()
}

// blameless is for the error of a soak's own work, such as a missing right. No check has said no, so no policy may act.
func (e ending) blameless() ending {
	if e.phase == api.PhaseFailed {
		e.phase, e.reason = api.PhaseInterrupted, ""
	}
	return e
}
