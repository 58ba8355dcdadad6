package workflows

import (
	"cmp"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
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
	r, info := model.NewRounds(in.Trial, &in.State), workflow.GetInfo(ctx)
	onInternal(ctx, protocol.NoteSignal, func(protocol.Note) {}) // Followers read those in the heartbeat.
	for r.Verdict == "" {
		full := info.GetCurrentHistoryLength() > soakHistory || info.GetCurrentHistorySize() > soakHistorySize
		if full && ctx.Err() == nil { // The next execution would not know of a cancellation.
			return in.State, workflow.NewContinueAsNewError(ctx, protocol.SoakWorkflow, in)
		}
		round, began := r.Next(), workflow.Now(ctx)
		if err := workflow.Sleep(ctx, time.Duration(round.Pause)); err != nil {
			return in.State, err
		}
		taken, err := execute(ctx, protocol.TakeSamples, "", "", protocol.SampleInput{
			Call: in.Call, Wave: r.Wave, Subjects: r.Subjects, Checks: round.Checks, Seen: r.Seen,
		})
		if err != nil {
			return in.State, err
		}
		now := workflow.Now(ctx)
		turned := r.Take(round, now.Sub(began), taken)
		progress := r.Progress(now)
		workflow.SetCurrentDetails(ctx, soakPage(r, progress))
		remember(ctx, protocol.MemoSamples, progress)
		parent, due := info.ParentWorkflowExecution, turned || now.After(r.NextNote)
		if parent != nil && due && r.Verdict == "" && r.Notes < maxSoakNotes {
			r.Notes, r.NextNote = r.Notes+1, now.Add(time.Duration(r.For/timedNotes))
			note := protocol.Note{Phase: api.PhaseProgressing, Step: protocol.SoakStep, Message: progress, Waits: true}
			sendNow(ctx, protocol.NoteSignal.To(protocol.Execution{WorkflowID: parent.ID}, note))
		}
	}
	return in.State, nil
}

func soakPage(r model.Rounds, progress string) string {
	p := page{headline: "Soak of " + r.For.String(), notice: progress, columns: []string{"Check", "Verdict", "Last sample"}, ended: true}
	for i, lane := range r.Lanes {
		p.rows = append(p.rows, []string{cmp.Or(r.Paces[i].Check, "health"), string(lane.Last.Verdict), lane.Last.Text})
	}
	return p.markdown()
}
