package workflows

import (
	"cmp"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// gatherTime lets the clusters that wake together ask together.
const gatherTime = 2 * time.Second

// begin hands each cluster what its approval holds for. A Stack that has waited looks again, and asks here if it would do more.
func (r *rollout) begin(ctx workflow.Context, wave protocol.Wave) {
	for _, m := range r.open(wave) {
		m.stack.Shown = new(r.Asking.Shown[m.Name])
	}
	r.Asked, r.shownAt = max(r.Asking.Preview, 1), workflow.Now(ctx)
	r.publish(ctx, r.approval(wave))
}

// forgetConsent is for a wave that has ended.
func (r *rollout) forgetConsent(wave protocol.Wave) {
	for _, m := range r.members(wave) {
		m.stack.Shown = nil
	}
	r.Asked, r.Unshown = 0, nil
}

func (r *rollout) takeUnshown(ctx workflow.Context, m *member, preview protocol.ClusterPreview) {
	if r.Unshown == nil {
		r.Unshown = map[string]protocol.ClusterPreview{}
	}
	r.Unshown[m.Name] = preview
	r.askMidWave(ctx)
}

// askMidWave also takes up the question that an earlier execution has left open.
func (r *rollout) askMidWave(ctx workflow.Context) {
	if r.asksMidWave || r.Asked == 0 || r.Asking == nil && len(r.Unshown) == 0 {
		return
	}
	r.asksMidWave = true
	wave := r.in.Waves[r.Wave]
	workflow.Go(ctx, func(ctx workflow.Context) {
		for r.Asking != nil || len(r.Unshown) > 0 {
			if r.Asking == nil {
				_, _ = workflow.AwaitWithTimeout(ctx, gatherTime, func() bool { return r.moot(wave) }) // The context is never cancelled.
				r.askForUnshown(ctx, wave)
			} else if stop := r.awaitAnswer(ctx, wave); stop == &historyFull {
				return
			} else {
				r.passAnswerOn(ctx, wave, stop)
			}
		}
		r.asksMidWave = false
	})
}

func (r *rollout) askForUnshown(ctx workflow.Context, wave protocol.Wave) {
	seen := newPreview()
	for _, m := range r.open(wave) {
		switch preview, asks := r.Unshown[m.Name]; {
		case !asks || m.stack.Shown == nil:
		case r.Refusal != "" || m.stack.Shown.Covers(preview.Marks):
			r.consent(ctx, m)
		default:
			seen.add(m, preview, m.stack.Shown.Listed)
		}
	}
	if r.Unshown = nil; len(seen.clusters) > 0 && !r.moot(wave) {
		r.ask(ctx, wave, seen)
		r.Asked = r.Asking.Preview
	}
}

// passAnswerOn takes the ending of a question that has timed out.
func (r *rollout) passAnswerOn(ctx workflow.Context, wave protocol.Wave, timeout *ending) {
	news := r.approval(wave)
	if stop := cmp.Or(timeout, r.rejection(wave)); stop != nil {
		r.Refusal, news = stop.message, stop.message
	}
	for _, m := range r.open(wave) {
		if r.asksFor(m) && (r.approved[wave.Number] || r.Refusal != "") {
			m.stack.Shown = new(r.Asking.Shown[m.Name])
			r.consent(ctx, m)
		}
	}
	r.Asking, r.approved[wave.Number] = nil, true
	r.publish(ctx, news)
}

func (r *rollout) consent(ctx workflow.Context, m *member) {
	answer := protocol.Consent{Refusal: r.Refusal, Marks: m.stack.Shown.Marks, Order: r.Verdicts[m.Wave]}
	r.signalling++
	workflow.Go(ctx, func(ctx workflow.Context) {
		_ = workflow.SignalExternalWorkflow(ctx, protocol.ClusterWorkflowID(r.in.Run.ID, m.Name), "", protocol.ConsentSignal, answer).Get(ctx, nil) // It may have just ended.
		r.signalling--
	})
}
