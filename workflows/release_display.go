package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// maxNotes bounds what one release adds to its Stack's history.
const maxNotes = 60

// display is what a release's workflow shows of itself: in the Web UI, to its Stack, and as its result.
type display struct {
	run     protocol.Run
	status  api.ReleaseStatus
	remarks protocol.Remarks
	// waits and retrying are what the last note said of the step.
	waits, retrying bool
	notes           int
	// deadline is the step's, if it has one.
	deadline time.Time
	// notice is about the last order, and record has the last few.
	notice string
	record []protocol.Entered
}

func (d *display) paused() bool { return d.status.Phase == api.PhasePaused }

// begin shows a new step. The Stack hears of it only if it was shown a slow one before.
func (d *display) begin(ctx workflow.Context, step string) {
	if d.deadline = (time.Time{}); d.waits {
		d.note(ctx, protocol.Note{Phase: api.PhaseProgressing, Step: step})
		return
	}
	d.status.Step = step
	d.show(ctx)
}

// note shows what the release is at, here and in its Stack.
func (d *display) note(ctx workflow.Context, note protocol.Note) {
	turned := note.Phase != d.status.Phase
	d.status.Phase, d.status.Step, d.status.Message, d.waits, d.retrying = note.Phase, note.Step, note.Message, note.Waits, note.Retrying
	d.show(ctx)
	if turned {
		index(ctx, d.run, note.Phase)
	}
	if parent := workflow.GetInfo(ctx).ParentWorkflowExecution; parent != nil && (turned || d.notes < maxNotes) {
		d.notes++
		if note.Release = d.status.ID(); !d.paused() {
			note.Deadline = d.deadline
		}
		sendNow(ctx, protocol.NoteSignal.To(protocol.Execution{WorkflowID: parent.ID}, note))
	}
}

func (d *display) end(ctx workflow.Context, end ending) api.ReleaseStatus {
	s := &d.status
	s.Phase, s.Message, s.Step, s.FinishedAt = end.phase, end.message, "", workflow.Now(ctx)
	s.Warnings, s.HookOutput = d.remarks.Warnings, d.remarks.Output
	if !end.phase.Succeeded() {
		s.Step = end.step
	}
	if end.phase == api.PhaseFailed || end.phase == api.PhaseRolledBack || end.reason == api.ReasonHeld {
		s.Reason = end.reason
	}
	d.show(ctx)
	index(ctx, d.run, end.phase)
	if end.reason != api.ReasonHeld { // Its Stack tries again.
		countOutcomes(ctx, d.run, end.phase, 1)
	}
	return *s
}

func (d *display) show(ctx workflow.Context) {
	p := page{
		headline: fmt.Sprintf("%s %s", d.status.ID(), d.status.Phase), record: d.record,
		columns: []string{"Chart", "Step", "Detail"},
		rows:    [][]string{{d.status.Chart, d.status.Step, d.status.Message}},
		signals: releaseSignals(), ended: d.status.Phase.Final(),
	}
	if n := len(d.record); n > 0 && !p.ended && workflow.Now(ctx).Sub(d.record[n-1].At) <= noticeTime {
		p.notice = d.notice
	}
	for _, warning := range d.remarks.Warnings {
		p.rows = append(p.rows, []string{"", "warning", warning})
	}
	workflow.SetCurrentDetails(ctx, p.markdown())
}
