package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// outwait returns what holds a cluster's changes, once in.Known no longer does as it did. It reports false if it was stopped first.
// A closed window is a timer. A freeze may be lifted at any time, so one activity watches it, which adds nothing to the history.
func outwait(ctx workflow.Context, queue string, in protocol.HoldInput, stopped func() bool) (result protocol.HoldResult, _ bool) {
	if known := in.Known; known.Why != "" && !known.Frozen {
		_, _ = workflow.AwaitWithOptions(ctx, workflow.AwaitOptions{ // The context is never cancelled.
			Timeout: known.Until.Sub(workflow.Now(ctx)), TimerOptions: workflow.TimerOptions{Summary: escape(known.Why)},
		}, stopped)
	}
	if stopped() {
		return result, false
	}
	options := policies[protocol.FindHold.Name].options(escape(in.Known.Why))
	options.TaskQueue = queue
	result, ended, err := executeUnless(ctx, stopped, protocol.FindHold, options, in)
	if end, _ := endingOf(err); end.phase != "" {
		result.Why = end.message // A hold with no end.
	}
	return result, ended
}

// heldBy says why a run waits or has ended, and the way out.
func heldBy(hold protocol.Hold) string {
	if hold.Release != "" {
		hold.Why = hold.Release + " is " + hold.Why
	}
	if hold.Frozen {
		return hold.Why + "; helmflow unfreeze lifts it, and --override REASON goes through"
	}
	return hold.Why + "; --override REASON goes through"
}
