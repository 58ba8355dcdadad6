package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	defaultApprovalTimeout = 24 * time.Hour
	// approvalRepeatWindow is how long an approval that names no wave counts as the last one sent twice.
	approvalRepeatWindow = 5 * time.Second
)

// awaitApproval shows what a wave would do, and returns once that is approved and still true. A wave that was approved ahead of time shows nothing.
func (r *rollout) awaitApproval(ctx workflow.Context, wave protocol.Wave) (stop *ending) {
	defer func() {
		if stop == nil && r.Asking != nil {
			r.begin(ctx, wave)
		}
		if stop != &historyFull {
			r.Asking = nil
		}
	}()
	if !revised(ctx) || r.approved[wave.Number] && r.Asking == nil {
		return cmp.Or(r.awaitAnswer(ctx, wave), r.rejection(wave))
	}
	for !r.moot(wave) {
		if r.Asking != nil && !r.approved[wave.Number] {
			if stop = r.awaitAnswer(ctx, wave); stop != nil {
				return stop
			}
			continue
		}
		seen := r.preview(ctx, wave)
		switch approved := r.approved[wave.Number]; {
		case r.moot(wave):
		case seen.hold.Ends(r.in.Restraint):
			for _, m := range r.open(wave) {
				m.Reason = api.ReasonHeld
			}
			return &ending{phase: api.PhaseCancelled, message: fmt.Sprintf("wave %d may not start: %s", wave.Number, heldBy(seen.hold))}
		case approved && r.Asking == nil:
			r.publish(ctx, r.approval(wave))
			return nil
		case !approved && r.in.SkipUnchanged && len(seen.Changes) == 0:
			r.approved[wave.Number], r.Asking = true, seen.asking()
			return nil
		case !approved || !seen.within(r.Asking):
			r.ask(ctx, wave, seen)
		case seen.hold.Why == "":
			return nil
		default:
			r.awaitOpening(ctx, wave, seen)
		}
	}
	return r.rejection(wave)
}

// moot reports whether what a wave asks for will not be done, whatever an approver says.
func (r *rollout) moot(wave protocol.Wave) bool {
	return r.cancel != nil || r.Undoes != "" || r.rejection(wave) != nil || !slices.ContainsFunc(r.clusters, func(m *member) bool {
		return m.Wave == wave.Number && !m.Phase.Final() && r.asksFor(m)
	})
}

// asksFor is true of all a wave's clusters until it has begun.
func (r *rollout) asksFor(m *member) bool {
	if r.Asked == 0 || r.Asking == nil {
		return true
	}
	_, shown := r.Asking.Shown[m.Name]
	return shown
}

func (r *rollout) approval(wave protocol.Wave) string {
	if verdict, given := r.Verdicts[wave.Number]; given {
		return fmt.Sprintf("wave %d approved %s", wave.Number, protocol.Asker(verdict.Signal))
	}
	return fmt.Sprintf("wave %d has nothing to do, and needs no approval", wave.Number)
}

func (r *rollout) rejection(wave protocol.Wave) *ending {
	if verdict := r.Verdicts[wave.Number]; verdict.Name == api.SignalReject {
		return &ending{phase: api.PhaseCancelled, message: fmt.Sprintf("wave %d was rejected %s", wave.Number, protocol.Asker(verdict.Signal))}
	}
	return nil
}

// ask takes back any approval so far.
func (r *rollout) ask(ctx workflow.Context, wave protocol.Wave, seen wavePreview) {
	asking, summary := seen.asking(), fmt.Sprintf("waits for the approval of wave %d", wave.Number)
	if asking.Wave, asking.Preview = wave.Number, r.Asked+1; r.Asking != nil {
		asking.Preview = r.Asking.Preview + 1
	}
	if asking.Preview > 1 {
		summary = fmt.Sprintf("asks again for the approval of wave %d, which would now do something else", wave.Number)
	}
	r.approveBy = workflow.Now(ctx).Add(r.approvalTimeout())
	r.Asking, asking.Until, r.approved[wave.Number], r.notice = asking, r.approveBy, false, ""
	r.herald.tell(ctx, protocol.News{
		Event: api.EventApproval, Summary: summary, Approval: &asking.Approval, Next: fmt.Sprintf("helmflow approve %s, or helmflow reject %[1]s", r.in.Run.ID),
	})
}

func (r *rollout) approvalTimeout() time.Duration {
	return cmp.Or(time.Duration(r.in.ApprovalTimeout), defaultApprovalTimeout)
}

func (r *rollout) awaitAnswer(ctx workflow.Context, wave protocol.Wave) *ending {
	r.waiting = &wave
	defer func() { r.waiting = nil }()
	if r.approveBy.IsZero() {
		r.approveBy = workflow.Now(ctx).Add(r.approvalTimeout())
	}
	news := fmt.Sprintf("wave %d waits for approval until %s", wave.Number, r.approveBy.UTC().Format(time.RFC3339))
	if r.Asking != nil {
		entry := r.entry()
		if entry.Approval = &r.Asking.Approval; r.Asking.Preview > 1 {
			news += "; it asks again, as it would now do something that was not shown"
		}
		r.journal(ctx, fmt.Sprintf("what wave %d would do", wave.Number), entry)
	}
	r.outline(ctx, wave, news)
	index(ctx, r.in.Run, api.PhaseWaiting)
	answered := func() bool { return r.approved[wave.Number] || r.moot(wave) }
	inTime, _ := workflow.AwaitWithTimeout(ctx, r.approveBy.Sub(workflow.Now(ctx)), func() bool { return answered() || r.mayContinue() }) // The context is never cancelled.
	if inTime && !answered() {
		return &historyFull
	}
	if r.approveBy = (time.Time{}); !inTime {
		return &ending{phase: api.PhaseCancelled, message: fmt.Sprintf("wave %d was not approved within %s", wave.Number, r.approvalTimeout())}
	}
	index(ctx, r.in.Run, api.PhaseProgressing)
	return nil
}

// outline tells of a wave. Once that has begun, its clusters speak for themselves.
func (r *rollout) outline(ctx workflow.Context, wave protocol.Wave, news string) {
	for _, m := range r.open(wave) {
		if r.Asked == 0 {
			r.set(m, m.Phase, r.outlook(m))
		}
	}
	r.publish(ctx, news)
}

// awaitOpening keeps an approved wave here, and not in its Stacks, so that it is previewed once more when it may start.
func (r *rollout) awaitOpening(ctx workflow.Context, wave protocol.Wave, seen wavePreview) {
	r.publish(ctx, fmt.Sprintf("wave %d is approved, and waits: %s", wave.Number, heldBy(seen.hold)))
	index(ctx, r.in.Run, api.PhaseWaiting)
	stack := seen.held.stack
	stack.Restraint = r.in.Restraint
	in := stack.HoldInput(r.call(seen.held, protocol.FindHold.Name), func(int) bool { return true })
	in.Known = seen.hold
	outwait(ctx, stack.Cluster.Queue, in, func() bool { return r.moot(wave) || seen.held.Phase.Final() })
	index(ctx, r.in.Run, api.PhaseProgressing)
}

// waveOf returns the wave that an approval or a rejection is for.
func (r *rollout) waveOf(signal api.Signal) (int, error) {
	switch {
	case signal.Wave != 0 && !slices.ContainsFunc(r.in.Waves, func(w protocol.Wave) bool { return w.Number == signal.Wave && w.NeedsApproval }):
		return 0, fmt.Errorf("wave %d needs no approval", signal.Wave)
	case signal.Wave != 0:
		return signal.Wave, nil
	case r.waiting == nil && r.previewing == nil:
		return 0, errors.New("no wave waits for approval")
	}
	return cmp.Or(r.waiting, r.previewing).Number, nil
}

func (r *rollout) approve(ctx workflow.Context, sent namedSignal) (deed, error) {
	signal := sent.signal
	if signal.Wave == 0 && workflow.Now(ctx).Sub(r.approvedAt) < approvalRepeatWindow {
		return deed{answer: `it counts as the last approval sent twice; for the next wave, write {"wave": NUMBER}`}, nil
	}
	wave, err := r.waveOf(signal)
	switch {
	case err != nil:
		return deed{}, err
	case r.Verdicts[wave].Name == api.SignalReject:
		return deed{}, fmt.Errorf("wave %d has been rejected", wave)
	case r.approved[wave]:
		return deed{answer: fmt.Sprintf("wave %d has been approved already", wave), wave: wave}, nil
	case signal.Preview != 0 && (r.Asking == nil || r.Asking.Wave != wave || r.Asking.Preview != signal.Preview):
		return deed{}, fmt.Errorf("wave %d would now do something that was not shown: look again", wave)
	}
	d := deed{answer: fmt.Sprintf("wave %d may go on", wave), wave: wave}
	if r.Asking == nil || r.Asking.Wave != wave {
		d.answer += ", whatever it will do"
	}
	d.do = func(ctx workflow.Context) {
		r.approved[wave], r.approvedAt = true, workflow.Now(ctx)
		r.decide(wave, orderOf(ctx, sent, d, nil))
		if r.waiting != nil && r.waiting.Number != wave {
			r.publish(ctx, r.news)
		} else {
			r.publish(ctx, r.approval(protocol.Wave{Number: wave}))
		}
	}
	return d, nil
}

// rejectWave also takes an approval back, as long as the wave has not begun.
func (r *rollout) rejectWave(sent namedSignal) (deed, error) {
	if sent.signal.Wave == 0 && r.Asking != nil {
		sent.signal.Wave = r.Asking.Wave
	}
	wave, err := r.waveOf(sent.signal)
	switch now := r.in.Waves[max(r.Wave, 0)].Number; {
	case err != nil:
		return deed{}, err
	case r.Verdicts[wave].Name == api.SignalReject:
		return deed{answer: fmt.Sprintf("wave %d has been rejected already", wave), wave: wave}, nil
	case r.Undoing || wave < now || wave == now && r.approved[wave] && r.Asking == nil:
		return deed{}, fmt.Errorf("wave %d has begun: cancel stops it", wave)
	}
	d := deed{answer: fmt.Sprintf("the run ends before wave %d", wave), wave: wave}
	if r.Asked > 0 && wave == r.in.Waves[r.Wave].Number {
		d.answer = fmt.Sprintf("wave %d goes no further; what has started finishes", wave)
	}
	d.do = func(ctx workflow.Context) {
		r.approved[wave] = false
		r.decide(wave, orderOf(ctx, sent, d, nil))
	}
	return d, nil
}

func (r *rollout) decide(wave int, verdict api.Order) {
	if r.Verdicts == nil {
		r.Verdicts = map[int]api.Order{}
	}
	r.Verdicts[wave] = verdict
}
