package workflows

import (
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// closeAs returns the error that gives a workflow the right colour in the Web
// UI. The result rides along; outcome.Of reads it from either place.
func closeAs[T any](phase api.Phase, message string, result T) error {
	switch phase.ExitCode() {
	case 0:
		return nil
	case api.PhaseCancelled.ExitCode():
		return temporal.NewCanceledError(result)
	}
	return temporal.NewNonRetryableApplicationError(message, string(phase), nil, result)
}

// index keeps the phase searchable.
func index(ctx workflow.Context, run protocol.Run, phase api.Phase) {
	if run.Indexed {
		_ = workflow.UpsertTypedSearchAttributes(ctx, keyword(protocol.AttributePhase, string(phase))) // Fails only on a bad type.
	}
}

func keyword(name, value string) temporal.SearchAttributeUpdate {
	return temporal.NewSearchAttributeKeyKeyword(name).ValueSet(value)
}

// remember puts a run's phase where lists of runs can see it.
func remember(ctx workflow.Context, phase api.Phase) {
	_ = workflow.UpsertMemo(ctx, map[string]any{protocol.MemoPhase: phase}) // Fails only on an empty memo.
}

// rememberStart keeps a run from looking newer when it has continued as new.
func rememberStart(ctx workflow.Context, run protocol.Run) {
	if revised(ctx) {
		_ = workflow.UpsertMemo(ctx, map[string]any{protocol.MemoStartedAt: run.StartedAt}) // Fails only on an empty memo.
	}
}

// journal adds an entry to the history, for followers.
func journal(ctx workflow.Context, summary string, entry protocol.Journal) {
	workflow.SideEffectWithOptions(ctx, workflow.SideEffectOptions{Summary: oneLine(summary, 150)}, func(workflow.Context) any { return entry })
}

func countOutcome(ctx workflow.Context, run protocol.Run, phase api.Phase) {
	labels := map[string]string{"phase": string(phase), "stack": run.Stack, "environment": run.Environment}
	workflow.GetMetricsHandler(ctx).WithTags(labels).Counter("helmflow_release_outcomes").Inc(1)
}
